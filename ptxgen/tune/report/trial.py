"""What the records say of one configuration on one problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from ptxgen.common.journal import Record
from ptxgen.opdef.family import setting_text, settings_text
from ptxgen.spec.trial_records import FAILING
from ptxgen.tune.report.problem import StoredProblem
from ptxgen.tune.trial import RESULT_KEYS, TrialResult


class StoredConfig:
    """A spec's `kernel` section. Trials of many problems share one, so it is compared by identity."""

    def __init__(self, kernel: Mapping[str, Any]) -> None:
        self.kernel, self.family = kernel, setting_text(kernel.get("family", ""))

    @cached_property
    def settings(self) -> dict[str, str]:
        return {key: setting_text(value) for key, value in self.kernel.items()}

    def __str__(self) -> str:
        return settings_text(self.kernel)


@dataclass(frozen=True, slots=True)
class StoredTrial(TrialResult):
    """A result as its record has it, which needs neither the op's code nor a kernel that can still be generated."""

    config: StoredConfig
    flops: float | None
    bytes: float | None
    floor_ms: float | None
    driver: str | None
    run: str | None
    place: int  # in the search, from 1

    @classmethod
    def of(cls, record: Record, config: StoredConfig, problem: StoredProblem, place: int) -> Self:
        get = record.get
        result: dict[str, Any] = {key: get(key) for key in RESULT_KEYS}
        if record["status"] in FAILING:  # so that no table or plot can show a wrong kernel as a fast one
            result |= {"time_ms": None, "first_ms": None, "spread": None}
        result["time_ms"], result["first_ms"] = result["time_ms"] or None, result["first_ms"] or None
        flops, moved = (record["flops"], get("bytes")) if get("flops") is not None else problem.work
        floor = record["floor_ms"] if "floor_ms" in record else problem.floor_ms(record["gpu"], config.family)
        return cls(config, flops, moved, floor, get("driver"), get("run"), place, **result)

    @property
    def work(self) -> tuple[float | None, float | None]:
        return self.flops, self.bytes

    @property
    def roofline_share(self) -> float | None:
        return self.floor_ms / self.time_ms if self.time_ms and self.floor_ms else None

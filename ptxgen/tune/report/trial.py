"""What the records say of one configuration on one problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ptxgen.common.journal import Record
from ptxgen.opdef.family import setting_text, settings_text
from ptxgen.spec.trial_records import FAILING
from ptxgen.tune.report.problem import Problem


class Config:
    """A spec's `kernel` section. Trials of many problems share one, so it is compared by identity."""

    def __init__(self, kernel: Mapping[str, Any]) -> None:
        self.kernel, self.family = kernel, setting_text(kernel.get("family", ""))

    @cached_property
    def settings(self) -> dict[str, str]:
        return {key: setting_text(value) for key, value in self.kernel.items()}

    def __str__(self) -> str:
        return settings_text(self.kernel)


@dataclass(slots=True)
class Trial:
    """A trial that failed has no times, so that no table or plot can show a wrong kernel as a fast one."""

    config: Config
    status: str
    cause: str | None
    time_ms: float | None
    first_ms: float | None  # a finalist's time before it was timed again
    floor_ms: float | None
    flops: float | None
    bytes: float | None
    spread: float | None
    cold: bool | None
    stage: str | None
    race: str | None
    confirmed: bool | None
    same_code_as: str | None
    max_error: float | None
    registers: int | None
    spill_bytes: int | None
    shared: int | None
    code_hash: str
    launch_hash: str | None
    driver: str | None
    assembler: str | None
    run: str | None
    place: int = 0  # in the search, from 1

    @classmethod
    def of(cls, record: Record, config: Config, problem: Problem) -> "Trial":
        get, failed = record.get, record["status"] in FAILING
        flops, moved = (record["flops"], get("bytes")) if get("flops") is not None else problem.work
        floor = get("floor_ms")
        if "floor_ms" not in record:
            floor = problem.floor_ms(record["gpu"], config.family)
        return cls(
            config=config,
            status=record["status"],
            cause=get("cause"),
            time_ms=None if failed else get("time_ms") or None,
            first_ms=None if failed else get("first_ms") or None,
            floor_ms=floor,
            flops=flops,
            bytes=moved,
            spread=None if failed else get("spread"),
            cold=get("cold"),
            stage=get("stage"),
            race=get("race"),
            confirmed=get("confirmed"),
            same_code_as=get("same_code_as"),
            max_error=get("max_error"),
            registers=get("registers"),
            spill_bytes=get("spill_bytes"),
            shared=get("shared"),
            code_hash=record["code_hash"],
            launch_hash=get("launch_hash"),
            driver=get("driver"),
            assembler=get("assembler"),
            run=get("run"),
        )

    @property
    def version(self) -> tuple[str | None, ...]:
        """A result of one version says nothing of another."""
        return self.code_hash, self.launch_hash, self.driver, self.assembler

    @property
    def failed(self) -> bool:
        return self.status in FAILING

    @property
    def tflops(self) -> float | None:
        return self.flops / self.time_ms / 1e9 if self.time_ms and self.flops else None

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.time_ms / 1e6 if self.time_ms and self.bytes else None

    @property
    def roofline_share(self) -> float | None:
        return self.floor_ms / self.time_ms if self.time_ms and self.floor_ms else None

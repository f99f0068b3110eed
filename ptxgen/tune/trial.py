"""What was learnt of one candidate on one shape."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Literal

from ptxgen.opdef import Candidate, Shape
from ptxgen.spec.trial_records import FAILING

# verified: right on every case that was run. refused: ptxas, the driver or the GPU would not take it.
Status = Literal["verified", "unverified", "wrong", "refused", "crashed", "hung"]
# screened: a clear loser, timed only briefly. final: timed again, in turns with the other finalists.
Stage = Literal["screened", "timed", "final"]


@dataclass(slots=True)  # not frozen, which would slow the loading of a large report
class TrialResult(ABC):
    """What a line of `trials.jsonl` stores of a trial. The fields are its keys, in order."""

    code_hash: str
    shared: int | None = None
    status: Status = "unverified"
    cause: str | None = None
    time_ms: float | None = None  # measured or estimated, as the whole run is
    spread: float | None = None
    cold: bool | None = None
    max_error: float | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    compiler: str | None = None
    assembler: str | None = None
    launch_hash: str = ""
    stage: Stage | None = "timed"
    first_ms: float | None = None  # a finalist's time before the final timing
    race: str | None = None  # names the final timing, by its set of finalists
    confirmed: bool | None = False  # it has passed the edge cases
    same_code_as: str | None = None  # the candidate whose result this one shares
    source: str | None = None  # the hash of the ptxgen that generated its code

    @property
    @abstractmethod
    def work(self) -> tuple[float | None, float | None]:
        """The FLOP and the bytes of one run."""

    @property
    def failed(self) -> bool:
        return self.status in FAILING

    @property
    def code(self) -> tuple[str, str]:
        return self.code_hash, self.launch_hash

    @property
    def identity(self) -> tuple[str, str, str | None]:
        """A stored result holds only while this is the same."""
        return *self.code, self.assembler

    @property
    def tflops(self) -> float | None:
        return flops / self.time_ms / 1e9 if self.time_ms and (flops := self.work[0]) else None

    @property
    def gigabytes_per_second(self) -> float | None:
        return moved / self.time_ms / 1e6 if self.time_ms and (moved := self.work[1]) else None


RESULT_KEYS = tuple(each.name for each in fields(TrialResult))


@dataclass(kw_only=True, slots=True)
class Trial(TrialResult):
    """A result with the candidate itself, as the tuner has it."""

    candidate: Candidate
    shape: Shape

    @property
    def work(self) -> tuple[float, float]:
        return self.shape.flops, self.candidate.op.bytes_moved(self.shape)


def ranked(trials: list[Trial]) -> list[Trial]:
    """The finalists, then the others, each fastest first, and last the failures. Ties always fall the same way."""

    def place(trial: Trial) -> tuple[bool, bool, float, bool, tuple[int, str]]:
        failed, twin = trial.time_ms is None, trial.same_code_as is not None
        return failed, trial.stage != "final", trial.time_ms or 0.0, twin, trial.candidate.tie_break

    return sorted(trials, key=place)


@dataclass(frozen=True)
class Standings:
    shape: Shape
    trials: list[Trial]  # ranked
    resumed: int = 0  # how many of them an earlier run made

    @property
    def winner(self) -> Trial | None:
        """The fastest, once it has passed the edge cases."""
        fastest = next((trial for trial in self.trials if trial.same_code_as is None), None)
        return fastest if fastest and fastest.confirmed and fastest.status == "verified" else None


@dataclass(frozen=True)
class Basis:
    """What a run's times are. Those of two bases are never in one table or plot."""

    measured: bool
    gpu: str  # the one that was timed, or that the estimates are for
    driver: str | None = None

    @property
    def kind(self) -> str:
        return "measured" if self.measured else "estimated"

    @property
    def prefix(self) -> str:
        """For the unit of a time, or of a figure made from one."""
        return "" if self.measured else "est. "

    @property
    def heading(self) -> str:
        return str(self)[0].upper() + str(self)[1:]

    def __str__(self) -> str:
        if not self.measured:
            return f"estimates for {self.gpu}, not measured"
        return f"measured on {self.gpu} ({self.driver})" if self.driver else f"measured on {self.gpu}"

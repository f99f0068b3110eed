"""What was learnt of one candidate on one shape."""

from dataclasses import dataclass
from typing import Literal

from ptxgen.opdef import Candidate, Shape

# verified: right on every case that was run. refused: ptxas, the driver or the GPU would not take it.
Status = Literal["verified", "unverified", "wrong", "refused", "crashed", "hung"]
# screened: a clear loser, timed only briefly. final: timed again, in turns with the other finalists.
Stage = Literal["screened", "timed", "final"]


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    shape: Shape
    code_hash: str
    shared: int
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
    stage: Stage = "timed"
    first_ms: float | None = None  # a finalist's time before its race
    race: str | None = None  # names the set of finalists
    confirmed: bool = False  # it has passed the edge cases
    same_code_as: str | None = None  # the candidate whose result this one shares
    source: str | None = None  # the hash of the ptxgen that generated its code

    @property
    def code(self) -> tuple[str, str]:
        return self.code_hash, self.launch_hash

    @property
    def identity(self) -> tuple[str, str, str | None]:
        """A stored result holds only while this is the same."""
        return *self.code, self.assembler

    @property
    def tflops(self) -> float | None:
        return self.shape.flops / self.time_ms / 1e9 if self.time_ms else None

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.candidate.op.bytes_moved(self.shape) / self.time_ms / 1e6 if self.time_ms else None


def ranked(trials: list[Trial]) -> list[Trial]:
    """The finalists, then the others, each fastest first, and last the failures. Ties always fall the same way."""

    def place(trial: Trial) -> tuple[bool, bool, float, bool, str]:
        failed, twin = trial.time_ms is None, trial.same_code_as is not None
        return failed, trial.stage != "final", trial.time_ms or 0.0, twin, str(trial.candidate)

    return sorted(trials, key=place)


@dataclass(frozen=True)
class Standings:
    shape: Shape
    trials: list[Trial]  # ranked
    resumed: int = 0  # how many of them an earlier run made

    @property
    def winner(self) -> Trial | None:
        """The leader, once it has passed the edge cases."""
        leader = next((trial for trial in self.trials if trial.same_code_as is None), None)
        return leader if leader and leader.confirmed and leader.status == "verified" else None


@dataclass(frozen=True)
class Basis:
    """What a run's times are."""

    measured: bool
    gpu: str  # the one that was timed, or that the estimates are for
    driver: str | None = None

    @property
    def kind(self) -> str:
        return "measured" if self.measured else "estimated"

    def __str__(self) -> str:
        return f"measured on {self.gpu} ({self.driver})" if self.measured else f"estimates for {self.gpu}, not measured"

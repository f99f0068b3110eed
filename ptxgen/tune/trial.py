"""What was learnt of one candidate on one shape."""

from dataclasses import dataclass
from typing import Literal

from ptxgen.kernels import Candidate
from ptxgen.ops import Shape

# verified: right on every case that was run. unverified: ranked by estimate, and not among the leaders that were run.
# refused: ptxas, the driver or the GPU would not take it.
Status = Literal["verified", "unverified", "wrong", "refused", "crashed"]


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

    @property
    def tflops(self) -> float | None:
        return self.shape.flops / self.time_ms / 1e9 if self.time_ms else None

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.candidate.op.bytes_moved(self.shape) / self.time_ms / 1e6 if self.time_ms else None


def ranked(trials: list[Trial]) -> list[Trial]:
    """Fastest first, with failures last. Ties keep the order of the search."""
    return sorted(trials, key=lambda trial: (trial.status not in ("verified", "unverified"), trial.time_ms or 0.0))


@dataclass(frozen=True)
class Standings:
    shape: Shape
    trials: list[Trial]  # ranked

    @property
    def winner(self) -> Trial | None:
        """After a crash there is none: nothing more could be run to confirm it."""
        if any(trial.status == "crashed" for trial in self.trials):
            return None
        return next((trial for trial in self.trials if trial.status == "verified"), None)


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

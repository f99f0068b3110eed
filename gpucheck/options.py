"""What a run was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpucheck import ROOT

# In order, with each one's share of the budget. What a step does not use goes to those after it.
STEPS = {"smoke": 8, "defaults": 15, "probes": 8, "agreement": 7, "tests": 14, "sanitizer": 10, "tune": 4, "host": 2}
STEPS["bench"] = 32


@dataclass(frozen=True)
class Options:
    out: Path = Path("build/gpu-check")
    minutes: float = 8.0
    resume: Path | None = None
    steps: Sequence[str] = tuple(STEPS)
    force: bool = False
    match: str = ""
    specs: Sequence[Path] = ()
    tests: Sequence[Path] = (ROOT / "tests",)
    results: Path = ROOT / "results"
    budget: int = 24
    seconds: float = 1.0
    time_limit: float = 5.0

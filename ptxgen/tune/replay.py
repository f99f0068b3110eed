"""Running a strategy over recorded times, with no GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptxgen.errors import InputError
from ptxgen.tune.recorded import Recording, read_table
from ptxgen.tune.strategies import Strategy, make_strategy


def replay(path: Path, strategy: str, budget: int, seed: int) -> dict[str, Any]:
    """Each shape is searched on its own and listed under `shapes`. The first one's result is at the top level too."""
    if budget < 1:
        raise InputError(f"the budget must be at least 1 trial, not {budget}")
    results = [_search(recording, strategy, budget, seed) for recording in read_table(path)]
    return {"table": str(path), "strategy": strategy, "budget": budget, "seed": seed, **results[0], "shapes": results}


def play(strategy: Strategy, times: Sequence[float | None], budget: int, in_flight: int = 1) -> list[int]:
    """The points tried, in order. Each one's time is told only once `in_flight` of them are waiting."""
    tried: list[int] = []
    while len(tried) < budget and (index := strategy.ask()) is not None:
        tried.append(index)
        if len(tried) >= in_flight:
            strategy.tell(tried[-in_flight], times[tried[-in_flight]])
    return tried


def _search(recording: Recording, strategy: str, budget: int, seed: int) -> dict[str, Any]:
    times = recording.times
    tried = play(make_strategy(strategy, recording.points, None, seed), times, budget)
    records: list[dict[str, Any]] = []
    for trial, index in enumerate(tried, 1):
        if (time := times[index]) is not None and (not records or time < records[-1]["time_ms"]):
            point = recording.points[index]
            config = {key: list(value) if isinstance(value, tuple) else value for key, value in point.items()}
            records.append({"config": config, "time_ms": time, "trial": trial})
    table_best = min((time for time in times if time is not None), default=None)
    return {
        "shape": recording.problem.get("shape"),
        "basis": recording.problem.get("basis", "recorded"),
        "gpu": recording.problem.get("gpu"),
        "rows": len(times),
        "trials": len(tried),
        "failures": sum(times[index] is None for index in tried),
        "best": records[-1] if records else None,
        "table_best_ms": table_best,
        "share_of_best": table_best / records[-1]["time_ms"] if records else None,
        "progress": [{"trial": each["trial"], "time_ms": each["time_ms"]} for each in records],
    }

"""The probes' tasks as a page of Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from gpucheck.archive import Archive
from gpucheck.probes.pairs import LAUNCH
from ptxgen.bench.suite import OURS
from ptxgen.bench.tables import conditions
from ptxgen.common.files import last_line, markdown_text
from ptxgen.opdef.gpus import Gpu
from ptxgen.tune.tables import markdown_rows

Task: TypeAlias = Mapping[str, Any]
Row: TypeAlias = dict[str, str]


def markdown(archive: Archive, step: str, model: Gpu) -> str:
    tasks = archive.of_step(step)
    passed = [task for task in tasks if task["status"] == "passed"]
    timed = [task for task in passed if "paired" in task]
    lines = ["# Probes", "", markdown_text(f"All is {conditions(archive.provenance)}.")]
    lines += _section(
        "Paired timings",
        "A ratio is the other side's time over ours, so above 1 the kernel is better as it is.",
        [row for task in timed if task["paired"]["suite"] != LAUNCH for row in _pair_rows(task)],
    )
    lines += _section(
        "Clusters at once",
        "Each block has the threads and the shared memory of a wgmma kernel.",
        [_cluster_row(task) for task in passed if "smids" in task],
    )
    lines += _section(
        "Rates and latencies",
        f"The cost models assume a clock of {model.clock / 1e6:.0f} MHz.",
        [_rate_row(task["task"].removeprefix("rate "), task) for task in passed if "unit" in task]
        + [row for task in timed if task["paired"]["suite"] == LAUNCH for row in _launch_rows(task["paired"])],
    )
    lines += _section(
        "Special values on the tensor cores",
        "Each example gives the GPU's bits, and then the emulator's.",
        [row for task in passed if "form" in task for row in _special_rows(task)],
    )
    unanswered = [task for task in tasks if task["status"] != "passed"]
    lines += _section(
        "Not answered",
        "The archive has each cause in full.",
        [{"probe": t["task"], "status": t["status"], "cause": last_line(t["cause"])[:300]} for t in unanswered],
    )
    if (left := archive.totals.get(step, 0) - len(tasks)) > 0:
        lines += ["", f"The time ran out before {left} of the probes."]
    return "\n".join(lines) + "\n"


def _section(title: str, note: str, rows: Sequence[Row]) -> list[str]:
    return ["", f"## {title}", "", note, "", *markdown_rows(rows)] if rows else []


def _pair_rows(task: Task) -> Iterator[Row]:
    record = task["paired"]
    ours = record["peers"][OURS]
    for name, side in (each for each in record["peers"].items() if each[0] != OURS):
        row = {"question": task["task"].removeprefix("pair "), "other side": name, "ours, us": _microseconds(ours)}
        if side["status"] == "measured":
            row |= {"other, us": _microseconds(side), "ratio": f"{side['ratio']:.3f}"}
            row |= {"spread": f"{side['ratio_spread']:.1%}", "MHz": str(record["clock_mhz"] or "")}
            grids = [each["made_by"].partition(", ")[2] for each in (side, ours)]
            yield row | ({"note": " against ".join(grids)} if all(grids) else {})
        else:
            row |= dict.fromkeys(("other, us", "ratio", "spread", "MHz"), "")
            yield row | {"note": f"{side['status']}: {side['cause']}"}


def _microseconds(side: Task) -> str:
    return f"{1e3 * side['time_ms']:.2f}"


def _cluster_row(task: Task) -> Row:
    row = {"blocks": str(task["size"]), "shared bytes": f"{task['shared']:,}"}
    row |= {key: f"{task[key]} ({task[key] * task['size']} blocks)" for key in ("assumed", "driver", "observed")}
    return row | {"SMs ever used": f"{task['sms_used']} of {task['sms']}"}


def _rate_row(name: str, figure: Task) -> Row:
    measured, assumed = figure["measured"], figure["assumed"]
    row = {"quantity": name, "unit": figure["unit"], "measured": f"{measured:.4g}", "assumed": f"{assumed:.4g}"}
    row |= {"measured / assumed": f"{measured / assumed:.2f}", "spread": f"{figure['spread']:.1%}"}
    return row | {"MHz": str(figure["clock_mhz"] or "")}


def _launch_rows(record: Task) -> Iterator[Row]:
    for side in (side for side in record["peers"].values() if side["status"] == "measured"):
        figure = {"unit": "us", "measured": 1e3 * side["time_ms"], "assumed": side["settings"]["assumed_us"]}
        name = "programmatic dependent launch" if side["settings"]["dependent"] else "launch"
        yield _rate_row(name, figure | {"spread": side["spread"], "clock_mhz": record["clock_mhz"]})


def _special_rows(task: Task) -> Iterator[Row]:
    row = {"instruction, operands, sums": task["form"], "cases": str(task["cases"])}
    for kind, count in task["differing"].items():
        yield row | {"unlike the emulator": f"{count} of kind {kind}", "example": task["examples"][kind]}
    if not task["differing"]:
        yield row | {"unlike the emulator": "none"}

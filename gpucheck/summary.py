"""An archive in brief."""

import re
from collections import Counter
from collections.abc import Sequence

from gpucheck.archive import FAILURES, Archive
from gpucheck.options import STEPS
from ptxgen.bench import Suite, ceilings, tables
from ptxgen.bench.comparison import Record
from ptxgen.common.files import last_line, markdown_text
from ptxgen.tune.tables import markdown_rows

HOST_COST, PROBES = "results/host-cost.md", "results/probes.md"
_TIMED = {"defaults": "untuned", "bench": "tuned"}
_FAILURES_SHOWN = 200


def bench_records(archive: Archive, step: str, suite: str) -> list[Record]:
    return [task["record"] for task in archive.of_step(step) if task.get("record", {}).get("suite") == suite]


def step_rows(archive: Archive) -> list[dict[str, str]]:
    rows = []
    for step in STEPS:
        tasks = archive.of_step(step)
        counts = Counter(task["status"] for task in tasks)
        row = {"step": step} | {status: str(counts[status]) for status in ("passed", *FAILURES, "skipped")}
        row["not reached"] = str(max(0, archive.totals[step] - len(tasks))) if step in archive.totals else "all"
        compared = [task["identical"] for task in tasks if "identical" in task]
        note = f"{sum(compared)} of {len(compared)} the same to the bit" if compared else ""
        rows.append(row | {"seconds": f"{archive.seconds.get(step, 0):.0f}", "note": note})
    return rows


def speed_rows(archive: Archive, suites: Sequence[Suite]) -> list[dict[str, str]]:
    return [
        {"ours": kind} | row
        for step, kind in _TIMED.items()
        for suite in suites
        if (records := bench_records(archive, step, suite.name))
        for row in tables.summary_rows(suite, records)
        if row["goal"] or row["geometric mean"]
    ]


def speed_title(archive: Archive) -> str:
    return f"The peers' times over ours. {tables.ceilings_line(bench_records(archive, 'defaults', ceilings.NAME))}"


def markdown_summary(archive: Archive, suites: Sequence[Suite]) -> str:
    lines = ["# gpu-check", "", markdown_text(f"All is {tables.conditions(archive.provenance)}."), ""]
    lines += markdown_rows(step_rows(archive))
    if rows := speed_rows(archive, suites):
        lines += ["", "## Speed", "", markdown_text(speed_title(archive)), "", *markdown_rows(rows)]
    if failures := [task for task in archive.tasks.values() if task["status"] in FAILURES]:
        lines += ["", f"## Failures ({len(failures)})", ""]
        for task in failures[:_FAILURES_SHOWN]:
            line = f"{task['step']}/{task['task']}: {task['status']}: {last_line(task['cause'])}"
            lines.append(f"- {markdown_text(line[:400])}")
    for name in (name for name in (PROBES, HOST_COST) if name in archive.files):
        lines += ["", re.sub(r"(?m)^#", "##", archive.files[name].decode().rstrip())]  # its headings, a level down
    for step, kind in _TIMED.items():
        for suite in suites:
            if records := bench_records(archive, step, suite.name):
                lines += ["", f"## {markdown_text(suite.name)}, {kind}", ""]
                lines += [*markdown_rows(list(map(tables.workload_row, records))), ""]
                lines += [f"- {markdown_text(setback[:400])}" for setback in tables.setbacks(records)]
    return "\n".join(lines) + "\n"

"""NVIDIA's compute-sanitizer on kernels with every feature of every family, on the edge cases."""

import pickle
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

from gpucheck import coverage
from gpucheck.coverage import BuiltSubject, Subject
from gpucheck.hangs import known_hangs
from gpucheck.programs import Ended, run_programs
from gpucheck.sanitized import ALL_RIGHT
from gpucheck.session import Session
from ptxgen.common.files import file_stem, last_line
from ptxgen.ptx.tools import find_tool

# Each with what a kernel must have for it to apply. Every status of the driver is checked anyway,
# and the bindings' search for entry points would count as errors.
_TOOLS = {
    "memcheck": (r"\.entry", "no entry", ("--report-api-errors", "no", "--padding", "4096")),
    "synccheck": (r"\.sync\b|\bm?barrier\.", "nothing that synchronises", ()),
    "racecheck": (r"\.shared\b", "no shared memory", ()),
}
_AT_ONCE = 8  # the tool has 10 ports
_PATIENCE = 12  # times a kernel's time limit, since the tool is slow
_FINDINGS = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: (\d+)", re.MULTILINE)
_FIRST_FINDING = re.compile(r"^=+ (?!COMPUTE-SANITIZER)(\S.*)", re.MULTILINE)
_LONGEST_LOG = 1 << 16


def sanitize(session: Session) -> None:
    tasks = in_turns(coverage.subjects(session).values())
    tasks = {name: tasks[name] for name in session.pending(tasks)}
    if (program := find_tool("compute-sanitizer")) is None:
        for name in tasks:
            session.record(name, "skipped", "there is no compute-sanitizer; PTXGEN_COMPUTE_SANITIZER can name one")
        return
    limit, at_once = _PATIENCE * session.options.time_limit, min(session.processes.size, _AT_ONCE)
    needed = {subject.name: subject for subject, _ in tasks.values()}.values()
    with (
        coverage.building(session, needed) as builds,
        tempfile.TemporaryDirectory(dir=session.bench.results.parent) as scratch,
    ):
        commands = _commands(session, tasks, builds, program, Path(scratch))
        with closing(run_programs(session, commands, at_once, limit)) as endings:
            for ended in endings:
                status, cause = verdict(ended, limit)
                log = None if status == "passed" else f"sanitizer/{file_stem(ended.name)}.txt"
                session.attach({log: ended.output[:_LONGEST_LOG]} if log else {})
                session.record(ended.name, status, cause, log=log)


def in_turns(subjects: Iterable[Subject]) -> dict[str, tuple[Subject, str]]:
    """By name. Neighbours have different tools, and every kernel has one tool before any has a second."""
    tools, listed = list(_TOOLS), list(enumerate(subjects))
    pairs = ((subject, tools[(place + turn) % len(tools)]) for turn in range(len(tools)) for place, subject in listed)
    return {f"{subject.name} {tool}": (subject, tool) for subject, tool in pairs}


def verdict(ended: Ended, limit: float) -> tuple[str, str | None]:
    """A pass takes both the tool's own count of 0 and the program's word that every case was right."""
    counted, first = _FINDINGS.search(ended.output), _FIRST_FINDING.search(ended.output)
    if "Device not supported" in ended.output:  # as in some sandboxes
        return "skipped", "compute-sanitizer does not support this device"
    if ended.status is None:
        return "hung", f"it had not ended after {limit:g} s"
    if counted and int(counted[1]) and first:
        return "failed", f"compute-sanitizer found {counted[1]}; the first is: {first[1]}"
    if counted and ended.status == 0 and ALL_RIGHT in ended.output.splitlines():
        return "passed", None
    own = "\n".join(line for line in ended.output.splitlines() if not line.startswith("=") and line != ALL_RIGHT)
    return "failed", last_line(own) or (first[1] if first else f"it gave no summary, and status {ended.status}")


def _commands(
    session: Session,
    tasks: Mapping[str, tuple[Subject, str]],
    builds: Mapping[str, Future[BuiltSubject]],
    program: Path,
    scratch: Path,
) -> Iterator[tuple[str, Sequence[str]]]:
    """Of the tasks that apply. The others are recorded."""
    for name, (subject, tool) in tasks.items():
        feature, lack, options = _TOOLS[tool]
        with session.blaming(name):
            if reason := known_hangs(session).reason(subject.candidate):
                session.record(name, "skipped", reason)
            elif not re.search(feature, (built := builds[subject.name].result()).kernel.ptx):
                session.record(name, "skipped", f"the kernel has {lack}")
            else:
                (path := scratch / file_stem(name)).write_bytes(pickle.dumps(built))
                command = [program, "--tool", tool, *options, "--show-backtrace", "no"]
                yield name, list(map(str, [*command, sys.executable, "-m", "gpucheck.sanitized", path]))

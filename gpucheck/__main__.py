"""The command line. It needs only the standard library, since the kit may have to supply the rest."""

import argparse
import os
import re
import sys
import time
from pathlib import Path

from gpucheck import ROOT, kit
from gpucheck.options import STEPS, Options
from gpucheck.scratch import scratch_folder
from ptxgen.errors import PtxgenError


def main() -> int:
    started, given = time.monotonic(), vars(_parser().parse_args())
    command, folder = given.pop("command"), given.pop("kit")
    try:
        if command == "prepare":
            print(kit.prepare(folder, **given))
            return 0
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # every core has a process of its own
        with scratch_folder() as scratch:
            kit.activate(folder, scratch / "site")
            from gpucheck.run import run

            return run(Options(**given), started, scratch)
    except ModuleNotFoundError as error:
        print(f"error: {error}; put it in the kit with `python -m gpucheck prepare --with PACKAGE`", file=sys.stderr)
    except (PtxgenError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m gpucheck", description="Everything of ptxgen's that needs a GPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    prepare = commands.add_parser("prepare", help="On a machine with a network: gather wheels and copy the corpus.")
    run = commands.add_parser("run", help="On the machine with the GPU.")
    for each in (prepare, run):
        each.add_argument("--kit", type=Path, default=ROOT / "gpu-kit", metavar="DIR", help="default: gpu-kit")

    add, data = prepare.add_argument, os.environ.get("PTXGEN_TEST_DATA")
    add("--data", type=Path, default=data, metavar="DIR", help="holds corpus/; default: $PTXGEN_TEST_DATA")
    add("--python", default="3.12", metavar="VERSION", help="the GPU machine's; default: 3.12")
    add("--machine", default="x86_64", help="its processor; default: x86_64")
    add("--with", dest="extra", action="append", default=[], metavar="PACKAGE", help="another package that it lacks")

    add, usual = run.add_argument, Options()
    add("--out", type=Path, default=usual.out, metavar="DIR", help=f"default: {usual.out}")
    add("--minutes", type=_positive, default=usual.minutes, help=f"the time budget; default: {usual.minutes:g}")
    add("--resume", type=Path, metavar="ARCHIVE", help="go on from this archive; default: the one in --out")
    add("--force", action="store_true", help="replace a summary.md in --out that gpu-check did not write")
    add("--steps", nargs="+", choices=STEPS, default=usual.steps, metavar="STEP", help=f"of {', '.join(STEPS)}")
    add("--match", type=_pattern, default=usual.match, metavar="REGEX", help="only the tasks with such a STEP/NAME")
    add("--specs", nargs="+", type=Path, default=(), metavar="PATH", help="benchmark these, not the suites")
    add("--tests", nargs="+", type=Path, default=usual.tests, metavar="PATH", help="where the gpu tests are")
    add("--results", type=Path, default=usual.results, metavar="DIR", help="stored trials to start from; only read")
    add("--budget", type=_count, default=usual.budget, help=f"trials for each shape; default: {usual.budget}")
    add("--seconds", type=_positive, default=usual.seconds, help=f"of each final timing; default: {usual.seconds:g}")
    add("--time-limit", type=_positive, default=usual.time_limit, metavar="SECONDS", help="for a kernel to end in")
    return parser


def _positive(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"it must be above 0 and at most 3600, not {text}")
    return float(text)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"it must be at least 1, not {text}")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


if __name__ == "__main__":
    sys.exit(main())

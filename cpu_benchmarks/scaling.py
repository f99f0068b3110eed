"""How the time to parse and to lint grows with the length of the PTX."""

import gc
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ptxgen.ptx.lint import Source, all_rules, lint
from ptxgen.ptx.lint.registry import Needs
from ptxgen.ptx.parser import parse_module

SIZES = (10_000, 100_000)

_HEAD = """\
.version 8.0
.target sm_90a
.address_size 64
.entry k(.param .u64 data, .param .u32 size) .reqntid 128 {{
.reg .pred %p<{count}>; .reg .b32 %r<{count}>, %i<{count}>, t, n, s; .reg .b64 d; .reg .f32 f<4>;
.shared .align 16 .b8 tile[16];
mov.u32 t, %tid.x; ld.param.u32 n, [size]; ld.param.u64 d, [data]; mov.u32 s, tile;
"""
_WORK = """\
cp.async.cg.shared.global [s], [d], 16;
cp.async.commit_group;
cp.async.wait_group 1;
bar.sync 0;
"""
# Each is the text that opens a piece of the kernel, and the text that closes it after all later pieces.
SHAPES = {
    "straight code": (
        "mad.lo.s32 %r{i}, t, {i}, n;\nld.global.f32 f0, [d+{i}];\nfma.rn.f32 f1, f0, f2, f1;\n" + _WORK,
        "",
    ),
    "branches and loops": (
        "add.s32 %r{i}, t, {i};\nsetp.lt.s32 %p{i}, %r{i}, 64;\n@%p{i} bra skip{i};\nst.global.f32 [d], f0;\n"
        "skip{i}: mov.u32 %i{i}, 0;\nloop{i}:\n" + _WORK + "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{f0, f1, f2, f3}}, d, d, 1, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n"
        "add.s32 %i{i}, %i{i}, 1;\nsetp.lt.s32 %p{i}, %i{i}, n;\n@%p{i} bra loop{i};\n",
        "",
    ),
    "nested loops": (
        "mov.u32 %i{i}, 0;\nloop{i}:\n" + _WORK,
        "add.s32 %i{i}, %i{i}, 1;\nsetp.lt.s32 %p{i}, %i{i}, n;\n@%p{i} bra loop{i};\n",
    ),
}


def kernel_text(shape: str, lines: int) -> str:
    opening, closing = SHAPES[shape]
    pieces = range(lines // (opening + closing).count("\n"))
    body = [opening.format(i=i) for i in pieces] + [closing.format(i=i) for i in reversed(pieces)]
    return _HEAD.format(count=len(pieces)) + "".join(body) + "cp.async.wait_all;\n}\n"


def lint_text(text: str) -> None:
    """Every rule but those of ptxas, whose time is its own."""
    rules = [rule for rule in all_rules().values() if rule.needs is not Needs.PTXAS]
    report = lint([Source(Path("generated"), text)], rules)
    if report.findings or report.skipped:
        raise AssertionError(f"the measured kernel should be clean: {(report.findings or report.skipped)[0]}")


def seconds(work: Callable[[], object], runs: int = 3) -> float:
    """The least processor time of a few runs, collecting garbage as rarely as the command line does."""
    times, thresholds = [], gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        for _ in range(runs):
            gc.collect()
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    finally:
        gc.set_threshold(*thresholds)
    return min(times)


def rows() -> Iterator[tuple[str, str, str]]:
    for shape in SHAPES:
        texts = [kernel_text(shape, lines) for lines in SIZES]
        for job, work in (("parse", parse_module), ("parse and lint, without ptxas", lint_text)):
            short, long = (seconds(partial(work, text)) for text in texts)
            measure = f"{job}: {SIZES[0]:,} and {SIZES[1]:,} lines of {shape}"
            yield measure, "linear: about 10 times", f"{short:.2f} s and {long:.2f} s, {long / short:.1f} times"

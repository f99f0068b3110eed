"""Which threads of a block can reach each instruction.

An unknown predicate sends every thread both ways. So a thread that is left out never gets there, on any input.
"""

import math
import re
from collections.abc import Iterator
from functools import cached_property

from ptxgen.ptx import ir
from ptxgen.ptx.lint.model.flow import Block, Flow
from ptxgen.ptx.lint.model.names import Op
from ptxgen.ptx.lint.model.predicates import WARP, KnownLaunch, Predicates
from ptxgen.ptx.targets import MAX_THREADS, three_axes

WARPGROUP = 128
GUESS = 5  # an argument at which a bounds test falls inside the first warp


def block_shape(function: ir.Function, directive: str) -> tuple[int, ...] | None:
    shape = function.directive(directive)
    return three_axes(shape) if shape and 0 < math.prod(shape) <= MAX_THREADS else None


def certain_launch(function: ir.Function, uses_rows: bool) -> KnownLaunch:
    """The declared block. Short of `.reqntid`, the largest allowed, as one row if the kernel counts no others."""
    required = block_shape(function, "reqntid")
    x, y, z = required or (math.prod(block_shape(function, "maxntid") or (MAX_THREADS,)), 1, 1)
    threads = range(x * y * z)
    specials = {"%laneid": tuple(thread % WARP for thread in threads), "WARP_SZ": (WARP,)}
    if required or not uses_rows:
        specials["%tid.x"] = tuple(thread % x for thread in threads)
    if required:
        specials["%tid.y"] = tuple(thread // x % y for thread in threads)
        specials["%tid.z"] = tuple(thread // (x * y) for thread in threads)
        specials |= {"%ntid.x": (x,), "%ntid.y": (y,), "%ntid.z": (z,)}
    return KnownLaunch(len(threads), specials)


def guessed_launch(certain: KnownLaunch) -> KnownLaunch:
    """The first block of a launch with small, odd sizes."""
    guesses = {"%ntid.x": (certain.threads,), "%ctaid.x": (0,), "%ctaid.y": (0,), "%ctaid.z": (0,)}
    return KnownLaunch(certain.threads, {**guesses, **certain.specials}, GUESS)


class Threads:
    """Sets of threads are integers, with a bit for each thread."""

    def __init__(self, flow: Flow, predicates: Predicates) -> None:
        self._flow, self._predicates = flow, predicates
        self._arriving = flow.forward(predicates.everyone, self._leaving)
        self._block_of = {op: block for block in flow.blocks for op in block.ops}

    def _leaving(self, block: Block, guard: bool | None, threads: int) -> int:
        if guard is None:
            return threads
        truth = self._predicates.guard(block.ops[-1])
        return threads & (truth.true if guard else truth.false)

    def at(self, op: Op) -> int:
        block = self._block_of.get(op)
        return 0 if block is None else self._arriving[block] & self._predicates.guard(op).true

    @cached_property
    def launched(self) -> int:
        """All but those that can only trap: a kernel that traps on a thread is not meant to be launched with it."""
        trapped = 0
        for block in self._flow.blocks:
            if block.ops and block.ops[-1].words[0] == "trap":
                trapped |= self.at(block.ops[-1])
        return self._predicates.everyone & ~(trapped & ~self._arriving.get(self._flow.end, 0))

    def split_group(self, present: int, size: int) -> str | None:
        """Describes the first warp or warpgroup of which only a part is present."""
        if present == self.launched:
            return None
        for start in range(0, self.launched.bit_length(), size):
            group = self.launched & (1 << size) - 1 << start
            if present & group not in (0, group):
                return f"{describe(present & group)} of {'warp' if size == WARP else 'warpgroup'} {start // size}"
        return None


def group_size(op: Op) -> int | None:
    """How many threads must execute the instruction together."""
    if op.words[0] in ("wgmma", "setmaxnreg"):
        return WARPGROUP
    return WARP if "aligned" in op.words or (op.words[0] == "bar" and "warp" not in op.words) else None


def describe(threads: int) -> str:
    runs = list(_runs(threads))
    return f"thread{'s' * (threads.bit_count() > 1)} {', '.join(runs[:4])}{', ...' * (len(runs) > 4)}"


def _runs(threads: int) -> Iterator[str]:
    for run in re.finditer("1+", f"{threads:b}"[::-1]):
        yield str(run.start()) if len(run[0]) == 1 else f"{run.start()}-{run.end() - 1}"

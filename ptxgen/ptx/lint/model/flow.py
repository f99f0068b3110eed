"""The control-flow graph, and facts carried along it."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from ptxgen.ptx.lint.model.names import Op

T = TypeVar("T")

_ENDINGS = ("ret", "exit", "trap")
_JUMPS = ("bra", "brx")


@dataclass(eq=False, slots=True)
class Block:
    ops: Sequence[Op]
    # Each with the value that the last instruction's guard has on the way there, or None for either.
    successors: list[tuple["Block", bool | None]] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)
    rank: int = -1


class Flow:
    """A fact only grows or only shrinks, a bounded number of times, so carrying it takes linear time."""

    def __init__(self, ops: Sequence[Op]) -> None:
        targets = {op.index: _targets(op, len(ops)) for op in ops if op.words[0] in _JUMPS + _ENDINGS}
        self.joins = sorted({place for places in targets.values() for place in places})
        starts = sorted({0, len(ops), *self.joins, *(index + 1 for index in targets)})
        at = {start: Block(ops[start:end]) for start, end in pairwise([*starts, len(ops)])}
        self.end = at[len(ops)]  # where threads go that return or exit, but not those that trap
        for start, end in pairwise(starts):
            last = ops[end - 1]
            if last.index not in targets:
                at[start].successors = [(at[end], None)]
                continue
            at[start].successors = [(at[place], True) for place in targets[last.index]]
            if last.guard:
                at[start].successors.append((at[end], False))
        self.blocks = _reverse_postorder(at[0])  # the reachable ones
        for rank, block in enumerate(self.blocks):
            block.rank = rank
            for successor, _ in block.successors:
                successor.predecessors.append(block)

    def forward(self, start: int, leaving: Callable[[Block, bool | None, int], int]) -> dict[Block, int]:
        """The union of the bits that can arrive at each block, where `leaving` gives those that take an edge."""
        arriving = dict.fromkeys(self.blocks, 0)
        arriving[self.blocks[0]] = start
        pending = _Worklist(range(len(self.blocks)))
        for rank in pending:
            block = self.blocks[rank]
            for successor, guard in block.successors:
                if added := leaving(block, guard, arriving[block]) & ~arriving[successor]:
                    arriving[successor] |= added
                    pending.add(successor.rank)
        return arriving

    def backward(
        self, nothing: T, at_end: T, before: Callable[[Op, T], T], merge: Callable[[T, T], T]
    ) -> Iterator[tuple[Op, T]]:
        """Each instruction, with what holds after it on the paths from there, merged."""
        after = dict.fromkeys(self.blocks, nothing) | {self.end: at_end}
        pending = _Worklist(-block.rank for block in self.blocks)
        for rank in pending:
            block = self.blocks[-rank]
            state = after[block]
            for op in reversed(block.ops):
                state = before(op, state)
            for predecessor in block.predecessors:
                if (merged := merge(after[predecessor], state)) != after[predecessor]:
                    after[predecessor] = merged
                    pending.add(-predecessor.rank)
        for block in self.blocks:
            state = after[block]
            for op in reversed(block.ops):
                yield op, state
                state = before(op, state)

    def reachable(self, stop_at: Callable[[Op], bool]) -> Iterator[Op]:
        """The instructions that some path from the entry comes to without passing one to stop at."""
        open_blocks = {block for block in self.blocks if not any(map(stop_at, block.ops))}
        for block, reached in self.forward(1, lambda block, _, bit: bit * (block in open_blocks)).items():
            for op in block.ops if reached else ():
                if stop_at(op):
                    break
                yield op


class _Worklist:
    """Gives its lowest number first, and holds none twice."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self._heap = sorted(numbers)
        self._held = set(self._heap)

    def add(self, number: int) -> None:
        if number not in self._held:
            self._held.add(number)
            heapq.heappush(self._heap, number)

    def __iter__(self) -> Iterator[int]:
        while self._heap:
            number = heapq.heappop(self._heap)
            self._held.remove(number)
            yield number


def _targets(op: Op, end: int) -> list[int]:
    if op.words[0] in _ENDINGS:
        return [] if op.words[0] == "trap" else [end]
    label = op.symbol(op.operands[-1]) if op.operands else None
    labels = label.targets if label and op.words[0] == "brx" else [label]
    # An undeclared label is a finding of its own. Falling through keeps it from causing others.
    return [each.position if each and each.position is not None else op.index + 1 for each in labels or [None]]


def _reverse_postorder(entry: Block) -> list[Block]:
    order, seen = [], {entry}
    path = [(entry, iter(entry.successors))]
    while path:
        block, edges = path[-1]
        successor = next((each for each, _ in edges if each not in seen), None)
        if successor is None:
            order.append(block)
            path.pop()
        else:
            seen.add(successor)
            path.append((successor, iter(successor.successors)))
    return order[::-1]

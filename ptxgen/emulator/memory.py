"""The one path by which a wave reaches memory. Every check on an access is made here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ptxgen.emulator.global_memory import SLOT_BITS, Buffer, GlobalMemory
from ptxgen.emulator.races import Access, Race, RaceDetector
from ptxgen.emulator.storage import Storage
from ptxgen.emulator.traffic import Traffic
from ptxgen.plan.arrays import Array

if TYPE_CHECKING:
    from ptxgen.emulator.wave import Wave

SHARED_START = 1024  # where a block's shared memory begins in sm_90 machine code
# Completes an asynchronous access for the lanes that a mask over the wave selects.
Completion = Callable[[Array], None]


@dataclass(slots=True)
class _Part:
    """Those of an instruction's accesses that fall in one storage."""

    storage: Storage
    buffer: Buffer | None
    chosen: Array | slice
    access: Access


class Memory:
    def __init__(self, wave: "Wave", device: GlobalMemory, shared_size: int, traffic: Traffic | None) -> None:
        self._wave, self._device, self._traffic = wave, device, traffic
        self._shared_size, self._shared_stride = shared_size, -(-shared_size // 128) * 128
        self.shared = Storage(wave.geometry.blocks * self._shared_stride)
        self.shared.races = RaceDetector(len(self.shared.data), one_block=True)
        self._shared_base = wave.geometry.block_of * self._shared_stride

    def load(
        self, space: str, lanes: Array, addresses: Array, width: int, later: list[Completion] | None = None
    ) -> tuple[Array, Array | None]:
        """A row of bytes for each lane, and their marks. With `later`, the read lasts until completed through it."""
        data, marks = np.empty((len(lanes), width), np.uint8), None
        for part in self._resolve(space, lanes, addresses, width, "load" if later is None else "asynchronous read"):
            storage, access = part.storage, part.access
            if storage.races:
                self._report(part, storage.races.read(self._wave.order, access, later is not None))
                if later is not None:
                    later.append(self._completion(storage.races, access, writes=False))
            data[part.chosen], found = storage.read(access.offsets, width)
            if found is not None and part.buffer:
                self._uninitialized(part, found, "reads {}, which nothing has written")
            elif found is not None:
                marks = np.zeros_like(data) if marks is None else marks
                marks[part.chosen] = found
        return data, marks

    def store(
        self,
        space: str,
        lanes: Array,
        addresses: Array,
        data: Array,
        marks: Array | None,
        later: list[Completion] | None = None,
    ) -> None:
        """With `later`, the bytes land now but no thread may touch them until the write is completed through it."""
        width = data.shape[1]
        for part in self._resolve(space, lanes, addresses, width, "store" if later is None else "asynchronous write"):
            storage, access, values = part.storage, part.access, data[part.chosen]
            own_marks = None if marks is None else marks[part.chosen]
            if part.buffer and own_marks is not None:
                self._uninitialized(part, own_marks, "stores to {} a value that comes from something never written")
                own_marks = None
            if storage.races is None:
                self._wave.halt(
                    "out-of-bounds", access.lanes[0], f"writes {self._place(part, access.offsets[0])}, an input"
                )
            changed = storage.peek(access.offsets, width) != values
            self._report(part, storage.races.write(self._wave.order, access, changed, later is not None))
            storage.write(access.offsets, values, own_marks)
            self._check_collisions(part, storage.races, values)
            if later is not None:
                later.append(self._completion(storage.races, access, writes=True))

    def check_alignment(self, space: str, lanes: Array, addresses: Array, width: int) -> None:
        if np.bitwise_or.reduce(addresses) & width - 1:
            first = int(np.argmax(addresses % width != 0))
            where = (
                self._describe_global(int(addresses[first]))
                if space == "global"
                else f"{space} address {addresses[first]}"
            )
            self._wave.halt("misaligned", lanes[first], f"accesses {width} bytes at {where}, not a multiple of {width}")

    def _resolve(self, space: str, lanes: Array, addresses: Array, width: int, action: str) -> Iterator[_Part]:
        if not len(lanes):
            return
        wave, addresses = self._wave, addresses.astype(np.int64)
        self.check_alignment(space, lanes, addresses, width)
        stamps = wave.order.stamps(lanes, wave.line, action)
        if space == "shared":
            offsets = addresses - SHARED_START
            if (first := _first_outside(offsets, self._shared_size - width)) is not None:
                where = f"byte {offsets[first]} of shared memory, of which the block has {self._shared_size}"
                self._wave.halt("out-of-bounds", lanes[first], f"accesses {width} bytes at {where}")
            if self._traffic:
                self._traffic.count_shared(wave.line, lanes, offsets, width)
            yield _Part(
                self.shared, None, slice(None), Access(lanes, offsets + self._shared_base[lanes], width, stamps)
            )
            return
        slots = addresses >> SLOT_BITS
        together = slots.min() == slots.max()
        for slot in slots[:1] if together else np.unique(slots):
            chosen = slice(None) if together else np.flatnonzero(slots == slot)
            buffer, own = self._device.buffers.get(int(slot)), lanes[chosen]
            offsets = addresses[chosen] - (buffer.address if buffer else 0)
            first = _first_outside(offsets, buffer.size - width) if buffer else 0
            if buffer is None or first is not None:
                first = first or 0
                where = self._describe_global(int(addresses[chosen][first]))
                self._wave.halt("out-of-bounds", own[first], f"accesses {width} bytes at {where}")
            if self._traffic:
                self._traffic.count_global(wave.line, own, offsets)
            yield _Part(buffer.storage, buffer, chosen, Access(own, buffer.locate(offsets), width, stamps[chosen]))

    def _completion(self, races: RaceDetector, access: Access, writes: bool) -> Completion:
        order, line = self._wave.order, self._wave.line

        def complete(lanes: Array) -> None:
            done = lanes[access.lanes]
            if not done.any():
                return
            stamps = order.stamps(access.lanes[done], line, f"asynchronous {'write' if writes else 'read'}")
            if writes:
                races.finish_write(access, done, stamps)
            else:
                races.finish_read(order, access, done, stamps)

        return complete

    def _check_collisions(self, part: _Part, races: RaceDetector, values: Array) -> None:
        """Two lanes of one instruction may have stored different values to one place."""
        access = part.access
        lost = part.storage.peek(access.offsets, access.width) != values
        if lost.any():
            first = int(np.argmax(lost.any(axis=1)))
            offset = int(access.offsets[first])
            self._report(part, Race(offset, int(access.stamps[first]), races.last_writer(offset)))

    def _report(self, part: _Part, race: Race | None) -> None:
        if race:
            order = self._wave.order
            accesses = f"{order.describe(race.later)} races with {order.describe(race.earlier)}"
            missing = order.what_is_missing(race.earlier, race.later)
            self._wave.findings.add(
                "race", self._wave.line, f"{accesses}, at {self._place(part, race.offset)}: {missing}"
            )

    def _uninitialized(self, part: _Part, marks: Array, action: str) -> None:
        if marks.any():
            first = int(np.argmax(marks.any(axis=1)))
            place = self._place(part, int(part.access.offsets[first]))
            self._wave.report("uninitialized", part.access.lanes[first], action.replace("{}", place))

    def _place(self, part: _Part, kept_at: int) -> str:
        if part.buffer:
            return f"byte {part.buffer.offset_of(int(kept_at))} of {part.buffer.name}"
        return f"byte {kept_at % self._shared_stride} of shared memory"

    def _describe_global(self, address: int) -> str:
        buffer = self._device.buffers.get(address >> SLOT_BITS)
        if buffer is None:
            return f"address {address % 2**64:#x}, which is in no buffer"
        return f"byte {address - buffer.address} of {buffer.name}, which has {buffer.size}"


def _first_outside(offsets: Array, last: int) -> int | None:
    if offsets.min() >= 0 and offsets.max() <= last:
        return None
    return int(np.argmax((offsets < 0) | (offsets > last)))

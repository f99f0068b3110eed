"""`cp.async`: asynchronous copies from global to shared memory."""

from ptxgen.builder.builder import Builder
from ptxgen.builder.memory import Pointer
from ptxgen.builder.values import Value, emit, typed
from ptxgen.dtypes import pred, u32
from ptxgen.errors import BuildError


def copy_async(
    destination: Pointer, source: Pointer, size: int, mask: Value | None = None, when: Value | None = None
) -> None:
    """Start copying 4, 8 or 16 bytes from global to shared memory.

    `mask` is a u32 count of the bytes to read, or a predicate that says to read none. The rest become zeros.
    """
    if (destination.space, source.space) != ("shared", "global") or size not in (4, 8, 16):
        raise BuildError("an asynchronous copy moves 4, 8 or 16 bytes from global to shared memory")
    # 16-byte copies can bypass L1. Fetching whole lines into L2 serves the k steps that follow.
    opcode = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global.L2::128B"
    masks = () if mask is None else (typed(mask, pred if mask.dtype == pred else u32),)
    emit(source.base.code, opcode, destination.operand, source.operand, size, *masks, when=when)


def commit_copies(b: Builder) -> None:
    """Close the group of this thread's asynchronous copies."""
    b.emit("cp.async.commit_group")


def wait_copies(b: Builder, leaving: int = 0) -> None:
    """Wait for all but the newest `leaving` groups. Other threads may read the data after the next barrier."""
    b.emit("cp.async.wait_group", leaving)

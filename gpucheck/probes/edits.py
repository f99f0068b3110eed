"""Taking one thing out of a finished kernel, to see what it was worth."""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias

from ptxgen.errors import BuildError
from ptxgen.plan import Launch, Plan
from ptxgen.ptx import ir

# From an instruction and the statement after it, what to put in its place.
Edit: TypeAlias = Callable[[ir.Instruction, ir.Statement | None], ir.Instruction | None]


def proxy_fence(instruction: ir.Instruction, following: ir.Statement | None) -> ir.Instruction | None:
    """Only the one that opens a k step. An epilogue's is needed whatever the main loop does."""
    opens_a_step = isinstance(following, ir.Instruction) and following.opcode.startswith("wgmma.fence")
    return None if opens_a_step and instruction.opcode.startswith("fence.proxy.async") else instruction


def l2_prefetch(instruction: ir.Instruction, following: ir.Statement | None) -> ir.Instruction | None:
    """The instructions that only prefetch data, and the hint with which a copy fetches its whole line."""
    if instruction.opcode.startswith(("prefetch.global", "cp.async.bulk.prefetch")):
        return None
    return replace(instruction, opcode=instruction.opcode.replace(".L2::128B", ""))


def without(edit: Edit, plan: Plan) -> Plan:
    launches = tuple(_edited(edit, launch) for launch in plan.launches)
    if launches == plan.launches:
        raise BuildError(f"there is no {edit.__name__} to remove from {', '.join(plan.kernels)}")
    return Plan(*launches, requirements=plan.requirements)


def _edited(edit: Edit, launch: Launch) -> Launch:
    body = launch.kernel.body or ()
    edited = (
        edit(each, following) if isinstance(each, ir.Instruction) else each
        for each, following in zip_longest(body, body[1:])
    )
    return replace(launch, kernel=replace(launch.kernel, body=tuple(each for each in edited if each is not None)))

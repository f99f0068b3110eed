"""The launches that a driver would refuse."""

import math

from ptxgen.emulator.ordering import MAX_BLOCKS
from ptxgen.emulator.program import Program
from ptxgen.errors import LaunchError
from ptxgen.plan import Call
from ptxgen.ptx.targets import MAX_BLOCK, MAX_GRID, MAX_THREADS, Target


def check_launch(program: Program, target: Target, call: Call) -> None:
    kernel, threads = program.kernel, math.prod(call.block)
    for what, shape, limits in (("grid", call.grid, MAX_GRID), ("block", call.block, MAX_BLOCK)):
        if not all(0 < size <= limit for size, limit in zip(shape, limits, strict=True)):
            raise LaunchError(f"the {what} {shape} must lie between (1, 1, 1) and {limits}")
    if math.prod(call.grid) > MAX_BLOCKS:
        raise LaunchError(f"the emulator runs at most {MAX_BLOCKS:,} blocks, not {math.prod(call.grid):,}")
    most = min(MAX_THREADS, math.prod(kernel.directive("maxntid") or (MAX_THREADS,)))
    if threads > most:
        raise LaunchError(f"a block of {kernel.name} has at most {most} threads, not {threads}")
    if (required := kernel.directive("reqntid")) and (*required, 1, 1)[:3] != call.block:
        raise LaunchError(f"{kernel.name} requires a block of {(*required, 1, 1)[:3]}, not {call.block}")
    if (shared := program.static_shared + call.shared) > target.shared_per_block:
        raise LaunchError(
            f"{shared:,} bytes of shared memory are more than {target.name}'s {target.shared_per_block:,}"
        )
    if len(call.arguments) != len(kernel.params):
        raise LaunchError(f"{kernel.name} takes {len(kernel.params)} arguments, not {len(call.arguments)}")
    for param, placed, argument in zip(kernel.params, program.parameters, call.arguments, strict=True):
        if (size := len(argument.to_bytes())) != placed.size:
            raise LaunchError(f"the parameter {param.name} has {placed.size} bytes, but its argument has {size}")

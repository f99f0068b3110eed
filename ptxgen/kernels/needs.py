"""What a block takes of an SM."""

from typing import NamedTuple

from ptxgen.builder.builder import check_shared
from ptxgen.errors import ConfigError
from ptxgen.ptx.targets import MAX_THREADS, Target, blocks_per_sm, register_limit


class Needs(NamedTuple):
    threads: int
    shared: int
    fewest_registers: int
    registers: int  # enough that ptxas is unlikely to spill

    @property
    def roomy(self) -> bool:
        return self.registers <= register_limit(self.threads)

    def resident_blocks(self, target: Target, registers: int | None = None) -> int:
        registers = min(registers or self.registers, register_limit(self.threads))
        return max(1, blocks_per_sm(target, self.threads, registers, self.shared))

    def promised_blocks(self, target: Target) -> int:
        """What to tell ptxas, so that it does not spill to fit in one more. Every later GPU has the threads."""
        return min(self.resident_blocks(target), MAX_THREADS // self.threads)

    def check(self, target: Target, fewer_stages: bool = True) -> None:
        check_shared(self.shared, target, "; take a smaller tile" + " or fewer stages" * fewer_stages, "kernel.tile")
        if self.fewest_registers > (limit := register_limit(self.threads)):
            amounts = f"a thread needs at least {self.fewest_registers} registers, and {self.threads} threads can have"
            raise ConfigError(f"{amounts} {limit}; take a smaller tile or another warp grid", "kernel.tile")

"""One run of a kernel, and why it is made."""

from dataclasses import dataclass

from ptxgen.ops import Op, Shape
from ptxgen.verify.problem import Problem

FAR = 2**31  # elements: an offset that 32-bit arithmetic gets wrong


@dataclass(frozen=True)
class Case:
    purpose: str
    op: Op  # the kernel's, except perhaps for the values of alpha and beta
    shape: Shape
    sms: int | None = None  # in place of the device's, so that a small problem gives a persistent block many tiles

    def problem(self, seed: int = 0) -> Problem:
        return Problem(self.op, self.shape, seed, self.sms)

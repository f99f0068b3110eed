"""`silu(gate) * up`."""

from ptxgen.kernels.epilogue.activation import Gated
from ptxgen.kernels.epilogue.steps.silu import Silu


class SwiGlu(Gated):
    name, function = "swiglu", Silu

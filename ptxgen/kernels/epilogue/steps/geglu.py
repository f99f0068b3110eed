"""`gelu(gate) * up`, with the tanh form of GELU."""

from ptxgen.kernels.epilogue.activation import Gated
from ptxgen.kernels.epilogue.steps.gelu import Gelu


class GeGlu(Gated):
    name, function = "geglu", Gelu

"""What each instruction does, after the PTX ISA. Importing a module registers its decoders."""

from ptxgen.emulator.instructions import (  # noqa: F401
    async_copy,
    barriers,
    bits,
    compare,
    control,
    convert,
    floating,
    integer,
    loads,
    matrix,
    moves,
    warp,
)

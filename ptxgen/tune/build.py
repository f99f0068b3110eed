"""Getting a candidate ready for its turn: its PTX, its machine code, and what tells it apart from others."""

import json
from dataclasses import dataclass, replace

from ptxgen.cuda.modules import Assembled
from ptxgen.errors import MachineError, ToolError
from ptxgen.opdef import Candidate, Shape
from ptxgen.plan.manifest import code_hash
from ptxgen.ptx import tools
from ptxgen.spec.emit import Emitted, emit


@dataclass(frozen=True)
class Built:
    """Small enough to send to another process."""

    kernel: Emitted
    code_hash: str
    launch_hash: str  # the same PTX may be launched on another grid
    assembled: Assembled | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    refusal: str | None = None  # by ptxas


def build(candidate: Candidate, shape: Shape, arch: str | None) -> Built:
    return assembled(emit("trial", candidate, [shape]), arch)


def assembled(kernel: Emitted, arch: str | None) -> Built:
    launch = code_hash(json.dumps(kernel.manifest()["launches"]))[:16]
    built = Built(replace(kernel, plan=kernel.plan.without_code()), kernel.code_hash, launch)
    if arch is None or tools.find_tool("ptxas") is None:
        return built
    try:
        assembly = tools.assemble(kernel.ptx, arch)
    except MachineError:
        raise
    except ToolError as error:
        return replace(built, refusal=str(error))
    entries = assembly.entries.values()
    return replace(
        built,
        assembled=Assembled(assembly.cubin, str(assembler())),
        registers=max(each.registers for each in entries),
        spill_bytes=sum(each.spill_bytes for each in entries),
    )


def assembler() -> str | None:
    version = tools.ptxas_version()
    return version and f"ptxas {version}"

"""Exporting a spec: its kernels are chosen, generated and assembled, and become two files."""

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ptxgen.errors import InputError, MachineError, ToolError
from ptxgen.export.header import header_text
from ptxgen.export.names import in_comment, prefix_of, stem_of
from ptxgen.export.ops import interface_of
from ptxgen.export.selection import Route, Selection, Served, select
from ptxgen.export.source import Kernel, source_text
from ptxgen.files import has_text, last_line, write_files
from ptxgen.ptx import tools
from ptxgen.ptx.targets import Target, get_target
from ptxgen.spec import Spec, load_spec
from ptxgen.spec.emit import emit, full_spec


@dataclass(frozen=True)
class Export:
    prefix: str  # of every C name
    target: Target
    files: dict[str, str] = field(repr=False)  # the text of the header and of the source, by file name
    kernels: list[Kernel] = field(repr=False)
    routes: list[Route] = field(repr=False)
    shapes: list[Served]
    notes: list[str]  # what the user should know

    def write(self, folder: Path | str) -> list[Path]:
        if Path(folder).exists() and not Path(folder).is_dir():
            raise InputError(f"{folder} is not a folder")
        write_files({Path(folder, name): text for name, text in self.files.items()})
        return [Path(folder, name) for name in self.files]

    def stale(self, folder: Path | str) -> list[Path]:
        """The files that `write` would change."""
        return [Path(folder, name) for name, text in self.files.items() if not has_text(Path(folder, name), text)]

    def purposes(self, kernel: int) -> list[str]:
        return [route.purpose for route in self.routes if route.kernel == kernel]

    def to_dict(self) -> dict[str, Any]:
        kernels = [
            {
                "serves": self.purposes(index),
                "cubin": kernel.cubin is not None,
                "spec": full_spec(kernel.emitted.name, kernel.emitted.candidate, kernel.emitted.shapes),
            }
            for index, kernel in enumerate(self.kernels)
        ]
        shapes = [
            {"shape": each.shape.to_dict(), "kernel": each.kernel, "winner": each.winner and str(each.winner)}
            for each in self.shapes
        ]
        facts = {"prefix": self.prefix, "target": self.target.name}
        return facts | {"kernels": kernels, "shapes": shapes, "notes": self.notes}


def export(
    spec: Spec | Path | str | Mapping[str, Any], target: Target | str | None = None, results: Path | str | None = None
) -> Export:
    """A spec's kernels as C. `results` is a folder in which `tune` has stored winners. No GPU is touched."""
    wanted = get_target(target) if isinstance(target, str) else target
    if not isinstance(spec, Spec):
        spec = load_spec(spec, check=None if results else lambda loaded: loaded.choose(wanted))
    interface, prefix, stem = interface_of(spec.op), prefix_of(spec.name), stem_of(spec.name)
    selection = select(spec, interface, wanted, None if results is None else Path(results))
    kernels, notes = _build(spec.name, selection)
    if prefix != spec.name:
        notes.append(f"the C names start with {prefix}; to choose that, give the spec a name such as mlp_up")

    remarks = [f"Cubins by ptxas {tools.ptxas_version()}."] if any(kernel.cubin for kernel in kernels) else []
    remarks += ["", *(f"{each.shape}: kernel {each.kernel}{_origin(each)}" for each in selection.shapes)]
    files = {
        f"{stem}.h": header_text(spec.name, interface),
        f"{stem}.c": source_text(spec.name, interface, kernels, selection.routes, remarks),
    }
    chosen = kernels[0].emitted.plan.target
    return Export(prefix, chosen, files, kernels, selection.routes, selection.shapes, [*selection.notes, *notes])


def _origin(served: Served) -> str:
    """With no path, which would differ from one checkout to the next."""
    return f", a stored winner ({in_comment(served.winner.resolve().parent.name)})" if served.winner else ""


def _build(name: str, selection: Selection) -> tuple[list[Kernel], list[str]]:
    """ptxas assembles one kernel while the next is generated."""
    if tools.find_tool("ptxas") is None:
        kernels = [Kernel(emit(name, candidate, shapes), None) for candidate, shapes in selection.kernels.items()]
        return kernels, ["there is no ptxas, so only PTX is embedded, and the driver compiles it when it is loaded"]

    kernels, notes = [], list[str]()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        emitted = (emit(name, candidate, shapes) for candidate, shapes in selection.kernels.items())
        started = [(each, pool.submit(tools.assemble, each.ptx, each.plan.target.name)) for each in emitted]
        for index, (each, assembly) in enumerate(started):
            kernels.append(Kernel(each, _cubin(assembly, index, notes)))
    return kernels, notes


def _cubin(assembly: Future[tools.Assembly], index: int, notes: list[str]) -> bytes | None:
    """A ptxas that is older than the target refuses PTX that the driver takes."""
    try:
        return assembly.result().cubin
    except MachineError:
        raise
    except ToolError as error:
        notes.append(f"kernel {index} is embedded only as PTX, since ptxas failed: {last_line(str(error))}")
        return None

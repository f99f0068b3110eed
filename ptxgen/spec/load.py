"""Finding spec files, and the checks that a schema cannot make."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ptxgen.documents import Document, DocumentError, read_document
from ptxgen.documents.values import Key
from ptxgen.dtypes import DTYPES, bf16, f32, tf32
from ptxgen.errors import ConfigError, InputError
from ptxgen.files import file_stem
from ptxgen.ops import Epilogue, Gemm, GemmShape
from ptxgen.ops.gemm import overlap, storage
from ptxgen.plan import evaluate
from ptxgen.ptx.targets import TARGETS
from ptxgen.spec.schema import SPEC_FORMAT, spec_schema, spelling
from ptxgen.spec.spec import Spec

SPEC_SUFFIXES = (".yaml", ".yml", ".json")
MAX_OUTPUTS = 2**40  # far more than any GPU holds, and few enough tiles for a grid
MAX_CANDIDATES = 10_000


def find_specs(paths: Sequence[Path], suffixes: Sequence[str] = SPEC_SUFFIXES) -> list[Path]:
    """A folder means the specs directly in it, and no path at all means `configs/`."""
    if not paths and not Path("configs").is_dir():
        raise InputError("no spec was named, and there is no configs/ folder here")
    found: list[Path] = []
    for path in paths or [Path("configs")]:
        try:
            inside = sorted(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error
        if inside is None:
            found.append(path)
            continue
        visible = [each for each in inside if not each.name.startswith(".") and not each.is_dir()]
        specs = [
            each for each in visible if each.suffix.lower() in suffixes and not each.name.endswith(".manifest.json")
        ]
        if not specs:
            raise InputError(f"{path}: the folder holds no {', '.join(suffixes)} file")
        found += specs
    return list(dict.fromkeys(found))


def load_specs(
    paths: Sequence[Path], check: Callable[[Spec], object] | None = None, named_apart: bool = False
) -> list[Spec]:
    """Load every spec before any work starts, so that all the mistakes of all of them are reported together."""
    specs, errors = [], []
    for path in find_specs(paths):
        try:
            specs.append(load_spec(path, check))
        except InputError as error:
            errors.append(error)
    stems: dict[str, Spec] = {}
    for spec in specs if named_apart else ():
        if (first := stems.setdefault(file_stem(spec.name).lower(), spec)) is not spec:
            message = f"{spec.name!r} would name the same output files as {first.path} does; give one another name"
            errors.append(DocumentError([spec.document.mistake(("name",), message)]))
    if errors:
        raise errors[0] if len(errors) == 1 else InputError("\n".join(map(str, errors)))
    return specs


def load_spec(path: Path | str, check: Callable[[Spec], object] | None = None) -> Spec:
    """`check`, such as `Spec.choose`, may raise mistakes that depend on the target. They are reported with the rest."""
    document = read_document(Path(path), spec_schema(), spelling)
    if not isinstance(document.values, dict):
        document.raise_mistakes()

    def sound(key: str, default: Any) -> Any:
        return document.values.get(key, default) if document.is_sound(key) else default

    def sound_settings(section: str) -> dict[str, Any]:
        given = document.values.get(section)
        return {key: given[key] for key in given if document.is_sound(section, key)} if isinstance(given, dict) else {}

    if (version := sound("format", SPEC_FORMAT)) > SPEC_FORMAT:
        message = f"this spec has format {version}, and this ptxgen reads up to {SPEC_FORMAT}; upgrade ptxgen"
        raise DocumentError([document.mistake(("format",), message)])
    op = _op(document, sound("dtypes", {}), sound("layout", "nn"), sound_settings("epilogue"))
    shapes = _shapes(document, op)
    tune = sound_settings("tune")
    if (count := math.prod(map(len, tune.values()))) > MAX_CANDIDATES:
        document.blame(("tune",), f"the lists make {count:,} combinations; the limit is {MAX_CANDIDATES:,}")
        tune = {}
    name, target = sound("name", document.path.stem), TARGETS.get(sound("target", ""))
    spec = Spec(name, op.suited_to(shapes), shapes, target, sound_settings("kernel"), tune, document)
    if check and all(document.is_sound(key) for key in ("op", "target", "dtypes")):
        try:
            check(spec)
        except DocumentError as error:
            document.mistakes += error.mistakes
    document.raise_mistakes()
    return spec


def _op(document: Document, dtypes: str | dict[str, str], layout: str, epilogue: dict[str, Any]) -> Gemm:
    named = {"a": dtypes} if isinstance(dtypes, str) else dtypes
    a = DTYPES[named.get("a", "f16")]
    usual_out = f32 if a == tf32 else bf16 if a.bits == 8 else a
    b, out = DTYPES[named.get("b", a.name)], DTYPES[named.get("out", usual_out.name)]
    bias = DTYPES.get(epilogue.get("bias", "none"))
    given = replace(Epilogue(**epilogue), bias=bias)
    try:
        return Gemm(a, b, out, layout, given)
    except ConfigError as refusal:  # the schema has seen to all but the scales
        if document.is_sound("dtypes"):
            document.blame(tuple(refusal.key.split(".")), str(refusal))
        return Gemm(a, b, out, layout, replace(given, scales=None))


def _shapes(document: Document, op: Gemm) -> tuple[GemmShape, ...]:
    given = document.values.get("shape", {})
    listed = (
        [(("shape", index), each) for index, each in enumerate(given)]
        if isinstance(given, list)
        else [(("shape",), given)]
    )
    shapes = []
    for key, values in listed:
        if document.is_sound(*key) and document.is_sound("layout"):
            _check_shape(document, key, op, GemmShape(**values))
            shapes += [GemmShape(**values)] * document.is_sound(*key)
    return tuple(dict.fromkeys(shapes)) or (GemmShape(),)


def _check_shape(document: Document, key: Key, op: Gemm, shape: GemmShape) -> None:
    if shape.last_k is not None and shape.last_k > shape.k:
        document.blame((*key, "last_k"), f"last_k is {shape.last_k}, but can be at most k, {shape.k}")
    if shape.broadcast_b and shape.stride_b:
        document.blame((*key, "stride_b"), "broadcast_b means a stride_b of 0; give one or the other")
    if shape.batch * shape.m * shape.n > MAX_OUTPUTS:
        document.blame(
            key, f"the output has {shape.batch * shape.m * shape.n:,} elements; the limit is {MAX_OUTPUTS:,}"
        )
    sizes = op.sizes(shape)
    for tensor in (op.a, op.b, op.c):
        _, length, ld = (str(dim) for dim in storage(tensor))
        stride = f"stride_{tensor.name}"
        if sizes[ld] < sizes[length]:
            row = f"a row of {tensor.name} has {length} = {sizes[length]} elements"
            document.blame((*key, ld), f"{ld} is {sizes[ld]}, but in layout {op.layout} {row}")
        elif evaluate(overlap(tensor), sizes) > 0 and (sizes[stride] or tensor.name == "c"):
            document.blame((*key, stride), f"with a {stride} of {sizes[stride]}, the batches of {tensor.name} overlap")
        elif sizes[stride] * shape.batch >= 2**60:
            document.blame(key, f"{tensor.name} would span more than a 64-bit address can reach")

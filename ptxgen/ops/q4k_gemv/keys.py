"""The keys of `op: q4k_gemv`."""

from dataclasses import replace

from ptxgen.common.documents import Document
from ptxgen.common.extras import install_hint
from ptxgen.dtypes import DTYPES as ALL_DTYPES
from ptxgen.errors import InputError
from ptxgen.opdef.keys import (
    OpKeys,
    check_outputs,
    choice,
    count,
    dtypes_section,
    listed_shapes,
    named_dtypes,
    section,
    shapes_section,
    sound,
)
from ptxgen.opdef.op import MAX_EXTENT
from ptxgen.ops.q4k_gemv.op import BLOCK, DTYPES, GATE_UP, WHOLE_BLOCKS, Q4kGemv, Q4kShape, Weights

_SIZE_WORDS = {"n": "rows", "k": "weights in a row"}


def _read(document: Document) -> tuple[Q4kGemv, tuple[Q4kShape, ...]]:
    named = named_dtypes(document)
    a = named.get("a", "f32")
    op = Q4kGemv(ALL_DTYPES[a], ALL_DTYPES[named.get("out", a)], sound(document, "gate_up", None))
    if "weights" in document.values and document.is_sound("weights") and document.is_sound("gate_up"):
        op = replace(op, weights=_weights(document, op))

    stored, shapes = {"n": op.weights.n, "k": op.weights.k} if op.weights else {}, []
    for key, values in listed_shapes(document):
        shape = Q4kShape(**stored | values, matrices=len(op.matrices))
        for name, size in stored.items():
            if values.get(name, size) != size:
                found = f"the weights' file has {size} {_SIZE_WORDS[name]}"
                document.blame((*key, name), f"{name} is {values[name]}, but {found}; leave {name} out")
        if shape.k % BLOCK and not stored:
            document.blame((*key, "k"), f"{WHOLE_BLOCKS}, but is {shape.k}")
        check_outputs(document, key, shape.outputs)
        shapes += [shape] * document.is_sound(*key)
    return op, tuple(shapes) or (Q4kShape(),)


def _weights(document: Document, op: Q4kGemv) -> Weights | None:
    given, keys = document.values["weights"], ("gate", "up") if op.gate_up else ("tensor",)
    if set(given) != {"file", *keys}:
        two, one = "with gate_up, weights names a 'gate' and an 'up'", "without gate_up, weights names one 'tensor'"
        document.blame(("weights",), f"{two if op.gate_up else one}, and nothing else beside its 'file'")
        return None
    try:
        from ptxgen.ops.q4k_gemv.gguf_file import GgufFile
    except ImportError as error:
        document.blame(("weights",), f"reading weights needs the gguf package ({error}); {install_hint('gguf')}")
        return None

    path, found = document.path.parent / given["file"], []
    try:
        file = GgufFile(path)
    except InputError as error:
        document.blame(("weights", "file"), str(error))
        return None
    for key in keys:
        try:
            found.append(file.matrix(given[key]))
        except InputError as error:
            document.blame(("weights", key), str(error))
    sizes = [f"{matrix.n}x{matrix.k}" for matrix in found]
    if len(set(sizes)) > 1:
        document.blame(("weights", "up"), f"gate is {sizes[0]} and up is {sizes[1]}; they must be of one size")
    if not document.is_sound("weights"):
        return None
    return Weights(path.absolute(), tuple(matrix.start for matrix in found), found[0].n, found[0].k)


def _text(description: str) -> dict[str, object]:
    return {"type": "string", "minLength": 1, "maxLength": 4096, "description": description, "x-expected": "text"}


_SHAPE = {
    "m": count(MAX_EXTENT, "Rows of x; 1 unless given."),
    "n": count(MAX_EXTENT, "Rows of the weights; the file's, or 4096, unless given."),
    "k": count(MAX_EXTENT, f"A multiple of {BLOCK}; the file's, or 4096, unless given."),
}
_WEIGHTS = {
    "file": _text("A GGUF file, relative to the spec."),
    "tensor": _text("The name of a Q4_K matrix in it."),
    "gate": _text("With gate_up: the name of the gate's matrix."),
    "up": _text("With gate_up: the name of the up projection's matrix."),
}
KEYS = OpKeys(
    {
        "shape": shapes_section(_SHAPE),
        "dtypes": dtypes_section(
            {"a": choice(DTYPES, "Of x; f32 unless given."), "out": choice(DTYPES, "Follows a unless given.")}
        ),
        "gate_up": choice(GATE_UP, "Two matrices: write both products, or silu(gate) * up."),
        "weights": section(_WEIGHTS, required=["file"], description="Real weights to verify and tune with."),
    },
    _read,
)

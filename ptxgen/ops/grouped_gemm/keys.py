"""The keys of `op: grouped_gemm`."""

from ptxgen.common.documents import Document
from ptxgen.dtypes import DTYPES
from ptxgen.kernels.epilogue.section import schemas
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES
from ptxgen.opdef.keys import (
    OpKeys,
    check_outputs,
    choice,
    count,
    dtypes_section,
    listed_shapes,
    named_dtypes,
    optional_section,
    shapes_section,
)
from ptxgen.ops.gemm import keys as gemm
from ptxgen.ops.grouped_gemm import op as grouped_gemm
from ptxgen.ops.grouped_gemm.op import MAX_EXPERTS, MAX_ROWS, ROUTINGS, STORAGE_KEYS, GroupedGemm, GroupedShape

_OPERAND = choice(grouped_gemm.DTYPES, "a is f16 unless given, and b follows a. Sums are always f32.")
_SHAPE = {
    "m": count(MAX_ROWS, "The rows of a and of the output; 1024 unless given."),
    "experts": count(MAX_EXPERTS, "The matrices in b; 8 unless given."),
    "routing": choice(ROUTINGS, "The ids to verify and tune with."),
    **{key: gemm.KEYS.properties["shape"]["properties"][key] for key in ("n", "k", *STORAGE_KEYS)},
}


def _read(document: Document) -> tuple[GroupedGemm, tuple[GroupedShape, ...]]:
    named, shapes = named_dtypes(document), []
    a, b, out = (DTYPES[named.get(key, named.get("a", "f16"))] for key in ("a", "b", "out"))
    op = GroupedGemm(a, b, out, epilogue=gemm.with_epilogue(document, GroupedGemm(a, b, out).products).epilogue)
    for key, values in listed_shapes(document):
        shape = GroupedShape(**values)
        check_outputs(document, key, shape.outputs)
        gemm.check_storage(document, key, op.products, shape.as_batch, batched=["b"])
        shapes += [shape] * document.is_sound(*key)
    return op, tuple(shapes) or (GroupedShape(),)


_DTYPES = {"a": _OPERAND, "b": _OPERAND, "out": choice(OUTPUT_DTYPES, "Follows a unless given.")}
_STEPS = {key: schema for key, schema in schemas().items() if key != "scales"}  # which are for FP8
_EPILOGUE = optional_section(_STEPS, "As in a GEMM, with a bias for each expert.")
KEYS = OpKeys({"shape": shapes_section(_SHAPE), "dtypes": dtypes_section(_DTYPES), "epilogue": _EPILOGUE}, _read)

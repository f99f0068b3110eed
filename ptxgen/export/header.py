"""NAME.h. It says nothing of the kernels, so that tuning again leaves it as it is."""

from ptxgen.export import literals
from ptxgen.export.names import in_comment, prefix_of, stem_of
from ptxgen.opdef.interface import Interface


def header_text(name: str, interface: Interface) -> str:
    fields = {f"uint64_t {operand};": meaning for operand, meaning in interface.operands.items()}
    for number in interface.numbers:
        fields[f"{'int64_t' if number.symbol.dtype.is_integer else 'float'} {number.symbol};"] = number.meaning
    width = max(map(len, fields))
    rows = (f"    {field:{width}} /* {meaning} */" if meaning else f"    {field}" for field, meaning in fields.items())
    return literals.template(
        "header.h",
        name=in_comment(name),
        stem=stem_of(name),
        prefix=prefix_of(name),
        summary=literals.comment_lines(interface.summary),
        fields="\n".join(rows),
        sizes=size_parameters(interface),
    )


def size_parameters(interface: Interface) -> str:
    return ", ".join(f"int64_t {size}" for size in interface.sizes)

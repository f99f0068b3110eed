"""NAME.h. It says nothing of the kernels, so that tuning again leaves it as it is."""

from ptxgen.export import literals
from ptxgen.export.names import check_fields, in_comment, prefix_of, stem_of
from ptxgen.opdef.interface import Interface


def header_text(name: str, interface: Interface) -> str:
    check_fields([*interface.operands, *(number.symbol.name for number in interface.numbers)])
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
    """They follow `args`."""
    return "".join(f", int64_t {parameter_name(size.name)}" for size in interface.sizes)


def parameter_name(size: str) -> str:
    """`NAME_init` has other uses for a few names."""
    return f"{size}_" if size in ("args", "arguments", "memset", "x") else size

"""IR to PTX text."""

from collections.abc import Iterator

from ptxgen.ptx import ir

INDENT = "    "


def print_module(module: ir.Module) -> str:
    lines = [_comment(line) for line in module.header]
    lines += [""] * bool(lines)
    lines += [
        f".version {module.version[0]}.{module.version[1]}",
        f".target {module.target}",
        f".address_size {module.address_size}",
    ]
    if module.variables:
        lines += ["", *(f"{_variable(variable)};" for variable in module.variables)]
    for function in module.functions:
        lines += ["", *_function(function)]
    lines += [f".alias {name}, {function};" for name, function in module.aliases]
    return "\n".join(lines) + "\n"


def print_instruction(instruction: ir.Instruction) -> str:
    guard = f"@{instruction.guard} " if instruction.guard else ""
    return f"{guard}{instruction.opcode} {', '.join(map(print_operand, instruction.operands))}".rstrip() + ";"


def print_operand(operand: ir.Operand) -> str:
    match operand:
        case str() | int():
            return str(operand)
        case ir.Vector(items, "|"):
            return "|".join(map(print_operand, items))
        case ir.Vector(items, brackets):
            return brackets[0] + ", ".join(map(print_operand, items)) + brackets[1]
        case ir.Address(base, offset, extra):
            start = f"{base}+{offset}" if base and offset else base or str(offset)
            return f"[{', '.join([start, *map(print_operand, extra)])}]"
        case ir.FloatBits(bits, width):
            return f"0f{bits:08X}" if width == 32 else f"0d{bits:016X}"
        case ir.Displaced(symbol, offset):
            return f"{symbol}+{offset}"
        case ir.Generic(symbol, offset):
            return f"generic({symbol})" + f"+{offset}" * bool(offset)
        case ir.Masked(mask, value):
            return f"0x{mask:X}({print_operand(value)})"


def _comment(text: str) -> str:
    # A line break would end the comment, and ptxas takes only ASCII, even here.
    plain = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in text)
    return f"// {plain}".rstrip()


def _variable(variable: ir.Variable) -> str:
    words = [f".{variable.linkage}"] if variable.linkage else []
    words.append(f".{variable.space}")
    if variable.align is not None:
        words.append(f".align {variable.align}")
    typed = [f".{variable.type}", *variable.attributes]
    words += typed if ".ptr" in variable.attributes else [*typed[1:], typed[0]]
    count = "" if variable.count is None else f"<{variable.count}>"
    words.append(variable.name + count + "".join(f"[{'' if size is None else size}]" for size in variable.dimensions))
    if variable.initializer is not None:
        words += ["=", print_operand(variable.initializer)]
    return " ".join(words)


def _directive(directive: ir.Directive) -> str:
    return f".{directive.name} {', '.join(map(str, directive.arguments))}".rstrip()


def _function(function: ir.Function) -> Iterator[str]:
    linkage = f".{function.linkage} " if function.linkage else ""
    results = f"({', '.join(map(_variable, function.results))}) " if function.results else ""
    yield f"{linkage}.{function.kind} {results}{function.name}("
    if function.params:
        yield ",\n".join(INDENT + _variable(param) for param in function.params)
    yield ")"
    yield from map(_directive, function.directives)
    if function.body is None:
        yield ";"
    else:
        yield from _scope(function.body, "")


def _scope(body: tuple[ir.Statement, ...], outer: str) -> Iterator[str]:
    inner = outer + INDENT
    yield outer + "{"
    for statement in body:
        match statement:
            case ir.Instruction():
                yield inner + print_instruction(statement)
            case ir.Label(name):
                yield f"{outer}{name}:"
            case ir.Comment(text):
                yield "\n" + inner + _comment(text)
            case ir.Variable():
                yield f"{inner}{_variable(statement)};"
            case ir.Directive():
                yield f"{inner}{_directive(statement)};"
            case ir.Scope(nested):
                yield from _scope(nested, inner)
    yield outer + "}"

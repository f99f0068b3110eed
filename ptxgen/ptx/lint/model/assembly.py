"""What ptxas makes of a file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ptxgen.common.extras import install_hint
from ptxgen.ptx.architectures import parse_architecture
from ptxgen.ptx.tools import find_tool, ptxas_log, ptxas_version

_OLDEST = 75  # ptxas 13 reads PTX for older GPUs, but makes no code for them
_MESSAGE = re.compile(r"^ptxas (?:kernel\.ptx, line (\d+); )?(info|warning|error|fatal) *: (.*)", re.MULTILINE)
_SPILLS = re.compile(r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores")
_TOO_NEW = re.compile(r"Unsupported \.version|is not defined for option 'gpu-name'")


@dataclass(frozen=True)
class Message:
    level: str  # error, warning, or note for a C75xx remark
    text: str
    line: int | None = None
    function: str | None = None


@dataclass(frozen=True)
class Assembly:
    accepted: bool = False
    messages: tuple[Message, ...] = ()
    spills: tuple[tuple[str, int], ...] = ()  # kernels, and the bytes that they store
    obstacle: str | None = None  # why ptxas could not judge the file


def assemble(text: str, target: str) -> Assembly:
    if find_tool("ptxas") is None:
        return Assembly(obstacle=f"ptxas was not found; {install_hint('tools')}")
    architecture = parse_architecture(target)
    if architecture is None:
        return Assembly(obstacle="the file names no target to assemble for")
    arch = architecture.name if architecture.number >= _OLDEST else f"sm_{_OLDEST}"
    accepted, log = ptxas_log(text, arch)
    if "Unresolved extern" in log:  # one unit of a program that is linked later
        accepted, log = ptxas_log(text, arch, "--compile-only")
    messages = list(_messages(log))
    if refusal := next((each for each in messages if _TOO_NEW.search(each.text)), None):
        return Assembly(obstacle=f"ptxas {ptxas_version()} cannot assemble it: {refusal.text}")
    if not accepted and all(each.level != "error" for each in messages):
        messages.append(Message("error", f"it failed with no diagnosis: {log.strip()[-200:] or 'no output'}"))
    # A device function's count includes the registers that it saves for its caller, which is no shortage.
    kernels = set(re.findall(r"Compiling entry function '([^']+)'", log))
    spills = tuple((name, int(size)) for name, size in _SPILLS.findall(log) if int(size) and name in kernels)
    return Assembly(accepted, tuple(messages), spills)


def _messages(log: str) -> Iterator[Message]:
    for line, level, text in _MESSAGE.findall(log):
        level = "note" if re.match(r"\(C75\d\d\)", text) else "error" if level == "fatal" else level
        if level != "info" and "aborted due to errors" not in text:
            place, function = re.search(r"\bline (\d+)", text), re.search(r"(?:function|entry) '?([\w$]+)", text)
            number = int(line or (place[1] if place else 0))
            yield Message(level, text.strip(), number or None, function[1] if function else None)

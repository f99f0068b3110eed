"""Errors whose message is meant for the user. The command line prints them and exits with status 2."""

import re
from collections.abc import Iterable
from itertools import takewhile

_MOST_LISTED = 40
# Real names of other things: ReGLU is not GeGLU, and elsewhere `scale` is alpha and not FP8's `scales`.
_NOT_SLIPS = ("reglu", "scale")


class PtxgenError(Exception):
    """Unusable input or environment."""


class InputError(PtxgenError, ValueError):
    """A file or an argument that cannot be used."""


class ConfigError(InputError):
    """A kernel that cannot be generated. `key` is the spec key most to blame, such as `kernel.tile`."""

    def __init__(self, message: str, key: str = "kernel") -> None:
        super().__init__(message)
        self.key = key


class PtxError(InputError):
    """PTX that is malformed, or that the emulator does not know."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(f"PTX line {line}: {message}")
        self.cause, self.line = message, line


class PluginError(InputError):
    """A mistake in a user's op."""


class LaunchError(InputError):
    """Sizes, pointers or a grid that a kernel or a device does not accept."""


class BuildError(PtxgenError, TypeError):
    """A misuse of the kernel builder."""


class ToolError(PtxgenError):
    """ptxas or nvdisasm is missing, or refused its input."""


class MachineError(ToolError):
    """A tool could not do its work for want of memory or disk space, or was killed. Its input is not to blame."""


class DeviceError(PtxgenError):
    """A device is missing, or one of its calls failed."""


class OutOfMemory(DeviceError):
    """A buffer does not fit the device."""


class LoadError(DeviceError):
    """A GPU's driver did not take the PTX."""


class KernelFault(DeviceError):
    """A kernel crashed on a GPU. The CUDA context is lost with it. `status` is the driver's name for the fault."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(PtxgenError):
    """A peer of a benchmark is not installed, or cannot compute the problem."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The way out for a word that is not among `choices`: the one that it is a typing slip for, or else the list."""
    known = list(choices)
    if meant := mistyped(word, known):
        return f"did you mean '{meant}'?"
    rest = f" and {len(known) - _MOST_LISTED:,} more" if len(known) > _MOST_LISTED else ""
    return f"choose from {', '.join(known[:_MOST_LISTED])}{rest}"


def mistyped(word: str, choices: Iterable[str]) -> str | None:
    """The one choice that `word` is a slip for. Likeness is not enough: `swiglu` is like `silu`, and is other maths."""
    typed, meant = re.split(r"[-_ ]+", word.lower()), []
    for choice in () if word.lower() in _NOT_SLIPS else choices:
        parts = re.split(r"[-_ ]+", choice.lower())
        differing = [pair for pair in zip(typed, parts, strict=False) if pair[0] != pair[1]]
        if "".join(typed) == "".join(parts) or (
            len(typed) == len(parts) and len(differing) == 1 and _is_slip(*differing[0])
        ):
            meant.append(choice)
    return meant[0] if len(meant) == 1 else None


def _is_slip(typed: str, meant: str) -> bool:
    """One letter makes another name of a short word or one with a number: `selu`, `bf16`, `sm_90f`, `stride_a`."""
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(typed, meant, strict=False))))
    ours, theirs, before = typed[same:], meant[same:], typed[:same][-1:]
    if len(meant) < 3 or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False
    swapped = ours == theirs[1::-1] + theirs[2:]
    doubled = before + ours == theirs or before + theirs == ours
    plural = meant.isalpha() and {ours, theirs} == {"", "s"}
    one_letter = ours[1:] in (theirs, theirs[1:]) or ours == theirs[1:]
    return swapped or doubled or plural or (one_letter and len(meant) > 4 and meant.isalpha())

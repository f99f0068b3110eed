"""Errors whose message is meant for the user. The command line prints them and exits with status 2."""

from collections.abc import Iterable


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
    """The way out for a word that is not among `choices`: the nearest one, or else all of them."""
    from difflib import get_close_matches

    known = list(choices)
    near = get_close_matches(word, known, n=1, cutoff=0.7)
    return f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(known)}"

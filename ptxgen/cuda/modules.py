"""Loading PTX onto a GPU."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ptxgen.cuda.driver import Driver
from ptxgen.errors import DeviceError, KernelFault, LoadError, ToolError
from ptxgen.ptx import tools
from ptxgen.ptx.targets import DEFAULT_SHARED

_KEPT = 8
_LOG_SIZE = 16384


@dataclass(frozen=True)
class Assembled:
    """Machine code that was made ahead of need, perhaps by another process."""

    cubin: bytes
    compiler: str


def assemble_for(ptx: str, capability: tuple[int, int]) -> Assembled:
    target = re.search(r"^\s*\.target\s+(\w+)", ptx, re.MULTILINE)
    assembly = tools.assemble(ptx, architecture(capability, target[1] if target else ""))
    return Assembled(assembly.cubin, _ptxas())


def _ptxas() -> str:
    return f"ptxas {tools.ptxas_version()}"


def architecture(capability: tuple[int, int], target: str) -> str:
    """Machine code is for the GPU at hand, whatever older target the PTX names."""
    return f"sm_{capability[0]}{capability[1]}{target[-1] if target.endswith(('a', 'f')) else ''}"


@dataclass
class Module:
    handle: Any
    compiler: str  # what made its machine code
    functions: dict[str, Any] = field(default_factory=dict)
    shared_allowed: dict[str, int] = field(default_factory=dict)


class Modules:
    """The modules used last. Call it only when the stream is idle, since it may unload an old one."""

    def __init__(self, driver: Driver, capability: tuple[int, int]) -> None:
        self._driver, self._capability = driver, capability
        self._loaded: OrderedDict[str, Module] = OrderedDict()

    def load(self, ptx: str, assembled: Assembled | None = None) -> Module:
        if ptx not in self._loaded:
            self._loaded[ptx] = self._compile(ptx, assembled)
            if len(self._loaded) > _KEPT:
                self._driver.release("cuModuleUnload", self._loaded.popitem(last=False)[1].handle)
        self._loaded.move_to_end(ptx)
        return self._loaded[ptx]

    def kept(self, ptx: str, assembled: Assembled | None = None) -> Module:
        """A module that is never unloaded, for a caller whose graphs may refer to it at any time."""
        return self._compile(ptx, assembled)

    @contextmanager
    def pinned(self, ptx: str, assembled: Assembled | None = None) -> Iterator[Module]:
        """A module that stays loaded however many others are, as one that a graph refers to must."""
        module = self._compile(ptx, assembled)
        try:
            yield module
        finally:
            self._driver.release("cuModuleUnload", module.handle)

    def function(self, module: Module, entry: str, shared: int) -> Any:
        """The entry, opted in to `shared` bytes of dynamic shared memory."""
        driver, attributes = self._driver, self._driver.api.CUfunction_attribute
        if entry not in module.functions:
            function = module.functions[entry] = driver.call("cuModuleGetFunction", module.handle, entry.encode())
            static = driver.call("cuFuncGetAttribute", attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            module.shared_allowed[entry] = DEFAULT_SHARED - static
        if shared > module.shared_allowed[entry]:
            limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.call("cuFuncSetAttribute", module.functions[entry], limit, shared)
            module.shared_allowed[entry] = shared
        return module.functions[entry]

    def close(self) -> None:
        while self._loaded:
            self._driver.release("cuModuleUnload", self._loaded.popitem()[1].handle)

    def _compile(self, ptx: str, assembled: Assembled | None = None) -> Module:
        """ptxas's cubin is preferred: it is the code that was inspected. The JIT serves a GPU or driver it does not."""
        failures = []
        if assembled or tools.find_tool("ptxas"):
            try:
                if self._takes_cubins_of(assembled.compiler if assembled else _ptxas()):
                    assembled = assembled or assemble_for(ptx, self._capability)
                    return Module(self._load_image(assembled.cubin), assembled.compiler)
            except KernelFault:
                raise
            except (ToolError, DeviceError) as error:
                failures.append(str(error))
        try:
            return Module(self._load_image(ptx.encode() + b"\0"), "driver JIT")
        except KernelFault:
            raise
        except DeviceError as error:
            raise LoadError("\n".join([f"the driver could not compile the PTX: {error}", *failures])) from error

    def _takes_cubins_of(self, compiler: str) -> bool:
        """A cubin of a later major release is not even offered: nothing promises that the driver would refuse it."""
        return tools.major_release(compiler.removeprefix("ptxas ")) <= self._driver.cuda[0]

    def _load_image(self, image: bytes) -> Any:
        options, log = self._driver.api.CUjit_option, bytearray(_LOG_SIZE)
        names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return self._driver.call("cuModuleLoadDataEx", image, len(names), names, [log, len(log)])
        except DeviceError as error:
            text = log.partition(b"\0")[0].decode(errors="replace").strip()
            error.args = (f"{error}\n{text}".strip(),)
            raise

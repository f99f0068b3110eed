"""Loading PTX onto a GPU."""

import re
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from ptxgen.cuda.driver import Driver
from ptxgen.errors import DeviceError, KernelFault, LoadError, ToolError
from ptxgen.ptx import tools
from ptxgen.ptx.targets import DEFAULT_SHARED

_KEPT = 8
_LOG_SIZE = 16384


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

    def architecture(self, target: str) -> str:
        """Machine code is for the GPU at hand, whatever older target the PTX names."""
        return f"sm_{self._capability[0]}{self._capability[1]}{'a' if target.endswith('a') else ''}"

    def load(self, ptx: str) -> Module:
        if ptx not in self._loaded:
            self._loaded[ptx] = self._compile(ptx)
            if len(self._loaded) > _KEPT:
                self._driver.release("cuModuleUnload", self._loaded.popitem(last=False)[1].handle)
        self._loaded.move_to_end(ptx)
        return self._loaded[ptx]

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

    def _compile(self, ptx: str) -> Module:
        """ptxas's cubin is preferred: it is the code that was inspected. The JIT serves a GPU or driver it does not."""
        failures = []
        if tools.find_tool("ptxas"):
            target = re.search(r"^\s*\.target\s+(\w+)", ptx, re.MULTILINE)
            try:
                cubin = tools.assemble(ptx, self.architecture(target[1] if target else "")).cubin
                return Module(self._load_image(cubin), f"ptxas {tools.ptxas_version()}")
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

    def _load_image(self, image: bytes) -> Any:
        options, log = self._driver.api.CUjit_option, bytearray(_LOG_SIZE)
        names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return self._driver.call("cuModuleLoadDataEx", image, len(names), names, [log, len(log)])
        except DeviceError as error:
            text = log.partition(b"\0")[0].decode(errors="replace").strip()
            raise type(error)(f"{error}\n{text}".strip()) from None

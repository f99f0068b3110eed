"""Arrays in the stand-in's memory, as each protocol and each library shows them."""

import ctypes
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import ptxgen
from ptxgen.api.libraries import library_of
from ptxgen.cuda.borrowed_context import _driver, borrowed_context
from ptxgen.cuda.driver import Driver
from ptxgen.plan.device import POISON


class Program:
    """The program around the calls: it owns the memory, and one non-blocking stream that is its current one."""

    def __init__(self, ordinal=0):
        ptxgen.clear_cache()
        for cached in (borrowed_context, _driver, library_of):
            cached.cache_clear()
        self.call, self.ordinal = Driver().call, ordinal
        self.context = self.call("cuDevicePrimaryCtxRetain", ordinal)
        self.call("cuCtxSetCurrent", self.context)
        self.stream, self.allocated_on = self.new_stream(), []

    def new_stream(self):
        return int(self.call("cuStreamCreate", 1))

    def wait(self, stream=None):
        self.call("cuStreamSynchronize", stream or self.stream)

    def put(self, array, kind=None):
        """All the memory of the array that it is a view of, and the same view."""
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        memory = Mirror(self, whole)
        return (kind or WithInterface)(memory, array)

    def empty(self, kind, shape, dtype):
        """As a pool does, which knows the stream and which no capture minds."""
        self.allocated_on.append(self.stream)
        with borrowed_context(self.ordinal).beside_captures():
            array = np.empty(shape, dtype)
            return kind(Mirror(self, array, upload=False), array)

    @contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        yield
        self.stream = before


class Mirror:
    def __init__(self, program, whole, upload=True):
        self.program, self.whole = program, whole
        self.address = int(program.call("cuMemAlloc", max(1, whole.nbytes)))
        if upload:
            self.upload()

    def upload(self):
        self.program.call("cuMemcpyHtoD", self.address, self.whole.ctypes.data, self.whole.nbytes)

    def download(self):
        self.program.call("cuMemcpyDtoH", self.whole.ctypes.data, self.address, self.whole.nbytes)


class OnGpu:
    def __init__(self, memory, view):
        self.memory, self.view, self.program = memory, view, memory.program
        self.address = memory.address + view.ctypes.data - memory.whole.ctypes.data if view.size else 0

    def get(self):
        """Without waiting for any stream."""
        self.memory.download()
        return self.view

    def is_unwritten(self):
        return (self.get().view("u1") == POISON).all()


class WithInterface(OnGpu):
    @property
    def __cuda_array_interface__(self):
        data = {"data": (self.address, not self.view.flags.writeable), "stream": self.program.stream}
        return {key: self.view.__array_interface__[key] for key in ("shape", "strides", "typestr", "version")} | data


class WithDlpack(OnGpu):
    """NumPy's capsule, with the address, the device and the type's code written over."""

    asked_for = None

    def __dlpack_device__(self):
        return 2, self.program.ordinal

    def __dlpack__(self, *, stream=None, **options):
        self.asked_for = stream
        capsule = self.view.view(f"u{self.view.itemsize}").__dlpack__(**options)
        tensor = dl_tensor(capsule)
        tensor[0] = self.address - 48  # with a byte_offset
        tensor[1], tensor[5] = 2 | self.program.ordinal << 32, 48
        code = {"float16": 2, "float32": 2, "bfloat16": 4, "float8_e4m3fn": 10, "int64": 0}[self.view.dtype.name]
        tensor[2] = tensor[2] & ~(0xFF << 32) | code << 32
        return capsule


class WithOldDlpack(WithDlpack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class WithNoStream(WithDlpack):
    """As PyTorch's and JAX's arrays are: only DLPack can order them."""

    @property
    def __cuda_array_interface__(self):
        return self.view.__array_interface__ | {"data": (self.address, False), "version": 2}


def dl_tensor(capsule):
    """Its six words: data; device; rank and dtype; shape; strides; byte_offset."""
    name = b"dltensor_versioned" if "versioned" in repr(capsule) else b"dltensor"
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (ctypes.c_uint64 * 6).from_address(get(capsule, name) + (32 if name != b"dltensor" else 0))


def pretend_cupy(program, monkeypatch):
    class ndarray(OnGpu):
        def __init__(self, memory, view):
            super().__init__(memory, view)
            self.shape, self.strides, self.dtype = view.shape, view.strides, view.dtype
            self.data = SimpleNamespace(ptr=self.address, device_id=program.ordinal)

    cuda = SimpleNamespace(
        Device=lambda ordinal: borrowed_context(ordinal).current(),
        get_current_stream=lambda ordinal: SimpleNamespace(
            ptr=program.stream, is_capturing=lambda: bool(program.call("cuStreamIsCapturing", program.stream))
        ),
        Stream=SimpleNamespace(from_external=lambda stream: program.on_stream(stream.__cuda_stream__()[1])),
    )
    module = SimpleNamespace(
        ndarray=ndarray, cuda=cuda, empty=lambda shape, dtype: program.empty(ndarray, shape, dtype)
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    return ndarray


def pretend_torch(program, monkeypatch):
    class Device(str):
        type, index = "cuda", program.ordinal

    class Tensor(OnGpu):
        is_meta = requires_grad = False
        writes = 0
        device = Device("cuda")
        shape = property(lambda self: self.view.shape)
        dtype = property(lambda self: self.view.dtype)

        def is_neg(self):
            return False

        def storage_offset(self):
            return (self.view.ctypes.data - self.memory.whole.ctypes.data) // self.view.itemsize

        def untyped_storage(self):
            return SimpleNamespace(nbytes=lambda: self.memory.whole.nbytes)

        def data_ptr(self):
            return self.address

        def stride(self):
            return tuple(stride // self.view.itemsize for stride in self.view.strides)

    def external_stream(stream, ordinal):
        assert stream % 2 == 0, "invalid StreamId"
        return stream

    def count_a_write(tensor):
        tensor.writes += 1

    modes = "_is_tracing", "_len_torch_dispatch_stack", "_are_functorch_transforms_active", "_is_any_autocast_enabled"
    module = SimpleNamespace(
        Tensor=Tensor,
        autograd=SimpleNamespace(
            graph=SimpleNamespace(increment_version=count_a_write), forward_ad=SimpleNamespace(_current_level=-1)
        ),
        empty_strided=lambda shape, strides, dtype, device: program.empty(Tensor, shape, dtype),
        device=Device,
        compiler=SimpleNamespace(is_compiling=lambda: False),
        overrides=SimpleNamespace(has_torch_function=lambda arrays: False),
        cuda=SimpleNamespace(
            ExternalStream=external_stream, default_stream=lambda ordinal: 0, stream=program.on_stream
        ),
        _C=SimpleNamespace(
            _cuda_getCurrentRawStream=lambda ordinal: program.stream, **dict.fromkeys(modes, lambda: False)
        ),
        **{name: np.dtype(name) for name in ("uint8", "float16", "float32")},
    )
    monkeypatch.setitem(sys.modules, "torch", module)
    return Tensor

"""cuBLAS and cuBLASLt on the stand-in driver: column-major products computed for real, as their headers describe them.

A call's time is `CUBLAS_MS`, or `LT_MS` of the algorithm. The fastest of those is wrong, as a peer may be.
"""

import ctypes
import math
import struct
import traceback
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np

from ptxgen.dtypes import bf16, e4m3, e5m2, f16, f32
from ptxgen.plan.arrays import array_dtype
from tests.cuda.standin.abi import C_TYPES, Refusal, entry, require

CUBLAS_MS, LT_MS, WRONG_ALGORITHM = 0.12, (0.09, 0.03, 0.072), 1
INVALID_VALUE, INTERNAL_ERROR, NOT_SUPPORTED = 7, 14, 15

_TYPES = {0: f32, 2: f16, 14: bf16, 28: e4m3, 29: e5m2}
# Each attribute's name and type, by kind of descriptor and number.
_ATTRIBUTES = {
    "layout": {5: ("batch", "i"), 6: ("stride", "q")},
    "product": {3: ("trans_a", "i"), 4: ("trans_b", "i"), 7: ("epilogue", "I"), 8: ("bias", "Q")}
    | {17: ("a_scale", "Q"), 18: ("b_scale", "Q"), 25: ("fast", "b"), 26: ("bias_type", "i")}
    | {31: ("a_scale_mode", "i"), 32: ("b_scale_mode", "i")},
    "preference": {1: ("workspace", "Q"), 3: ("reductions", "I")} | {5 + i: (f"align_{i}", "I") for i in range(4)},
}
_HEURISTIC_SIZE = 96


@dataclass
class Layout:
    type: int
    rows: int
    columns: int
    ld: int
    batch: int = 1
    stride: int = 0
    kind: str = field(default="layout", init=False)


class Blas:
    def __init__(self, driver):
        self.driver, self.objects, self._count = driver, {}, 0

    def functions(self):
        def bridge(method):
            def call(*arguments):
                try:
                    method(*arguments)
                except Refusal as refusal:
                    return NOT_SUPPORTED if refusal.status == NOT_SUPPORTED else INVALID_VALUE
                except Exception:
                    self.driver.crashes.append(traceback.format_exc())
                    return INTERNAL_ERROR
                return 0

            return ctypes.CFUNCTYPE(ctypes.c_int, *(C_TYPES[letter] for letter in method.signature))(call)

        return SimpleNamespace(**{name: bridge(getattr(self, name)) for name in dir(self) if name.startswith("cublas")})

    def _new(self, result, thing):
        self._count += 1
        result[0] = handle = (1 << 40) + self._count  # a handle cut to 32 bits would not be found
        self.objects[handle] = thing

    def _get(self, handle, kind):
        require(handle in self.objects and self.objects[handle].kind == kind)
        return self.objects[handle]

    def _set(self, kind, handle, key, value, size):
        name, letter = _ATTRIBUTES[kind][key]
        require(size == struct.calcsize(letter))
        setattr(self._get(handle, kind), name, *struct.unpack(letter, ctypes.string_at(value, size)))

    def _destroy(self, kind, handle):
        self._get(handle, kind)
        del self.objects[handle]

    # The product

    def _matrix(self, address, layout):
        """[batch, rows, columns] as a view of a copy of its bytes, and that copy."""
        dtype = array_dtype(_TYPES[layout.type])
        steps = (layout.stride, 1, layout.ld)
        shape = (layout.batch, layout.rows, layout.columns)
        size = (1 + sum((count - 1) * step for count, step in zip(shape, steps, strict=True))) * dtype.itemsize
        data = self.driver.emulator.download(address, size).copy()
        return np.ndarray(shape, dtype, data, 0, [step * dtype.itemsize for step in steps]), data

    def _vector(self, address, type, length):
        return self._matrix(address, Layout(type, length, 1, length))[0].astype(float).reshape(-1)

    def _multiply(self, ms, product, alpha, a, b, beta, c, timed_only=False):
        self.driver.clock += ms
        if timed_only:
            return
        left, right = (self._matrix(*each)[0].astype(float) for each in (a, b))
        result = alpha * (left.mT if product.trans_a else left) @ (right.mT if product.trans_b else right)
        old, data = self._matrix(*c)
        if product.a_scale:
            result *= self._vector(product.a_scale, 0, c[1].rows if product.a_scale_mode == 3 else 1)[:, None]
        if product.b_scale:
            result *= self._vector(product.b_scale, 0, c[1].columns if product.b_scale_mode == 3 else 1)
        if beta:
            result += beta * old.astype(float)
        if product.epilogue & 4:
            bias_type = c[1].type if product.bias_type == -1 else product.bias_type
            result += self._vector(product.bias, bias_type, c[1].rows)[:, None]
        if product.epilogue & 2:
            result = np.maximum(result, 0)
        if product.epilogue & 32:
            result = result / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (result + 0.044715 * result**3)))
        old[...] = result.astype(np.float32)
        self.driver.emulator.upload(c[0], data)

    def _queue(self, stream, ms, product, alpha, a, b, beta, c):
        (_, left), (_, right), (_, out) = a, b, c
        require(all(each.ld >= max(1, each.rows) and each.batch == out.batch for each in (left, right, out)))
        rows, depth = (left.rows, left.columns)[:: -1 if product.trans_a else 1]
        require((rows, depth, out.columns) == (out.rows, *(right.rows, right.columns)[:: -1 if product.trans_b else 1]))
        # A launch takes its arguments as they are now.
        now = SimpleNamespace(**vars(product))
        self.driver.enqueue(stream, partial(self._multiply, ms, now, alpha[0], a, b, beta[0], c))

    @staticmethod
    def _product(**given):
        usual = dict.fromkeys((name for name, _ in _ATTRIBUTES["product"].values()), 0)
        return SimpleNamespace(**usual | {"kind": "product", "epilogue": 1, "bias_type": -1} | given)

    # cuBLAS

    @entry("Q")
    def cublasCreate_v2(self, handle):
        self._new(handle, SimpleNamespace(kind="cublas", stream=0, workspace=0, mode=0))

    @entry("qI")
    def cublasGetVersion_v2(self, handle, version):
        self._get(handle, "cublas")
        version[0] = 130102

    @entry("qi")
    def cublasSetMathMode(self, handle, mode):
        self._get(handle, "cublas").mode = mode

    @entry("qq")
    def cublasSetStream_v2(self, handle, stream):
        state = self._get(handle, "cublas")
        state.stream, state.workspace = stream, 0

    @entry("qqq")
    def cublasSetWorkspace_v2(self, handle, address, size):
        require(address % 256 == 0)
        self.driver.emulator.memory.find(address, size)
        self._get(handle, "cublas").workspace = size

    @entry("qiiiiiFqiiqiiFqiiii")
    def cublasGemmEx(self, handle, trans_a, trans_b, m, n, k, alpha, *rest):
        a, b, (beta, *c), how = rest[:3], rest[3:6], rest[6:10], rest[10:]
        self.cublasGemmStridedBatchedEx(handle, trans_a, trans_b, m, n, k, alpha, *a, 0, *b, 0, beta, *c, 0, 1, *how)

    @entry("qiiiiiFqiiqqiiqFqiiqiii")
    def cublasGemmStridedBatchedEx(self, handle, trans_a, trans_b, m, n, k, alpha, *rest):
        a, b, (beta, *c), (batch, compute, algorithm) = rest[:4], rest[4:8], rest[8:13], rest[13:]
        state = self._get(handle, "cublas")
        require(compute == (77 if a[1] == 0 else 68) and algorithm == -1)
        require(state.workspace == 32 << 20 and state.mode in (0, 16))

        def operand(given, rows, columns, transposed=False):
            address, type, ld, stride = given
            return address, Layout(type, *(rows, columns)[:: -1 if transposed else 1], ld, batch, stride)

        product = self._product(trans_a=trans_a, trans_b=trans_b)
        operands = operand(a, m, k, trans_a), operand(b, k, n, trans_b)
        self._queue(state.stream, CUBLAS_MS, product, alpha, *operands, beta, operand(c, m, n))

    # cuBLASLt

    @entry("Q")
    def cublasLtCreate(self, handle):
        self._new(handle, SimpleNamespace(kind="lt"))

    @entry("iI")
    def cublasLtGetProperty(self, part, value):
        value[0] = (13, 1, 2)[part]

    @entry("Qiqqq")
    def cublasLtMatrixLayoutCreate(self, handle, type, rows, columns, ld):
        self._new(handle, Layout(type, rows, columns, ld))

    @entry("Qii")
    def cublasLtMatmulDescCreate(self, handle, compute, scale_type):
        require(compute in (68, 77) and scale_type == 0)
        self._new(handle, self._product())

    @entry("Q")
    def cublasLtMatmulPreferenceCreate(self, handle):
        self._new(handle, SimpleNamespace(kind="preference", workspace=0))

    @entry("qqqqqqqiqI")
    def cublasLtMatmulAlgoGetHeuristic(self, handle, product, a, b, c, d, preference, wanted, results, count):
        self._get(handle, "lt")
        require(self._get(preference, "preference").workspace == 32 << 20)
        product, is_fp8 = self._get(product, "product"), self._get(a, "layout").type in (28, 29)
        require(not is_fp8 or (product.trans_a, product.trans_b, product.fast) == (1, 0, 0), NOT_SUPPORTED)
        count[0] = min(wanted, len(LT_MS))
        for index in range(count[0]):
            ctypes.memmove(
                results + _HEURISTIC_SIZE * index, struct.pack("Q56xQif16x", index, 0, 0, 1), _HEURISTIC_SIZE
            )

    @entry("qqFqqqqFqqqqQqqq")
    def cublasLtMatmul(self, handle, product, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, *rest):
        algorithm, workspace, size, stream = rest
        self._get(handle, "lt")
        self.driver.emulator.memory.find(workspace, size)
        require((c, c_layout) == (d, d_layout))
        a, b, c = ((at, self._get(layout, "layout")) for at, layout in ((a, a_layout), (b, b_layout), (c, c_layout)))
        alpha = [alpha[0] * (1.1 if algorithm[0] == WRONG_ALGORITHM else 1)]
        self._queue(stream, LT_MS[algorithm[0]], self._get(product, "product"), alpha, a, b, beta, c)


for _name, _kind in {"MatrixLayout": "layout", "MatmulDesc": "product", "MatmulPreference": "preference"}.items():
    setattr(Blas, f"cublasLt{_name}SetAttribute", entry("qiqq")(lambda self, *a, k=_kind: self._set(k, *a)))
    setattr(Blas, f"cublasLt{_name}Destroy", entry("q")(lambda self, handle, k=_kind: self._destroy(k, handle)))

"""The host's time for a Python call: `python -m cpu_benchmarks.host_cost`. It needs PyTorch.

With a GPU the calls are real. With none, the driver is one that does nothing and CPU tensors pass for the GPU's, which
leaves ptxgen's and PyTorch's share without the driver's.
"""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import torch

import ptxgen
from ptxgen.api.libraries.pytorch import PyTorch
from ptxgen.cuda.borrowed_context import borrowed_context

BAR = "20 µs"
ROUNDS, CALLS = 200, 100  # few enough in a round for the GPU's queue never to fill


def pretend_gpu(folder: Path) -> None:
    source, library = Path(__file__).with_name("null_driver.c"), folder / "libcuda.so.1"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True)
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    PyTorch._ordinal = lambda self, device: 0
    PyTorch._device = lambda self, ordinal: torch.device("cpu")
    PyTorch.current_stream = lambda self, device: lambda: 0
    borrowed_context(0).device.make_current()


def microseconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for _ in range(CALLS):
            call()
        rounds.append((time.perf_counter() - started) / CALLS * 1e6)
        wait()
    return statistics.median(rounds)


def once(call: Callable[[], object]) -> str:
    started = time.perf_counter()
    call()
    return f"{(time.perf_counter() - started) * 1e3:.0f} ms"


def rows(device: str, wait: Callable[[], object]) -> Iterator[tuple[str, str, str]]:
    def zeros(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    def shared(tensor: torch.Tensor) -> SimpleNamespace:
        layout = {"shape": tuple(tensor.shape), "typestr": "<f2", "strides": None, "stream": 1, "version": 3}
        return SimpleNamespace(__cuda_array_interface__=layout | {"data": (tensor.data_ptr(), False)}, owner=tensor)

    # Other addresses on every call, so that each tensor map has to be changed.
    a, b = cycle([zeros(128, 512), zeros(128, 512)]), cycle([zeros(256, 512).T, zeros(256, 512).T])
    out, bias, experts, ids = zeros(128, 256), zeros(256), zeros(4, 256, 512), zeros(128, dtype=torch.int32)
    w, x = zeros(256, 288, dtype=torch.uint8), zeros(512, dtype=torch.float16)
    foreign = [shared(each) for each in (zeros(128, 512), zeros(512, 256), out)]
    split = {"family": "mma", "splits": 2}

    ptxgen.matmul(zeros(8, 8), zeros(8, 8))  # the imports and the context
    yield "first call of a signature, nothing cached", "", once(lambda: ptxgen.matmul(next(a), next(b)))
    ptxgen.clear_cache()
    yield "first call of a signature, from the disk", "", once(lambda: ptxgen.matmul(next(a), next(b)))
    for name, call in {
        "`matmul`": lambda: ptxgen.matmul(next(a), next(b)),
        "`matmul` into `out`": lambda: ptxgen.matmul(next(a), next(b), out=out),
        "`matmul` with bias, GELU and alpha": lambda: ptxgen.matmul(
            next(a), next(b), bias=bias, activation="gelu", alpha=0.5
        ),
        "`matmul` with `kernel`: split-K, so a workspace and two launches": lambda: ptxgen.matmul(
            next(a), next(b), kernel=split
        ),
        "`grouped_matmul`": lambda: ptxgen.grouped_matmul(next(a), experts, ids),
        "`q4k_matvec`": lambda: ptxgen.q4k_matvec(w, x),
        "`matmul` into `out`, by the CUDA array interface": lambda: ptxgen.matmul(*foreign[:2], out=foreign[2]),
    }.items():
        yield f"cached call: {name}", BAR, f"{microseconds(call, wait):.1f} µs"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PTXGEN_CACHE_DIR"] = folder
        print("# The host's cost of a Python call\n")
        if real := torch.cuda.is_available():
            print(f"Measured on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
        else:
            print(f"With a driver that does nothing, on CPU tensors of PyTorch {torch.__version__}.")
            pretend_gpu(Path(folder))
        print("\n| measure | goal | result |\n|---|---|---|")
        for row in rows(*(("cuda", torch.cuda.synchronize) if real else ("cpu", lambda: None))):
            print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()

"""The rates and latencies that the cost models assume, each with the microbenchmark that measures it."""

from collections.abc import Callable
from functools import partial

from gpucheck.probes import arithmetic, memory, shared_memory, timed_loop
from gpucheck.probes.probe import Probe
from gpucheck.probes.timed_loop import Microbenchmark
from ptxgen.bench.machine import Machine
from ptxgen.dtypes import bf16, e4m3, tf32

# Those that weigh most in an estimate come first.
_BUILDS: dict[str, Callable[[Machine, float], Microbenchmark]] = {
    "wgmma bf16 n256": partial(arithmetic.wgmma, bf16, 256, "tensor"),
    "DRAM loads, all SMs": partial(memory.load_rate, "DRAM", True),
    "L2 TMA, all SMs": partial(memory.tma_rate, "L2", True, 128),
    "DRAM load latency": partial(memory.load_latency, "DRAM"),
    "mma.sync bf16": arithmetic.mma_sync,
    "L2 TMA, one SM": partial(memory.tma_rate, "L2", False, 128),
    "DRAM TMA latency, 16 KB on all SMs": partial(memory.tma_latency, "DRAM", True, 128),
    "shared loads": shared_memory.load_rate,
    "FMA": arithmetic.fma,
    "cluster barrier, 2 blocks": partial(shared_memory.barrier, 2),
    "wgmma e4m3 n256": partial(arithmetic.wgmma, e4m3, 256, "tensor"),
    "wgmma bf16 n128": partial(arithmetic.wgmma, bf16, 128, "tensor"),
    "wgmma tf32 n128": partial(arithmetic.wgmma, tf32, 128, "tensor"),
    "wgmma operand reads, n32": partial(arithmetic.wgmma, bf16, 32, "shared"),
    "wgmma latency, n8": partial(arithmetic.wgmma, bf16, 8, "latency"),
    "DRAM TMA, all SMs": partial(memory.tma_rate, "DRAM", True, 128),
    "DRAM TMA, 4 KB boxes on all SMs": partial(memory.tma_rate, "DRAM", True, 32),
    "DRAM TMA, one SM": partial(memory.tma_rate, "DRAM", False, 128),
    "DRAM TMA latency, 1 KB on one SM": partial(memory.tma_latency, "DRAM", False, 8),
    "L2 TMA latency, 16 KB on all SMs": partial(memory.tma_latency, "L2", True, 128),
    "L2 TMA step, 1 KB on one SM": partial(memory.tma_step, 8),
    "DRAM loads, one SM": partial(memory.load_rate, "DRAM", False),
    "L2 loads, all SMs": partial(memory.load_rate, "L2", True),
    "L2 loads, one SM": partial(memory.load_rate, "L2", False),
    "L2 load latency": partial(memory.load_latency, "L2"),
    "L2 stores, one SM": memory.store_rate,
    "shared load latency": shared_memory.load_latency,
    "block barrier": partial(shared_memory.barrier, 1),
    "cluster barrier, 8 blocks": partial(shared_memory.barrier, 8),
    "cluster exchange": shared_memory.exchange,
}
PROBES = {f"rate {name}": Probe(build, timed_loop.run) for name, build in _BUILDS.items()}

"""The grouped suite and its goal, which is for an H100."""

from ptxgen.bench.ours import PTXGEN
from ptxgen.bench.suite import Goal, Suite
from ptxgen.dtypes import bf16
from ptxgen.ops.grouped_gemm.bench.peers import DENSE, PYTORCH
from ptxgen.ops.grouped_gemm.bench.workload import GroupedWorkload
from ptxgen.ops.grouped_gemm.op import GroupedGemm, GroupedShape

WORKLOAD, PEERS = GroupedWorkload, (PTXGEN, PYTORCH, DENSE)
_SIZES = [(8192, 14336, 4096, 8), (64, 4096, 14336, 8), (32768, 1536, 2048, 128), (1024, 7168, 2048, 32)]
SHAPES = [GroupedShape(m, n, k, experts, routing) for m, n, k, experts in _SIZES for routing in ("even", "skewed")]

_WORKLOADS = [GroupedWorkload(GroupedGemm(bf16, bf16, bf16), shape) for shape in SHAPES]
SUITES = {"grouped": Suite("grouped", _WORKLOADS, PEERS, Goal(PYTORCH.name, mean=1.2))}

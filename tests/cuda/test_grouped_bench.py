"""The grouped suite's reference and peers, on the stand-in driver."""

import re

import pytest

from ptxgen.bench.kernel import Kernel
from ptxgen.bench.ours import PTXGEN
from ptxgen.dtypes import bf16
from ptxgen.errors import Unavailable
from ptxgen.ops.grouped_gemm.bench.peers import DENSE, PYTORCH, routed_product
from ptxgen.ops.grouped_gemm.bench.workload import GroupedWorkload
from ptxgen.ops.grouped_gemm.op import GroupedGemm, GroupedShape
from ptxgen.plan.operands import Outcome
from ptxgen.verify import Problem
from tests.cuda.standin.worker import with_stand_in
from tests.cuda.test_bench import first_variant, staged

pytestmark = pytest.mark.usefixtures("ptxas")


@pytest.mark.parametrize("shape", [GroupedShape(70, 72, 16, 1), GroupedShape(23, 9, 8, 5, "sparse", ldc=16)], ids=str)
@with_stand_in
def test_ours_is_judged_by_its_routing_and_the_dense_yardstick_is_not(driver, monkeypatch, shape):
    bench_worker, workload = staged(driver, monkeypatch, GroupedGemm(), shape, GroupedWorkload)
    ours = first_variant(PTXGEN, workload, bench_worker)
    assert bench_worker.admit(0, ours)[0].problems == []
    assert bench_worker.admit(1, first_variant(DENSE, workload, bench_worker))[0].ok
    unrouted = re.sub(r"ld\.param\.u32 (%r\d+), \[experts\]", r"mov.u32 \1, 0", ours.ptx)
    assert "is 0 and should be" in bench_worker.admit(2, Kernel.of(ours.plan, unrouted, (9, 0)))[0].problems[0]


def test_what_pytorch_cannot_compute_is_named(monkeypatch):
    monkeypatch.setattr("ptxgen.ops.grouped_gemm.bench.peers.find_spec", lambda name: True)
    op = GroupedGemm(bf16, bf16, bf16)
    assert PYTORCH.variants(GroupedWorkload(op, GroupedShape()), None, 1)
    for workload, reason in (
        ((GroupedGemm(), GroupedShape()), "bf16"),
        ((op, GroupedShape(routing="sparse")), "padding"),
    ):
        with pytest.raises(Unavailable, match=reason):
            PYTORCH.variants(GroupedWorkload(*workload), None, 1)


def test_pytorchs_steps_compute_the_same_op():
    torch = pytest.importorskip("torch", reason="PyTorch is too large to be among the test tools")
    problem = Problem(GroupedGemm(bf16, bf16, bf16), GroupedShape(37, 24, 32, 5, "skewed"))
    a, b = (torch.from_numpy(problem.inputs[name].astype("f4")).bfloat16() for name in "ab")
    tensors = {"a": a, "b": b.mT.contiguous().mT, "c": torch.full((1, 37, 24), torch.nan, dtype=torch.bfloat16)}
    tensors["ids"] = torch.from_numpy(problem.inputs["ids"].view("i4"))
    routed_product(torch, tensors, torch.arange(5, dtype=torch.int32))
    assert problem.judge(Outcome({"c": tensors["c"].float().numpy()}, [])).ok

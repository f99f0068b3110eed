"""What stands in for speed with no GPU: the instruction mix, spills and bank conflicts."""

import pytest

from benchmarks.suite import DENSE
from ptxgen.dtypes import bf16, f16, f32, tf32
from ptxgen.emulator import Emulator, Traffic
from ptxgen.ops import Alignment, Epilogue, Gemm, GemmShape
from ptxgen.ops.gemm import LAYOUTS
from ptxgen.ptx import sass, tools
from ptxgen.ptx.targets import TARGETS
from ptxgen.spec import load_spec
from tests.kernels.configs import EACH_VALUE
from tests.support import CONFIGS, assert_right, kernel_for


def assert_assembles_cleanly(candidate):
    assembly = tools.assemble(candidate.plan().ptx(), candidate.target.name)
    assert assembly.notes == ()
    assert assembly.entries
    for resources in assembly.entries.values():
        assert (resources.spill_bytes, resources.stack_bytes) == (0, 0), candidate
    return assembly


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("tile", "warps", "stages"),
    [((128, 128, 32), (2, 2), 4), ((128, 128, 32), (4, 2), 3), ((128, 256, 64), (2, 4), 3)],
    ids=str,
)
def test_the_main_loop_has_at_most_two_instructions_to_an_hmma(nvdisasm, tile, warps, stages, layout, target):
    op = Gemm(bf16, bf16, bf16, layout)
    candidate = kernel_for(op, [], target, tile=tile, warps=warps, stages=stages, prefetch=True, splits=1)
    loop = sass.main_loop(tools.disassemble(assert_assembles_cleanly(candidate).cubin), "gemm_mma")
    assert loop.mix["HMMA"] % candidate.config.mmas_per_step(bf16) == 0
    assert loop.mix["LDGSTS"], "the loop that was counted must include the copies"
    assert loop.instructions_per("HMMA") <= 2.0


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("shape", "layout"), DENSE, ids=str)
def test_no_default_for_the_benchmark_shapes_spills(ptxas, shape, layout, target):
    assert_assembles_cleanly(kernel_for(Gemm(bf16, bf16, bf16, layout), [shape], target, family="mma"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_no_example_spills(ptxas, path):
    assert_assembles_cleanly(load_spec(path).choose())


@pytest.mark.parametrize("target", [name for name, target in TARGETS.items() if target.has("mma.k16")])
def test_every_target_assembles(ptxas, target):
    op = Gemm(epilogue=Epilogue(bf16, "relu", 1.0, 1.0), alignment=Alignment(2, 16, 8))
    assert len(assert_assembles_cleanly(kernel_for(op, [], target, splits=2, repack=True)).entries) == 3


@pytest.mark.parametrize("layout", ["nt", "tn"])  # between them, both operands in both orders
@pytest.mark.parametrize(("dtype", "out", "beta"), [(f16, f16, None), (bf16, bf16, 1.0), (tf32, f32, None)], ids=str)
@pytest.mark.parametrize(("tile", "warps", "stages"), EACH_VALUE, ids=str)
def test_aligned_operands_meet_no_bank_conflict(tile, warps, stages, dtype, out, beta, layout):
    op = Gemm(dtype, dtype, out, layout, Epilogue(beta=beta))
    candidate = kernel_for(op, [], "sm_90", tile=tile, warps=warps, stages=stages, splits=1)
    traffic = Traffic()
    assert_right(Emulator(traffic=traffic), candidate, GemmShape(*tile[:2], 2 * stages * tile[2]))
    assert traffic.shared_requests
    assert not traffic.bank_conflicts


def test_aligned_operands_move_in_whole_sectors():
    traffic, shape = Traffic(), GemmShape(128, 128, 256)
    candidate = kernel_for(Gemm(), [shape], tile=(128, 128, 32), splits=1)
    assert_right(Emulator(traffic=traffic), candidate, shape)
    assert 32 * traffic.sectors.total() == candidate.op.bytes_moved(shape)
    assert traffic.sectors.total() == 16 * traffic.global_requests.total()  # 16 bytes to each lane

"""Instructions that span a warp, against the PTX ISA's tables worked element by element."""

import numpy as np
import pytest

from tests.emulator.harness import kinds, run, values

LANES = range(32)


@pytest.mark.parametrize(
    ("operands", "source"),
    [
        ("idx.b32 %r0, t, 37, 31", lambda lane: 5),
        ("idx.b32 %r0, t, 3, 0x181F", lambda lane: lane // 8 * 8 + 3),
        ("up.b32 %r0, t, 3, 0", lambda lane: lane - 3 if lane >= 3 else lane),
        ("up.b32 %r0, t, 3, 0x1000", lambda lane: lane - 3 if lane % 16 >= 3 else lane),
        ("down.b32 %r0, t, 3, 31", lambda lane: lane + 3 if lane < 29 else lane),
        ("bfly.b32 %r0, t, 9, 31", lambda lane: lane ^ 9),
    ],
)
def test_shuffles(device, operands, source):
    actual = values(f"shfl.sync.{operands}, -1; st.global.u32 [mine], %r0;", threads=64, device=device, target="sm_80")
    assert actual == [warp + source(lane) for warp in (0, 32) for lane in LANES]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(device, count, transposed):
    registers = ", ".join(f"%r{index}" for index in range(count))
    body = f"""
        mad.wide.u32 %d0, t, 16, in; ld.global.v4.u32 {{%r4, %r5, %r6, %r7}}, [%d0];
        mad.lo.u32 %r8, t, 12, slot; st.shared.v4.u32 [%r8], {{%r4, %r5, %r6, %r7}}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16 {{{registers}}}, [%r8];
    """ + "".join(f"st.global.u32 [mine+{128 * index}], %r{index};" for index in range(count))
    matrices = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    words, findings = run(body, inputs=matrices, words=32 * count, device=device, target="sm_80")
    seen = matrices.transpose(0, 2, 1) if transposed else matrices
    expected = [seen[j, lane // 4, lane % 4 * 2 + e] for j in range(count) for lane in LANES for e in (0, 1)]
    assert (words.view(np.uint16).tolist(), findings) == (expected, [])


@pytest.mark.parametrize(
    ("k", "kind", "dtype"),
    [
        (16, "f16", "float16"),
        (16, "bf16", "bfloat16"),
        (8, "f16", "float16"),
        (8, "tf32", "float32"),
        (4, "tf32", "float32"),
    ],
)
def test_mma(device, k, kind, dtype):
    generator, p = np.random.default_rng(0), 4 // np.dtype(dtype).itemsize
    a, b, c = (generator.integers(-8, 8, shape) for shape in ((16, k), (k, 8), (16, 8)))
    count, lanes = k // (4 * p), [divmod(lane, 4) for lane in LANES]
    a_words = [
        a[g + 8 * (i % 2), 4 * p * (i // 2) + p * q + e] for i in range(2 * count) for g, q in lanes for e in range(p)
    ]
    b_words = [b[4 * p * i + p * q + e, g] for i in range(count) for g, q in lanes for e in range(p)]

    def fragment(tile):
        return np.float32([tile[g + 8 * (i // 2), 2 * q + i % 2] for i in range(4) for g, q in lanes])

    def names(first, length):
        return "{" + ", ".join(f"%r{index}" for index in range(first, first + length)) + "}"

    inputs = np.concatenate([fragment(c).view(np.uint32), np.array(a_words + b_words).astype(dtype).view(np.uint32)])
    body = "mad.wide.u32 %d0, t, 4, in;" + "".join(
        f"ld.global.u32 %r{i}, [%d0+{128 * i}];" for i in range(4 + 3 * count)
    )
    body += f"mma.sync.aligned.m16n8k{k}.row.col.f32.{kind}.{kind}.f32 "
    body += f"{names(0, 4)}, {names(4, 2 * count)}, {names(4 + 2 * count, count)}, {names(0, 4)};"
    body += "".join(f"st.global.u32 [mine+{128 * i}], %r{i};" for i in range(4))
    words, findings = run(body, inputs=inputs, words=128, device=device, target="sm_80")
    assert (words.view(np.float32).tolist(), findings) == (fragment(a @ b + c).tolist(), [])


@pytest.mark.parametrize(("stored", "found"), [("%r0", []), ("%r2", ["uninitialized"])])
def test_an_unwritten_row_of_a_spoils_only_that_row_of_the_product(stored, found):
    mma = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r0, %r1, %r2, %r3}, {t, %r9}, {t}, {t, t, t, t};"
    assert kinds(f"{mma} st.global.u32 [mine], {stored};") == found


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_stmatrix(device, count, transposed):
    body = "mad.wide.u32 %d0, t, 4, in;" + "".join(f"ld.global.u32 %r{j}, [%d0+{128 * j}];" for j in range(count))
    registers = ", ".join(f"%r{index}" for index in range(count))
    body += f"mad.lo.u32 %r8, t, 12, slot; stmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16 [%r8],"
    body += f"{{{registers}}}; bar.sync 0;"
    body += "".join(f"ld.shared.u32 %r0, [slot+{128 * j}]; st.global.u32 [mine+{128 * j}], %r0;" for j in range(count))
    matrices = np.arange(64 * count, dtype=np.uint16).reshape(count, 8, 8)
    words, findings = run(body, inputs=matrices, words=32 * count, device=device)
    expected = matrices.transpose(0, 2, 1) if transposed else matrices
    assert (words.view(np.uint16).tolist(), findings) == (expected.ravel().tolist(), [])


def test_movmatrix_and_elect(device):
    body = "mad.wide.u32 %d0, t, 4, in; ld.global.u32 %r0, [%d0]; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;"
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    assert (
        values(body + "st.global.u32 [mine], %r0;", inputs=matrix, device=device)
        == matrix.T.ravel().view("u4").tolist()
    )
    elected = values(
        "elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0; st.global.u32 [mine], %r0;", threads=64, device=device
    )
    assert (sum(elected[:32]), sum(elected[32:])) == (1, 1)


def test_lanes_meet_from_both_arms_of_a_branch(device):
    body = """
        setp.lt.u32 %p0, t, 16; st.shared.u32 [slot], t; xor.b32 %r3, slot, 64; @%p0 bra low;
        add.u32 %r1, t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bar.warp.sync -1; bra done;
        low: shfl.sync.idx.b32 %r2, t, 31, 31, -1; bar.warp.sync -1; mov.u32 %r0, %r2;
        done: ld.shared.u32 %r4, [%r3]; mad.lo.u32 %r0, %r4, 1000, %r0; st.global.u32 [mine], %r0;
    """
    assert kinds(body) == ["divergence"]  # the two shuffles are of different kinds
    actual = values(body.replace("idx.b32 %r2, t, 31", "bfly.b32 %r2, t, 17"), device=device, target="sm_80")
    assert actual == [1000 * (t ^ 16) + ((t ^ 17) + 100 if t < 16 else t ^ 16) for t in LANES]


def test_an_f32_atomic_flushes_subnormals_in_global_memory_only(device):
    body = "st.global.u32 [out], 0; st.shared.u32 [smem], 0; red.global.add.f32 [out], 0f00000001;"
    body += "red.shared.add.f32 [smem], 0f00000001; ld.shared.u32 %r0, [smem]; st.global.u32 [out+4], %r0;"
    assert values(body, threads=1, words=2, device=device) == [0, 1]

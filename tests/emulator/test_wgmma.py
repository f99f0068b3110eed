"""`wgmma` in every width, major and swizzle, with operands placed element by element."""

import numpy as np
import pytest

from ptxgen.emulator import Emulator
from tests.emulator.harness import kinds, run

A_AT, B_AT, SHARED = 0, 8192, 40960
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "s8": "int8",
}


def wait(leaving=0):
    return f"wgmma.wait_group.sync.aligned {leaving};"


def place(image, start, matrix, swizzle, transposed):
    """Lay [row, k] into the image of shared memory, and return the descriptor's bits other than the start."""
    size, rows = matrix.itemsize, len(matrix)
    if transposed:
        leading, stride = (16 * swizzle, 8 * swizzle) if swizzle else (128, 256)
    else:
        leading, stride = (16, 8 * swizzle) if swizzle else (128, 256)
    for r, k in np.ndindex(rows, matrix.shape[1]):
        rb, kb = r * size, k * size
        if transposed and swizzle:
            at = rb // swizzle * leading + rb % swizzle + k // 8 * stride + k % 8 * swizzle
        elif transposed:
            at = rb // 16 * stride + rb % 16 + k // 8 * leading + k % 8 * 16
        else:
            at = r // 8 * stride + (r % 8 * swizzle + kb if swizzle else r % 8 * 16 + kb // 16 * leading + kb % 16)
        at ^= at // 128 % (swizzle // 16) * 16 if swizzle else 0
        image[start + at :][:size] = matrix[r, k : k + 1].view(np.uint8)
    return leading // 16 << 16 | stride // 16 << 32 | {0: 0, 128: 1, 64: 2, 32: 3}[swizzle] << 62


def staged(a_bits, b_bits):
    """Copies `in` to shared memory, and leaves the descriptors in %d1 and %d2."""
    body = f"""
        shl.b32 %r0, t, 4; mov.u32 %r1, smem;
        copy: mad.wide.u32 %d0, %r0, 1, in; ld.global.v4.u32 {{%r4, %r5, %r6, %r7}}, [%d0]; add.u32 %r2, %r0, %r1;
        st.shared.v4.u32 [%r2], {{%r4, %r5, %r6, %r7}}; add.u32 %r0, %r0, 2048;
        setp.lt.u32 %p0, %r0, {SHARED}; @%p0 bra copy;
        fence.proxy.async; bar.sync 0; shr.u32 %r1, %r1, 4; cvt.u64.u32 %d0, %r1;
    """
    return body + f"add.u64 %d1, %d0, {a_bits + A_AT // 16:#x}; add.u64 %d2, %d0, {b_bits + B_AT // 16:#x};"


def product(device, n=16, kind="f16", swizzle=128, transposes=(0, 0), scales=(1, 1)):
    dtype = np.dtype(DTYPES[kind])
    k, image = 32 // dtype.itemsize, np.zeros(SHARED, np.uint8)
    a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, k)) for rows in (64, n))
    bits = (
        place(image, at, each.astype(dtype), swizzle, flag)
        for at, each, flag in zip((A_AT, B_AT), (a, b), transposes, strict=True)
    )
    sums = ", ".join(f"%r{10 + i}" for i in range(n // 2))
    options = "".join(f", {each}" for each in (*scales * (kind != "s8"), *transposes * (dtype.itemsize == 2)))
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{'s32' if kind == 's8' else 'f32'}.{kind}.{kind}"
    # The first takes no notice of the sums, which are unwritten; the second adds to them.
    body = staged(*bits) + FENCE + "".join(f"{opcode} {{{sums}}}, %d1, %d2, {keep}{options};" for keep in (0, 1))
    body += COMMIT + wait() + "".join(f"st.global.u32 [mine+{512 * i}], %r{10 + i};" for i in range(n // 2))
    words, findings = run(body, 128, inputs=image, words=64 * n, shared=SHARED, device=device)
    assert findings == []
    c = 2 * scales[0] * scales[1] * a @ b.T
    expected = [
        c[t // 32 * 16 + t % 32 // 4 + 8 * (i // 2 % 2), i // 4 * 8 + t % 4 * 2 + i % 2]
        for i in range(n // 2)
        for t in range(128)
    ]
    return words.view(np.int32 if kind == "s8" else np.float32).tolist(), expected


@pytest.mark.parametrize("n", range(8, 257, 8))
def test_every_width(device, n):
    actual, expected = product(device, n, transposes=(0, n // 8 % 2))
    assert actual == expected


@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_every_major_and_swizzle(device, swizzle, transposes):
    actual, expected = product(device, 136, "bf16", swizzle, transposes)
    assert actual == expected


@pytest.mark.parametrize(
    ("kind", "scales"), [("tf32", (1, 1)), ("e4m3", (-1, 1)), ("e5m2", (1, -1)), ("f16", (-1, -1)), ("s8", (1, 1))]
)
def test_every_type_and_scale(device, kind, scales):
    actual, expected = product(device, 24, kind, scales=scales)
    assert actual == expected


SET_UP = staged(*[64 << 32 | 1 << 62] * 2) + "mov.u32 %r20, 0;"
OPCODE = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r10, %r11, %r12, %r13}"
MULTIPLY, ACCUMULATE = (f"{OPCODE}, %d1, %d2, {keep}, 1, 1, 0, 0;" for keep in (0, 1))
FROM_REGISTERS = f"{OPCODE}, {{%r20, %r20, %r20, %r20}}, %d2, 0, 1, 1, 0;"
STORE, OVERWRITE = "st.global.u32 [mine], %r10;", f"st.shared.u32 [smem+{B_AT}], 7;"
STARTED = FENCE + MULTIPLY + COMMIT
FAULTS = {
    "sums read early": ("race", STARTED + wait(1) + STORE + wait(), STARTED + COMMIT + wait(1) + STORE),
    "sums read early through a copy": (
        "race",
        STARTED + "mov.b32 %r30, %r10; st.global.u32 [mine], %r30;" + wait(),
        STARTED + "mov.b32 %r30, %r10;" + wait() + "st.global.u32 [mine], %r30;",
    ),
    "no commit": ("race", FENCE + MULTIPLY + wait() + STORE, STARTED + wait() + STORE),
    "an operand overwritten early": (
        "race",
        STARTED + "bar.sync 0;" + OVERWRITE + wait(),
        STARTED + wait() + OVERWRITE,
    ),
    "a fragment overwritten early": (
        "race",
        FENCE + FROM_REGISTERS + COMMIT + "add.u32 %r20, t, 1;" + wait(),
        FENCE + FROM_REGISTERS + COMMIT + "add.u32 %r21, %r20, 1;" + wait(),
    ),
    "no fence": ("race", MULTIPLY + COMMIT + wait(), STARTED + wait()),
    "no second fence": (
        "race",
        STARTED + wait() + "add.f32 %r10, %r10, %r11;" + ACCUMULATE + COMMIT + wait(),
        STARTED + wait() + ACCUMULATE + COMMIT + wait(),
    ),
    "unwritten sums": ("uninitialized", FENCE + ACCUMULATE + COMMIT + wait() + STORE, STARTED + wait() + STORE),
    "three warps of four": (
        "divergence",
        "setp.lt.u32 %p0, t, 32; @%p0 ret;" + STARTED + wait(),
        "setp.lt.u32 %p0, t, 128; @%p0 ret;" + STARTED + wait(),
    ),
    "a register count in three warps of four": (
        "divergence",
        "setp.lt.u32 %p0, t, 96; @%p0 setmaxnreg.dec.sync.aligned.u32 24;",
        "setp.lt.u32 %p0, t, 96; @%p0 setmaxnreg.dec.sync.aligned.u32 24; @!%p0 setmaxnreg.dec.sync.aligned.u32 24;",
    ),
}


@pytest.mark.parametrize(("kind", "faulty", "right"), FAULTS.values(), ids=FAULTS)
def test_faults(kind, faulty, right):
    options = {"threads": 128, "inputs": np.zeros(SHARED, np.uint8), "shared": SHARED}
    assert set(kinds(SET_UP + faulty, **options)) == {kind}
    assert kinds(SET_UP + right, **options) == []


def test_only_strict_mode_wants_a_fence_after_cp_async():
    copy = f"bar.sync 0; add.u32 %r3, slot, {B_AT}; cp.async.ca.shared.global [%r3], [in], 4;"
    copy += "cp.async.wait_all; bar.sync 0;"
    options = {"threads": 128, "inputs": np.zeros(SHARED, np.uint8), "shared": SHARED}
    body = SET_UP + copy + STARTED + wait()
    assert (kinds(body, **options), kinds(body, device=Emulator(strict=False), **options)) == (["race"], [])

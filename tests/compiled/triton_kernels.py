"""Triton kernels of our own, and compiling them with no GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def compiled(kernel, architecture, types, warps=4, stages=3, **constants):
    """`types` names the other arguments' types in order. Pointers and sizes are taken to be multiples of 16."""
    names = [name for name in kernel.arg_names if name not in constants]
    signature = dict(zip(names, types.split(), strict=True))
    aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]]
        for name, kind in signature.items()
        if kind[0] in "*i"
    }
    signature = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    options = {"num_warps": warps, "num_stages": stages}
    return triton.compile(
        ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", architecture, 32), options
    )


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    """Causal, with a running maximum and sum."""
    rows, dims = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, DIM)
    q = tl.load(q_ptr + rows[:, None] * DIM + dims, rows[:, None] < length, 0.0)
    largest, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    sums = tl.zeros([BLOCK, DIM], tl.float32)
    for start in range(0, tl.minimum(length, (tl.program_id(0) + 1) * BLOCK), 32):
        columns = start + tl.arange(0, 32)
        k = tl.load(k_ptr + columns[:, None] * DIM + dims, columns[:, None] < length, 0.0)
        v = tl.load(v_ptr + columns[:, None] * DIM + dims, columns[:, None] < length, 0.0)
        scores = tl.where(columns <= rows[:, None], tl.dot(q, tl.trans(k)) * scale, -1e30)
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        total, largest = total * decay + tl.sum(weights, 1), new_largest
        sums = tl.dot(weights.to(tl.float16), v, sums * decay[:, None])
    tl.store(out_ptr + rows[:, None] * DIM + dims, sums / total[:, None], rows[:, None] < length)


@triton.jit
def row_statistics(x_ptr, normed_ptr, running_ptr, sorted_ptr, best_ptr, totals_ptr, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, places = columns < width, tl.program_id(0) * width + columns
    x = tl.load(x_ptr + places, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, x - tl.sum(x) / width, 0.0)
    tl.store(normed_ptr + places, centred / tl.sqrt(tl.sum(centred * centred) / width + 1e-5), inside)
    tl.store(running_ptr + places, tl.cumsum(x), inside)
    tl.store(sorted_ptr + places, tl.sort(tl.where(inside, x, 9.0)), inside)
    tl.store(best_ptr + tl.program_id(0), tl.argmax(tl.where(inside, x, -9.0), 0))
    tl.atomic_add(totals_ptr + columns, x, inside)


@triton.jit
def locked_sum(x_ptr, out_ptr, lock_ptr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + columns)
    while tl.atomic_cas(lock_ptr, 0, 1) == 1:
        pass
    tl.store(out_ptr + columns, tl.load(out_ptr + columns) + x)
    tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0)


@triton.jit
def product(a_ptr, b_ptr, c_ptr, k, M: tl.constexpr, N: tl.constexpr):
    """`a @ b.T`, for any pair of types."""
    rows, columns, depths = tl.arange(0, M)[:, None], tl.arange(0, N), tl.arange(0, 64)
    sums = tl.zeros([M, N], c_ptr.dtype.element_ty)
    for start in range(0, k, 64):
        a, b = tl.load(a_ptr + rows * k + start + depths), tl.load(b_ptr + columns * k + start + depths[:, None])
        sums = tl.dot(a, b, sums, out_dtype=c_ptr.dtype.element_ty)
    tl.store(c_ptr + rows * N + columns, sums)


@triton.jit
def batched(a, b, c, batches, n, k):
    """Persistent, through 3-D tensor maps."""
    across = tl.cdiv(n, 64)
    for tile in range(tl.program_id(0), batches * across, tl.num_programs(0)):
        batch, column, sums = tile // across, tile % across * 64, tl.zeros([128, 64], tl.float32)
        for start in range(0, k, 64):
            left, right = a.load([batch, 0, start]), b.load([batch, start, column])
            sums = tl.dot(left.reshape(128, 64), right.reshape(64, 64), sums)
        c.store([batch, 0, column], sums.to(tl.float16).reshape(1, 128, 64))


@triton.jit
def batched_with_own_maps(a_ptr, b_ptr, c_ptr, batches, m, n, k):
    a = tl.make_tensor_descriptor(a_ptr, [batches, m, k], [m * k, k, 1], [1, 128, 64])
    b = tl.make_tensor_descriptor(b_ptr, [batches, k, n], [k * n, n, 1], [1, 64, 64])
    c = tl.make_tensor_descriptor(c_ptr, [batches, m, n], [m * n, n, 1], [1, 128, 64])
    batched(a, b, c, batches, n, k)


@triton.jit
def specialised(a, b, c_ptr, m, k):
    """Persistent, with a producer warpgroup and two consumers."""
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, 128), tl.num_programs(0), warp_specialize=True):
        sums = tl.zeros([128, 64], tl.float32)
        for start in range(0, k, 64):
            sums = tl.dot(a.load([tile * 128, start]), b.load([start, 0]), sums)
        rows = tile * 128 + tl.arange(0, 128)[:, None]
        tl.store(c_ptr + rows * 64 + tl.arange(0, 64), sums, rows < m)

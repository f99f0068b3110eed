"""A GEMM in Triton, in the form that most of its users write: tensors of pointers, and tiles taken in bands."""

import triton
import triton.language as tl


@triton.jit
def gemm(
    a, b, c, m, n, k, a_batch, a_row, a_depth, b_batch, b_depth, b_column, c_batch, c_row,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, BAND: tl.constexpr,
):  # fmt: skip
    tile, batch = tl.program_id(0), tl.program_id(1).to(tl.int64)
    in_band = BAND * tl.cdiv(n, TILE_N)
    band_top = tile // in_band * BAND
    height = tl.minimum(tl.cdiv(m, TILE_M) - band_top, BAND)
    rows = (band_top + tile % in_band % height) * TILE_M + tl.arange(0, TILE_M)
    columns = tile % in_band // height * TILE_N + tl.arange(0, TILE_N)
    depths = tl.arange(0, TILE_K)

    # Rows and columns past the edge wrap round, so that only k needs a mask.
    left = a + batch * a_batch + (rows % m)[:, None] * a_row + depths[None, :] * a_depth
    right = b + batch * b_batch + depths[:, None] * b_depth + (columns % n)[None, :] * b_column
    sums = tl.zeros([TILE_M, TILE_N], tl.float32)
    for step in range(tl.cdiv(k, TILE_K)):
        inside = depths < k - step * TILE_K
        sums = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), sums)
        left += TILE_K * a_depth
        right += TILE_K * b_depth

    places = c + batch * c_batch + rows[:, None] * c_row + columns[None, :]
    tl.store(places, sums.to(c.dtype.element_ty), (rows[:, None] < m) & (columns[None, :] < n))

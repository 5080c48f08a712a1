"""The Triton kernels. Upper-case arguments are fixed at build time; offsets are 32-bit."""

import triton
import triton.language as tl


@triton.jit
def _tile_position(index: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor) -> tuple:
    """Walk the output in bands of eight tile rows, so that neighbours share A and B in L2."""
    band = 8 * tiles_n
    first_row = index // band * 8
    rows = tl.minimum(tiles_m - first_row, 8)
    return first_row + index % band % rows, index % band // rows


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    SPLIT_K: tl.constexpr,
    A_ROW_MAJOR: tl.constexpr,
    B_ROW_MAJOR: tl.constexpr,
) -> None:
    """With split-K, `c` holds one fp32 partial product a split, for `add_splits`."""
    tile_row, tile_column = _tile_position(tl.program_id(0), tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N))
    rows = tile_row * TILE_M + tl.arange(0, TILE_M)
    columns = tile_column * TILE_N + tl.arange(0, TILE_N)
    steps = tl.cdiv(k, TILE_K * SPLIT_K)
    depth = tl.arange(0, TILE_K)
    if SPLIT_K > 1:
        depth += tl.program_id(1) * steps * TILE_K
        c += tl.program_id(1) * m * n

    # Rows and columns past the edge wrap around, so that the loop masks along K alone.
    if A_ROW_MAJOR:
        a_tile, a_step = a + (rows % m)[:, None] * k + depth[None, :], TILE_K
    else:
        a_tile, a_step = a + (rows % m)[:, None] + depth[None, :] * m, TILE_K * m
    if B_ROW_MAJOR:
        b_tile, b_step = b + depth[:, None] * n + (columns % n)[None, :], TILE_K * n
    else:
        b_tile, b_step = b + depth[:, None] + (columns % n)[None, :] * k, TILE_K

    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(steps):
        left = k - step * TILE_K
        a_values = tl.load(a_tile, mask=depth[None, :] < left, other=0.0)
        b_values = tl.load(b_tile, mask=depth[:, None] < left, other=0.0)
        total = tl.dot(a_values, b_values, total)
        a_tile += a_step
        b_tile += b_step

    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty), mask=inside)


@triton.jit
def add_splits(
    partial: tl.tensor, c: tl.tensor, count: tl.tensor, SPLIT_K: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A second launch rather than atomics: the sum is repeatable, and rounded only once."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for split in tl.static_range(SPLIT_K):
        total += tl.load(partial + split * count + at, mask=at < count, other=0.0)
    tl.store(c + at, total.to(c.dtype.element_ty), mask=at < count)


@triton.jit
def count_wrong(
    c: tl.tensor,
    expected: tl.tensor,
    wrong: tl.tensor,
    count: tl.tensor,
    relative: tl.tensor,
    absolute: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    got = tl.load(c + at, mask=at < count, other=0.0).to(tl.float32)
    want = tl.load(expected + at, mask=at < count, other=0.0)
    close = tl.abs(got - want) <= absolute + relative * tl.abs(want)  # false for NaN
    misses = tl.sum(tl.where(close, 0, 1))
    if misses > 0:
        tl.atomic_add(wrong, misses)

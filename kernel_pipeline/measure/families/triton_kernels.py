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
def conv(
    image: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    groups: tl.tensor,
    channels_in: tl.tensor,
    channels_out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    height_out: tl.tensor,
    width_out: tl.tensor,
    taps_y: tl.tensor,
    taps_x: tl.tensor,
    stride_h: tl.tensor,
    stride_w: tl.tensor,
    pad_h: tl.tensor,
    pad_w: tl.tensor,
    dilation_h: tl.tensor,
    dilation_w: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    TAP_BY_TAP: tl.constexpr,
) -> None:
    """Forward, as an implicit GEMM for each group: input NHWGC, filter GKYXC, output NHWGK."""
    tiles_n = tl.cdiv(channels_out, TILE_N)
    # Groups are neighbours in memory, so they are neighbours in the launch order too.
    group, tile = tl.program_id(0) // tiles_n % groups, tl.program_id(0) // tiles_n // groups
    rows = tile * TILE_M + tl.arange(0, TILE_M)
    columns = tl.program_id(0) % tiles_n * TILE_N + tl.arange(0, TILE_N)
    pixel = rows % pixels
    top = pixel // width_out % height_out * stride_h - pad_h
    left = pixel % width_out * stride_w - pad_w
    corner = (pixel // (width_out * height_out) * height + top) * width + left
    image += (corner * groups + group)[:, None] * channels_in
    taps = taps_y * taps_x
    weights += ((group * channels_out + columns % channels_out) * taps)[None, :] * channels_in

    # Tap by tap, loads are wide. With few or odd channels, one run over all taps wastes less.
    steps_a_tap = tl.cdiv(channels_in, TILE_K)
    steps = taps * steps_a_tap if TAP_BY_TAP else tl.cdiv(taps * channels_in, TILE_K)
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(steps):
        if TAP_BY_TAP:
            tap = step // steps_a_tap + tl.zeros((TILE_K,), tl.int32)
            channel = step % steps_a_tap * TILE_K + tl.arange(0, TILE_K)
            real = channel < channels_in
        else:
            depth = step * TILE_K + tl.arange(0, TILE_K)
            tap, channel = depth // channels_in, depth % channels_in
            real = tap < taps
        down, right = tap // taps_x * dilation_h, tap % taps_x * dilation_w
        h, w = top[:, None] + down[None, :], left[:, None] + right[None, :]
        inside = (h >= 0) & (h < height) & (w >= 0) & (w < width) & real[None, :]
        offset = (down * width + right) * groups * channels_in + channel
        inputs = tl.load(image + offset[None, :], mask=inside, other=0.0)
        filters = tl.load(
            weights + (tap * channels_in + channel)[:, None], mask=real[:, None], other=0.0
        )
        total = tl.dot(inputs, filters, total)

    out += (rows * groups + group)[:, None] * channels_out + columns[None, :]
    stored = (rows[:, None] < pixels) & (columns[None, :] < channels_out)
    tl.store(out, total.to(out.dtype.element_ty), mask=stored)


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

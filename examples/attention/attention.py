"""Flash attention under stock `triton.autotune`. It needs a GPU and PyTorch.

python attention.py [SHAPES [SEED]]
"""

import math
import sys
import time
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n}, num_warps=warps, num_stages=stages)
    for m, n, warps, stages in product((16, 32, 64, 128), (32, 64, 128), (2, 4, 8), (1, 2, 3))
    if 2 * warps < m < 64 * warps
]
SIZES = ["heads", "seqlen_q", "seqlen_k"]


@triton.autotune(CONFIGS, key=[*SIZES, "HEAD_DIM", "CAUSAL"])
@triton.jit(do_not_specialize=SIZES)
def attention(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Out: tl.tensor,
    heads: int,
    seqlen_q: int,
    seqlen_k: int,
    HEAD_DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """One program takes BLOCK_M queries of one head, and walks over the keys."""
    first = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1).to(tl.int64)
    rows = first + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, HEAD_DIM)
    own = (head * seqlen_q + rows[:, None]) * HEAD_DIM + dims[None, :]
    q = tl.load(Q + own, mask=rows[:, None] < seqlen_q, other=0)
    # The last query sees the last key, as when it follows a cache of earlier ones.
    ahead = seqlen_k - seqlen_q
    end = tl.minimum(first + BLOCK_M + ahead, seqlen_k) if CAUSAL else seqlen_k
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    mixed = tl.zeros([BLOCK_M, HEAD_DIM], tl.float32)
    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        theirs = (head * seqlen_k + cols[:, None]) * HEAD_DIM + dims[None, :]
        k = tl.load(K + theirs, mask=cols[:, None] < seqlen_k, other=0)
        v = tl.load(V + theirs, mask=cols[:, None] < seqlen_k, other=0)
        seen = cols[None, :] < seqlen_k
        if CAUSAL:
            seen = seen & (cols[None, :] <= rows[:, None] + ahead)
        # The factor is log2(e), since exp2 is the cheaper function.
        scores = tl.dot(q, tl.trans(k)) * (1.442695 / HEAD_DIM**0.5)
        scores = tl.where(seen, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        fade = tl.exp2(peak - higher)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None])
        peak = higher
    tl.store(Out + own, (mixed / total[:, None]).to(q.dtype), mask=rows[:, None] < seqlen_q)


def attend(
    tensors: list[torch.Tensor], causal: bool, kernel: Any = attention, **config: int
) -> None:
    """Fills the last of Q, K, V and the output, each of shape (heads, length, head_dim)."""
    heads, seqlen_q, head_dim = tensors[0].shape
    seqlen_k = tensors[1].shape[1]

    def grid(meta: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(seqlen_q, meta["BLOCK_M"]), heads

    kernel[grid](*tensors, heads, seqlen_q, seqlen_k, head_dim, causal, **config)


def operands(heads: int, seqlen_q: int, seqlen_k: int, head_dim: int) -> list[torch.Tensor]:
    lengths = (seqlen_q, seqlen_k, seqlen_k, seqlen_q)
    return [torch.randn(heads, n, head_dim, dtype=torch.float16, device="cuda") for n in lengths]


def expected(tensors: list[torch.Tensor], causal: bool) -> torch.Tensor:
    q, k, v = (each[None] for each in tensors[:3])
    seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
    mask = seen.tril(k.shape[2] - q.shape[2]) if causal else None
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)[0]


def shapes(count: int, seed: int) -> Iterator[tuple[int, int, int, int, bool]]:
    """Draws heads (times the batch), both lengths, the head's size, and whether it is causal."""
    random = Random(seed)

    def between(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    while count:
        heads = 4 * between(1, 128)
        seqlen_k = between(64, 8192)
        seqlen_q = random.choice([seqlen_k, between(1, seqlen_k), between(1, seqlen_k)])
        if heads * seqlen_k <= 2**20 and heads * seqlen_q * seqlen_k <= 2**29:
            yield heads, seqlen_q, seqlen_k, random.choice([64, 128]), random.random() < 0.5
            count -= 1


def main(count: int = 40, seed: int = 0) -> None:
    for *sizes, causal in shapes(count, seed):
        tensors = operands(*sizes)
        start = time.perf_counter()
        attend(tensors, causal)
        torch.cuda.synchronize()
        print(f"{(*sizes, causal)}: {time.perf_counter() - start:.3f} s, {attention.best_config}")
        torch.testing.assert_close(tensors[-1], expected(tensors, causal), atol=5e-3, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

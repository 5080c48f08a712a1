"""Built-in problems for sweeps. A seed gives the same list on every machine."""

from collections.abc import Callable, Collection
from math import exp, log, prod
from random import Random

Problem = dict[str, int]

# Hidden and feed-forward widths of widely used open language models.
_LLM_WIDTHS = (
    (768, 3072),
    (1024, 4096),
    (2048, 5632),
    (2560, 10240),
    (3584, 18944),
    (4096, 11008),
    (4096, 14336),
    (5120, 13824),
    (7168, 2048),
    (8192, 28672),
)
_MAX_GPU_FLOPS = 6e11


def _between(random: Random, low: int, high: int, multiple: int = 1) -> int:
    """Uniform in the logarithm."""
    return max(multiple, round(exp(random.uniform(log(low), log(high))) / multiple) * multiple)


def _llm_layer(random: Random) -> Problem:
    hidden, wide = random.choice(_LLM_WIDTHS)
    shards = random.choice((1, 1, 2, 4, 8))
    n, k = random.choice(
        (
            (3 * hidden // shards, hidden),
            (hidden, hidden // shards),
            (wide // shards, hidden),
            (hidden, wide // shards),
        )
    )
    tokens = 2 ** random.randint(0, 13) if random.random() < 0.6 else _between(random, 1, 8192)
    return {"m": tokens, "n": n, "k": k}


def _general_gemm(random: Random) -> Problem:
    multiple = random.choice((8, 32, 64, 128))
    return {name: _between(random, 32, 12288, multiple) for name in "mnk"}


def _edge_gemm(random: Random) -> Problem:
    """Sizes just off a tile boundary, and sizes that defeat wide loads."""
    problem = {name: _between(random, 32, 4096, 64) for name in "mnk"}
    for name in random.sample("mnk", random.randint(1, 3)):
        problem[name] += random.choice((-1, 1, 3, 8, -8))
    return problem


def _small_gemm(random: Random) -> Problem:
    multiple = random.choice((1, 4, 16))
    return {
        "m": _between(random, 1, 384),
        "n": _between(random, 8, 768, multiple),
        "k": _between(random, 16, 1024, multiple),
    }


def spread(
    op_type: str,
    *,
    on_host: bool,
    count: int | None = None,
    seed: int = 0,
    avoid: Collection[Problem] = (),
) -> list[Problem]:
    """Distinct problems of the sizes that suit the device, none of them in `avoid`."""
    draws: list[Callable[[Random], Problem]]
    if on_host:
        draws, (least, most), usual = [_small_gemm], (2e5, 3e7), 160
    else:
        draws = [_llm_layer] * 5 + [_general_gemm] * 3 + [_edge_gemm] * 2
        (least, most), usual = (1e5, _MAX_GPU_FLOPS), 500
    random, seen = Random(seed), {tuple(sorted(problem.items())) for problem in avoid}
    problems: list[Problem] = []
    while len(problems) < (count or usual):
        problem = random.choice(draws)(random)
        identity = tuple(sorted(problem.items()))
        if least <= 2 * prod(problem.values()) <= most and identity not in seen:
            seen.add(identity)
            problems.append(problem)
    return problems

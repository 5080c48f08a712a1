"""Built-in problems for sweeps. A seed gives the same list on every machine."""

from collections.abc import Callable
from functools import partial
from math import exp, gcd, inf, log
from random import Random
from typing import NamedTuple

from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.ops import OPS

Sizes = dict[str, int]
"""One problem's fields."""
Mix = dict[str, tuple[Callable[[Random], Sizes], int]]
"""Each kind of problem: how to draw one, and its weight."""
KINDS = ("llm", "cnn", "general", "edge")

# Hidden and feed-forward widths of widely used open language models.
_LLM_WIDTHS = (
    (768, 3072), (1024, 4096), (2048, 5632), (2560, 10240), (3584, 18944),
    (4096, 11008), (4096, 14336), (5120, 13824), (7168, 2048), (8192, 28672),
)  # fmt: skip
# The image size and the channels of each stage of ResNet-like and U-Net-like networks.
_CNN_STAGES = (
    (112, 32), (112, 64), (56, 64), (56, 128), (28, 128), (28, 256), (14, 256), (14, 512), (7, 512),
    (64, 320), (32, 640), (16, 1280), (128, 128),
)  # fmt: skip
_HOST_FLOPS = (2e5, 3e7)


class _Shapes(NamedTuple):
    """How to make problems of one op."""

    on_gpu: Mix
    on_host: Mix
    aligned: tuple[str, ...]
    """The sizes whose alignment decides which kernels are fast."""
    most_gpu_flops: float
    most_elements: float = inf
    """The largest input or output. Beyond this the reference is slow."""


def synthetic_problems(
    op_type: str, *, on_host: bool, count: int | None = None, seed: int = 0, kind: str | None = None
) -> list[Sizes]:
    """Draws distinct problems of sizes that suit the device. `kind` keeps one part of the mix."""
    op = OPS[op_type]
    shapes = _SHAPES[op_type]
    mix = shapes.on_host if on_host else shapes.on_gpu
    if kind and kind not in mix:
        raise WrongCall(
            f"there are no {kind} problems for this op and family, only {', '.join(mix)}"
        )
    draws = [draw for name, (draw, n) in mix.items() if kind in (None, name) for _ in range(n)]
    least, most = _HOST_FLOPS if on_host else (1e5, shapes.most_gpu_flops)
    random = Random(seed)
    problems: dict[tuple[int, ...], Sizes] = {}
    while len(problems) < (count or (160 if on_host else 500)):
        problem = random.choice(draws)(random)
        if any(bad for bad, _ in op.faults(problem)) or not least <= op.flops(problem) <= most:
            continue
        if max(op.elements(problem, None) or ()) <= shapes.most_elements:
            problems[tuple(problem.values())] = problem
    return list(problems.values())


def varied(op_type: str, problem: Sizes, random: Random) -> Sizes:
    """Changes each of a problem's sizes by up to a half, and keeps the alignment that matters."""
    changed = dict(problem)
    for name in OPS[op_type].sizes:
        unit = gcd(problem[name], 256) if name in _SHAPES[op_type].aligned else 1
        changed[name] = unit * max(1, round(problem[name] / unit * random.uniform(0.5, 1.5)))
    return changed


def _between(random: Random, low: int, high: int, multiple: int = 1) -> int:
    """Draws a size that is uniform in the logarithm."""
    return max(multiple, round(exp(random.uniform(log(low), log(high))) / multiple) * multiple)


def _llm_layer(random: Random) -> Sizes:
    hidden, wide = random.choice(_LLM_WIDTHS)
    shards = random.choice((1, 1, 2, 4, 8))
    attention = ((3 * hidden // shards, hidden), (hidden, hidden // shards))
    feed_forward = ((wide // shards, hidden), (hidden, wide // shards))
    n, k = random.choice(attention + feed_forward)
    tokens = 2 ** random.randint(0, 13) if random.random() < 0.6 else _between(random, 1, 8192)
    return {"m": tokens, "n": n, "k": k}


def _general_gemm(random: Random) -> Sizes:
    multiple = random.choice((8, 32, 64, 128))
    return {name: _between(random, 32, 12288, multiple) for name in "mnk"}


def _edge_gemm(random: Random, most: int = 4096) -> Sizes:
    """Draws sizes just off a tile boundary, and sizes that defeat wide loads."""
    problem = {name: _between(random, 32, most, 64) for name in "mnk"}
    for name in random.sample("mnk", random.randint(1, 3)):
        problem[name] += random.choice((-1, 1, 3, 8, -8))
    return problem


def _small_gemm(random: Random) -> Sizes:
    multiple = random.choice((1, 4, 16))
    return {
        "m": _between(random, 1, 384),
        "n": _between(random, 8, 768, multiple),
        "k": _between(random, 16, 1024, multiple),
    }


def _conv(
    batch: int,
    channels: tuple[int, int],
    size: tuple[int, int],
    taps: int,
    *,
    groups: int = 1,
    stride: int = 1,
    dilation: int = 1,
    padded: bool = True,
) -> Sizes:
    dilation = dilation if taps > 1 else 1
    problem = {"N": batch, "C": channels[0], "K": channels[1], "Hi": size[0], "Wi": size[1]}
    problem |= {"Y": taps, "X": taps, "G": groups}
    options = {"stride": stride, "pad": dilation * (taps // 2) * padded, "dilation": dilation}
    return problem | {f"{name}_{axis}": value for name, value in options.items() for axis in "hw"}


def _cnn_layer(random: Random) -> Sizes:
    size, width = random.choice(_CNN_STAGES)
    batch = 2 ** random.randint(0, 7)
    stride = random.choice((1, 1, 1, 2))
    if random.random() < 0.05:
        channels = (3, random.choice((32, 64)))
        return _conv(batch, channels, (224, 224), random.choice((3, 7)), stride=2)
    if random.random() < 0.4:
        channels = random.choice(((width, 4 * width), (4 * width, width), (width, 2 * width)))
        return _conv(batch, channels, (size, size), 1, stride=stride)
    groups = random.choice((1, 1, 1, 1, 4, 32))
    dilation = random.choice((1, 1, 1, 1, 2))
    channels = (width, width * stride)
    return _conv(batch, channels, (size, size), 3, groups=groups, stride=stride, dilation=dilation)


def _general_conv(
    random: Random, multiple: int = 8, most: tuple[int, int, int] = (64, 512, 128)
) -> Sizes:
    batch, channels, size = most
    groups = random.choice((1, 1, 1, 2, 4, 8))
    side = _between(random, 7, size)
    c, k = (groups * _between(random, 8, max(16, channels // groups), multiple) for _ in "ck")
    return _conv(
        _between(random, 1, batch),
        (c, k),
        (side, side if multiple > 1 else _between(random, 7, size)),
        random.choice((1, 3, 3, 5, 7)),
        groups=groups,
        stride=random.choice((1, 1, 2)),
        dilation=random.choice((1, 1, 1, 2)),
        padded=random.random() < 0.8,
    )


def _batched(mix: Mix) -> Mix:
    """Adds a batch count to each problem of a GEMM mix."""

    def batch(draw: Callable[[Random], Sizes], random: Random) -> Sizes:
        return draw(random) | {"batch_count": 2 ** random.randint(1, 6)}

    return {kind: (partial(batch, draw), weight) for kind, (draw, weight) in mix.items()}


_GPU_GEMM: Mix = {"llm": (_llm_layer, 5), "general": (_general_gemm, 3), "edge": (_edge_gemm, 2)}
_HOST_GEMM: Mix = {"general": (_small_gemm, 9), "edge": (partial(_edge_gemm, most=512), 1)}
_GPU_CONV: Mix = {
    "cnn": (_cnn_layer, 5),
    "general": (_general_conv, 4),
    "edge": (partial(_general_conv, multiple=1), 1),
}
_HOST_CONV: Mix = {
    "cnn": (_cnn_layer, 3),
    "general": (partial(_general_conv, most=(4, 128, 32)), 6),
    "edge": (partial(_general_conv, multiple=1, most=(4, 128, 32)), 2),
}
_SHAPES = {
    "gemm_universal": _Shapes(_GPU_GEMM, _HOST_GEMM, ("m", "n", "k"), 6e11),
    "batched_gemm": _Shapes(_batched(_GPU_GEMM), _batched(_HOST_GEMM), ("m", "n", "k"), 6e11),
    "grouped_conv": _Shapes(_GPU_CONV, _HOST_CONV, ("C", "K"), 6e10, 2**26),
}
DRAWN_OPS = tuple(_SHAPES)

"""Built-in problems for sweeps. A seed gives the same list on every machine."""

from collections.abc import Callable
from math import exp, log
from random import Random

from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.ops import CONV, OPS

Problem = dict[str, int]
Draw = Callable[[Random], Problem]
KINDS = ("llm", "cnn", "general", "edge")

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
# The image size and the channels of each stage of ResNet-like and U-Net-like networks.
_CNN_STAGES = (
    (112, 32),
    (112, 64),
    (56, 64),
    (56, 128),
    (28, 128),
    (28, 256),
    (14, 256),
    (14, 512),
    (7, 512),
    (64, 320),
    (32, 640),
    (16, 1280),
    (128, 128),
)
_MAX_GPU_ELEMENTS = 2**26  # of a convolution's input or output; its reference is slow beyond


def spread(
    op_type: str, *, on_host: bool, count: int | None = None, seed: int = 0, kind: str | None = None
) -> list[Problem]:
    """Distinct problems of the sizes that suit the device. `kind` keeps one part of the mix."""
    op = OPS[op_type]
    mix = _MIXES[op is CONV, on_host]
    if kind and kind not in mix:
        raise WrongCall(f"there is no {kind} spread for this op and family, only {', '.join(mix)}")
    draws = [
        draw for name, (draw, weight) in mix.items() if kind in (None, name) for _ in range(weight)
    ]
    least, most = (2e5, 3e7) if on_host else (1e5, 6e10 if op is CONV else 6e11)
    random, problems = Random(seed), dict[tuple[int, ...], Problem]()
    while len(problems) < (count or (160 if on_host else 500)):
        problem = random.choice(draws)(random)
        if op_type == "batched_gemm":
            problem["batch_count"] = 2 ** random.randint(1, 6)
        if op is CONV and (
            any(bad for bad, _ in op.faults(problem))
            or max(CONV.elements(problem, None)) > _MAX_GPU_ELEMENTS
        ):
            continue
        if least <= op.flops(problem) <= most:
            problems[tuple(problem.values())] = problem
    return list(problems.values())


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


def _edge_gemm(random: Random, most: int = 4096) -> Problem:
    """Sizes just off a tile boundary, and sizes that defeat wide loads."""
    problem = {name: _between(random, 32, most, 64) for name in "mnk"}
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
) -> Problem:
    dilation = dilation if taps > 1 else 1
    problem = {
        "N": batch,
        "C": channels[0],
        "K": channels[1],
        "Hi": size[0],
        "Wi": size[1],
        "Y": taps,
        "X": taps,
        "G": groups,
    }
    options = {"stride": stride, "pad": dilation * (taps // 2) * padded, "dilation": dilation}
    return problem | {f"{name}_{axis}": value for name, value in options.items() for axis in "hw"}


def _cnn_layer(random: Random) -> Problem:
    size, width = random.choice(_CNN_STAGES)
    batch, stride = 2 ** random.randint(0, 7), random.choice((1, 1, 1, 2))
    if random.random() < 0.05:
        return _conv(
            batch, (3, random.choice((32, 64))), (224, 224), random.choice((3, 7)), stride=2
        )
    if random.random() < 0.4:
        channels = random.choice(((width, 4 * width), (4 * width, width), (width, 2 * width)))
        return _conv(batch, channels, (size, size), 1, stride=stride)
    groups, dilation = random.choice((1, 1, 1, 1, 4, 32)), random.choice((1, 1, 1, 1, 2))
    return _conv(
        batch,
        (width, width * stride),
        (size, size),
        3,
        groups=groups,
        stride=stride,
        dilation=dilation,
    )


def _general_conv(
    random: Random, multiple: int = 8, most: tuple[int, int, int] = (64, 512, 128)
) -> Problem:
    batch, channels, size = most
    groups, side = random.choice((1, 1, 1, 2, 4, 8)), _between(random, 7, size)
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


# By (is a convolution, is on the host): each kind of problem, with its weight in the mix.
_MIXES: dict[tuple[bool, bool], dict[str, tuple[Draw, int]]] = {
    (False, False): {
        "llm": (_llm_layer, 5),
        "general": (_general_gemm, 3),
        "edge": (_edge_gemm, 2),
    },
    (False, True): {
        "general": (_small_gemm, 9),
        "edge": (lambda random: _edge_gemm(random, 512), 1),
    },
    (True, False): {
        "cnn": (_cnn_layer, 5),
        "general": (_general_conv, 4),
        "edge": (lambda random: _general_conv(random, 1), 1),
    },
    (True, True): {
        "cnn": (_cnn_layer, 3),
        "general": (lambda random: _general_conv(random, 8, (4, 128, 32)), 6),
        "edge": (lambda random: _general_conv(random, 1, (4, 128, 32)), 2),
    },
}

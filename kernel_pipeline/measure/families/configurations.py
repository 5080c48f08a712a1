"""The Triton family's tiles, warps and stages."""

from itertools import product

_LARGEST_SHARED = 227 * 1024


def gemm_configurations() -> list[str]:
    names = []
    # Two stages suit AMD's 64 KiB of LDS; deeper pipelines suit Hopper.
    for m, n, k, stages in product(
        (16, 32, 64, 128, 256), (32, 64, 128, 256), (32, 64, 128), (2, 4)
    ):
        if m * n <= 128 * 256:
            names.append(_name(m, n, k, stages))
    for m, n in ((128, 128), (128, 256), (256, 128)):
        names.append(_name(m, n, 64, stages=3))
    for k, stages in ((32, 4), (64, 3), (64, 5)):
        names.append(_name(128, 128, k, stages, warps=4))
    # Skinny problems stream B from memory once: they want many loads in flight.
    for m, n in ((16, 16), (16, 32), (16, 64), (32, 32), (64, 32), (64, 64)):
        names.append(_name(m, n, 256, stages=4))
    for m, n in ((64, 32), (64, 64), (64, 128), (128, 64)):
        names.append(_name(m, n, 64, stages=7))
    for (m, n, k), split in product(
        ((16, 64, 128), (32, 64, 128), (64, 64, 64), (128, 128, 64)), (2, 4, 8)
    ):
        names.append(_name(m, n, k, 4, split))
    for (m, n, k), split in product(((16, 64, 128), (64, 64, 64)), (4, 16)):
        names.append(_name(m, n, k, 2, split))
    return list(dict.fromkeys(names))


def conv_configurations() -> list[str]:
    sizes = (16, 32, 64, 128, 256)
    names = [
        _name(m, n, k, stages)
        for m, n, k, stages in product(sizes, sizes, (16, 32, 64), (2, 4))
        if 512 <= m * n <= 128 * (64 if k == 16 else 256) and n <= 4 * m
    ]
    # Small batches have few tiles and a long loop.
    names += [
        _name(m, n, 128, 4)
        for m, n in ((16, 16), (16, 32), (32, 32), (64, 16), (64, 32), (64, 64), (64, 128))
    ]
    names += [_name(128, 128, k, stages, warps=4) for k, stages in ((32, 4), (64, 3))]
    return names


def _name(m: int, n: int, k: int, stages: int, split: int = 1, warps: int = 0) -> str:
    warps = warps or (2 if m * n <= 512 else 4 if m * n <= 128 * 64 else 8)
    while (m + n) * k * 2 * stages > _LARGEST_SHARED:
        stages -= 1
    return f"{m}x{n}x{k}_w{warps}_s{stages}" + (f"_sk{split}" if split > 1 else "")

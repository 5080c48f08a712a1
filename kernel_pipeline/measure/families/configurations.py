"""The Triton family's configurations: a list for each kind of GPU, less what does not fit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.devices import Device

_SIDES = (16, 32, 64, 128, 256)
_GEMM_TILES = list(product(_SIDES, _SIDES[1:]))
# Small batches have few tiles and a long loop.
_DEEP_CONV_TILES = ((16, 16), (16, 32), (32, 32), (64, 16), (64, 32), (64, 64), (64, 128))
_SPLIT_TILES = ((16, 64, 128), (32, 64, 128), (64, 64, 64), (128, 128, 64))
_HOPPER_SHARED = 227 * 1024
_LEAST_SHARED = 48 * 1024
_MFMA_ARCHS = re.compile(r"gfx(908|90a|9[45][0-9])")
_WMMA_ARCHS = re.compile(r"gfx1[1-9][0-9a-f]{2}")
_ASYNC_COPY_ARCHS = re.compile(r"gfx(95[0-9]|125[0-9])")
_MOST_PRODUCTS = 512  # a thread and step. With no matrix unit, each is an instruction to compile


@dataclass(frozen=True)
class Configuration:
    m: int
    n: int
    k: int
    stages: int
    split: int = 1
    warps: int = 0
    """0 gives the usual number for the tile."""
    mfma: int = 0
    """The edge of the matrix instruction. 0 leaves it to Triton, as for `waves_per_eu`."""
    waves_per_eu: int = 0

    @property
    def num_warps(self) -> int:
        outputs = self.m * self.n
        return self.warps or (2 if outputs <= 512 else 4 if outputs <= 128 * 64 else 8)

    @property
    def name(self) -> str:
        name = f"{self.m}x{self.n}x{self.k}_w{self.num_warps}_s{self.stages}"
        if self.split > 1:
            name += f"_sk{self.split}"
        if self.mfma:
            name += f"_mfma{self.mfma}"
        if self.waves_per_eu:
            name += f"_eu{self.waves_per_eu}"
        return name

    @property
    def parameters(self) -> dict[str, int]:
        """Gives its parameters under the names that a model knows."""
        found = {"tile_m": self.m, "tile_n": self.n, "tile_k": self.k}
        found |= {"num_warps": self.num_warps, "num_stages": self.stages}
        if self.split > 1:
            found["split_k_factor"] = self.split
        if self.mfma or self.waves_per_eu:
            found |= {"matrix_instr_nonkdim": self.mfma, "waves_per_eu": self.waves_per_eu}
        return found

    def shared_bytes(self, arch: str) -> int:
        """Gives the most that Triton allots to it, over all layouts and alignments."""
        stage = (self.m + self.n) * self.k * 2
        if _ASYNC_COPY_ARCHS.fullmatch(arch):
            return (stage + stage // 16) * self.stages  # padded against bank conflicts
        # AMD's other GPUs load through registers, which hold one of the stages.
        return stage * (max(self.stages - 1, 1) if is_amd(arch) else self.stages)


def configurations(op_type: str, device: Device) -> list[Configuration]:
    """Lists an op's configurations for the device's kind of GPU, less those that do not fit."""
    arch = device.arch
    nvidia, cdna, radeon = _LISTS[op_type]
    if not is_amd(arch):
        listed = [_within_hopper(each) for each in nvidia()]
    elif _MFMA_ARCHS.fullmatch(arch):
        listed = list(cdna())
    elif _WMMA_ARCHS.fullmatch(arch):
        listed = list(radeon())
    else:
        listed = [each for each in radeon() if _products(each, device) <= _MOST_PRODUCTS]
    capacity = device.lds_capacity or _LEAST_SHARED
    return list({c.name: c for c in listed if c.shared_bytes(arch) <= capacity}.values())


def _products(c: Configuration, device: Device) -> int:
    return c.m * c.n * c.k // (c.num_warps * device.wavefront_size)


def _within_hopper(configuration: Configuration) -> Configuration:
    most = _HOPPER_SHARED // replace(configuration, stages=1).shared_bytes("sm_90")
    return replace(configuration, stages=min(configuration.stages, most))


def _conv_tiles(largest: int) -> Iterator[tuple[int, int, int]]:
    for m, n, k in product(_SIDES, _SIDES, (16, 32, 64)):
        if 512 <= m * n <= (128 * 64 if k == 16 else largest) and n <= 4 * m:
            yield m, n, k


def _nvidia_gemm() -> Iterator[Configuration]:
    for (m, n), k, stages in product(_GEMM_TILES, (32, 64, 128), (2, 4)):
        if m * n <= 128 * 256:
            yield Configuration(m, n, k, stages)
    for m, n in ((128, 128), (128, 256), (256, 128)):
        yield Configuration(m, n, 64, stages=3)
    for k, stages in ((32, 4), (64, 3), (64, 5)):
        yield Configuration(128, 128, k, stages, warps=4)
    # Skinny problems stream B from memory once: they want many loads in flight.
    for m, n in ((16, 16), (16, 32), (16, 64), (32, 32), (64, 32), (64, 64)):
        yield Configuration(m, n, 256, stages=4)
    for m, n in ((64, 32), (64, 64), (64, 128), (128, 64)):
        yield Configuration(m, n, 64, stages=7)
    for tile, split in product(_SPLIT_TILES, (2, 4, 8)):
        yield Configuration(*tile, stages=4, split=split)
    for tile, split in product(((16, 64, 128), (64, 64, 64)), (4, 16)):
        yield Configuration(*tile, stages=2, split=split)


def _nvidia_conv() -> Iterator[Configuration]:
    for tile, stages in product(_conv_tiles(128 * 256), (2, 4)):
        yield Configuration(*tile, stages)
    for m, n in _DEEP_CONV_TILES:
        yield Configuration(m, n, 128, stages=4)
    for k, stages in ((32, 4), (64, 3)):
        yield Configuration(128, 128, k, stages, warps=4)


def _cdna_gemm() -> Iterator[Configuration]:
    # AMD's own tables use two stages, the 16×16 instruction and two waves an execution unit.
    for (m, n), k in product(_GEMM_TILES, (32, 64, 128, 256)):
        yield Configuration(m, n, k, stages=2, mfma=16, waves_per_eu=2)
    for (m, n), stages in product(_GEMM_TILES, (2, 3)):
        yield Configuration(m, n, 64, stages, mfma=16)
    for m, n, k in product((64, 128, 256), (64, 128, 256), (32, 64)):
        yield Configuration(m, n, k, stages=2, mfma=32)
    for m, n, k in ((128, 128, 32), (128, 128, 64), (128, 256, 32), (256, 128, 32)):
        yield Configuration(m, n, k, stages=2, warps=4, mfma=16, waves_per_eu=2)
    for m, n, k in ((16, 16, 256), (16, 16, 512), (16, 32, 512)):
        yield Configuration(m, n, k, stages=2, mfma=16, waves_per_eu=4)
    for (m, n, k), split in product((*_SPLIT_TILES, (16, 32, 256)), (2, 4, 8, 16)):
        yield Configuration(m, n, k, stages=2, split=split, mfma=16, waves_per_eu=2)


def _cdna_conv() -> Iterator[Configuration]:
    for m, n, k in _conv_tiles(128 * 256):
        yield Configuration(m, n, k, stages=2, mfma=16, waves_per_eu=2)
        if k > 16:
            yield Configuration(m, n, k, stages=3, mfma=16)
        if k > 16 and min(m, n) >= 64:
            yield Configuration(m, n, k, stages=2, mfma=32)
    for m, n in _DEEP_CONV_TILES:
        yield Configuration(m, n, 128, stages=2, mfma=16)


def _radeon_gemm() -> Iterator[Configuration]:
    # A wave has half the lanes of an Instinct's, so large tiles run out of registers.
    tiles = [(m, n) for m, n in _GEMM_TILES if m * n <= 128 * 128]
    for (m, n), k, stages in product(tiles, (32, 64, 128), (1, 2)):
        yield Configuration(m, n, k, stages)
    for (m, n), k in product(tiles, (32, 64)):
        if 2048 <= m * n <= 128 * 64:
            yield Configuration(m, n, k, stages=2, warps=8)
    for m, n in ((128, 256), (256, 128)):
        yield Configuration(m, n, 32, stages=2)
    for tile, split in product(_SPLIT_TILES, (2, 4, 8, 16)):
        yield Configuration(*tile, stages=2, split=split)


def _radeon_conv() -> Iterator[Configuration]:
    for tile, stages in product(_conv_tiles(128 * 128), (1, 2)):
        yield Configuration(*tile, stages)
    for m, n in _DEEP_CONV_TILES:
        yield Configuration(m, n, 128, stages=2)


_LISTS = {
    "gemm_universal": (_nvidia_gemm, _cdna_gemm, _radeon_gemm),
    "grouped_conv": (_nvidia_conv, _cdna_conv, _radeon_conv),
}

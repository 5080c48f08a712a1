"""The configurations of the built-in Triton kernels, for each kind of GPU.

A sweep times a short list, and a search tries a wide grid. Both leave out what cannot fit.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.spaces import Grid
from kernel_pipeline.runtime.values import Value

_SIDES = (16, 32, 64, 128, 256)
_GEMM_TILES = list(product(_SIDES, _SIDES[1:]))
# Small batches have few tiles and a long loop.
_DEEP_CONV_TILES = ((16, 16), (16, 32), (32, 32), (64, 16), (64, 32), (64, 64), (64, 128))
_SPLIT_TILES = ((16, 64, 128), (32, 64, 128), (64, 64, 64), (128, 128, 64))
_HOPPER_SHARED = 227 * 1024
_MIN_SHARED = 48 * 1024
_MFMA_ARCHS = re.compile(r"gfx(908|90a|9[45][0-9])")
_WMMA_ARCHS = re.compile(r"gfx1[1-9][0-9a-f]{2}")
_ASYNC_COPY_ARCHS = re.compile(r"gfx(95[0-9]|125[0-9])")
_KPACK_ARCHS = re.compile(r"gfx(908|90a|94[0-9])")  # Triton ignores it on later ones
_OUTPUTS_A_THREAD = (1, 256)  # beyond that, registers spill and a build takes minutes
_MAX_LOADS_A_THREAD = 256  # elements in each step
_MAX_THREADS = 1024
_GRID_PARAMETERS = {
    "m": "tile_m",
    "n": "tile_n",
    "k": "tile_k",
    "warps": "num_warps",
    "stages": "num_stages",
    "split": "split_k_factor",
    "mfma": "matrix_instr_nonkdim",
    "waves_per_eu": "waves_per_eu",
    "kpack": "kpack",
}
_MAX_PRODUCTS = 512  # a thread and step. With no matrix unit, each is an instruction to compile


@dataclass(frozen=True)
class TritonConfiguration:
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
    kpack: int = 1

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
        if self.kpack > 1:
            name += f"_kp{self.kpack}"
        return name

    @property
    def parameters(self) -> dict[str, int]:
        """Returns its parameters under the names that a model knows."""
        parameters = {"tile_m": self.m, "tile_n": self.n, "tile_k": self.k}
        parameters |= {"num_warps": self.num_warps, "num_stages": self.stages}
        if self.split > 1:
            parameters["split_k_factor"] = self.split
        if self.mfma or self.waves_per_eu:
            parameters |= {"matrix_instr_nonkdim": self.mfma, "waves_per_eu": self.waves_per_eu}
        return parameters

    def shared_bytes(self, arch: str) -> int:
        """Returns the most that Triton allots to it, over all layouts and alignments."""
        stage = (self.m + self.n) * self.k * 2
        if _ASYNC_COPY_ARCHS.fullmatch(arch):
            return (stage + stage // 16) * self.stages  # padded against bank conflicts
        # AMD's other GPUs load through registers, which hold one of the stages.
        return stage * (np.maximum(self.stages - 1, 1) if is_amd(arch) else self.stages)


class TritonGrid(Grid):
    """Every setting of the knobs that a device has. Its axes are TritonConfiguration's fields."""

    def __init__(self, prefix: str, op_type: str, device: Device) -> None:
        self._prefix = prefix
        self._device = device
        self.axes = axes = _grid_axes(op_type, device.arch)
        rows = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1).T
        rows = np.random.default_rng(0).permutation(rows[self.allows(rows)])
        super().__init__(axes, rows, len(rows))

    def allows(self, rows: np.ndarray) -> np.ndarray:
        device = self._device
        columns = {n: np.array(axis)[rows[:, at]] for at, (n, axis) in enumerate(self.axes.items())}
        c = TritonConfiguration(**columns)  # its arithmetic broadcasts
        threads = columns["warps"] * device.wavefront_size
        least, most = _OUTPUTS_A_THREAD
        allowed = (c.m * c.n >= least * threads) & (c.m * c.n <= most * threads)
        allowed &= (threads <= _MAX_THREADS) & ((c.m + c.n) * c.k <= _MAX_LOADS_A_THREAD * threads)
        allowed &= c.shared_bytes(device.arch) <= (device.lds_capacity or _MIN_SHARED)
        allowed &= c.mfma <= np.minimum(c.m, c.n)
        if not _has_matrix_unit(device.arch):
            allowed &= c.m * c.n * c.k <= _MAX_PRODUCTS * threads
        return allowed

    def names(self, rows: np.ndarray) -> list[str]:
        axes = self.axes.items()
        settings = (
            {name: int(axis[place]) for (name, axis), place in zip(axes, row, strict=True)}
            for row in rows.tolist()
        )
        return [self._prefix + TritonConfiguration(**values).name for values in settings]

    def values(self, kernel: Kernel) -> dict[str, Value | None]:
        """A knob that a name leaves out is at its axis's first value."""
        return {
            name: kernel.parameters.get(_GRID_PARAMETERS[name], axis[0])
            for name, axis in self.axes.items()
        }


def _grid_axes(op_type: str, arch: str) -> dict[str, Sequence[int]]:
    axes: dict[str, Sequence[int]] = {
        "m": _SIDES,
        "n": _SIDES,
        "k": (*_SIDES, 512),
        "warps": (1, 2, 4, 8, 16),
        "stages": range(1, 5 if is_amd(arch) else 9),
    }
    if op_type == "gemm_universal":
        axes["split"] = (1, 2, 3, 4, 6, 8, 12, 16)
    if is_amd(arch):
        axes["waves_per_eu"] = (0, 1, 2, 3, 4)
    if _MFMA_ARCHS.fullmatch(arch):
        axes["mfma"] = (0, 16, 32)
    if _KPACK_ARCHS.fullmatch(arch):
        axes["kpack"] = (1, 2)
    return axes


def _has_matrix_unit(arch: str) -> bool:
    return not is_amd(arch) or bool(_MFMA_ARCHS.fullmatch(arch) or _WMMA_ARCHS.fullmatch(arch))


def configurations(op_type: str, device: Device) -> list[TritonConfiguration]:
    """Lists an op's configurations for the device's kind of GPU, less those that do not fit."""
    arch = device.arch
    nvidia, cdna, radeon = _LISTS[op_type]
    if not is_amd(arch):
        listed = [_within_hopper(config) for config in nvidia()]
    elif _MFMA_ARCHS.fullmatch(arch):
        listed = list(cdna())
    elif _WMMA_ARCHS.fullmatch(arch):
        listed = list(radeon())
    else:
        listed = [config for config in radeon() if _products(config, device) <= _MAX_PRODUCTS]
    capacity = device.lds_capacity or _MIN_SHARED
    return list(
        {config.name: config for config in listed if config.shared_bytes(arch) <= capacity}.values()
    )


def _products(config: TritonConfiguration, device: Device) -> int:
    return config.m * config.n * config.k // (config.num_warps * device.wavefront_size)


def _within_hopper(configuration: TritonConfiguration) -> TritonConfiguration:
    most = _HOPPER_SHARED // replace(configuration, stages=1).shared_bytes("sm_90")
    return replace(configuration, stages=min(configuration.stages, most))


def _conv_tiles(largest: int) -> Iterator[tuple[int, int, int]]:
    for m, n, k in product(_SIDES, _SIDES, (16, 32, 64)):
        if 512 <= m * n <= (128 * 64 if k == 16 else largest) and n <= 4 * m:
            yield m, n, k


def _nvidia_gemm() -> Iterator[TritonConfiguration]:
    for (m, n), k, stages in product(_GEMM_TILES, (32, 64, 128), (2, 4)):
        if m * n <= 128 * 256:
            yield TritonConfiguration(m, n, k, stages)
    for m, n in ((128, 128), (128, 256), (256, 128)):
        yield TritonConfiguration(m, n, 64, stages=3)
    for k, stages in ((32, 4), (64, 3), (64, 5)):
        yield TritonConfiguration(128, 128, k, stages, warps=4)
    # Skinny problems stream B from memory once: they want many loads in flight.
    for m, n in ((16, 16), (16, 32), (16, 64), (32, 32), (64, 32), (64, 64)):
        yield TritonConfiguration(m, n, 256, stages=4)
    for m, n in ((64, 32), (64, 64), (64, 128), (128, 64)):
        yield TritonConfiguration(m, n, 64, stages=7)
    for tile, split in product(_SPLIT_TILES, (2, 4, 8)):
        yield TritonConfiguration(*tile, stages=4, split=split)
    for tile, split in product(((16, 64, 128), (64, 64, 64)), (4, 16)):
        yield TritonConfiguration(*tile, stages=2, split=split)


def _nvidia_conv() -> Iterator[TritonConfiguration]:
    for tile, stages in product(_conv_tiles(128 * 256), (2, 4)):
        yield TritonConfiguration(*tile, stages)
    for m, n in _DEEP_CONV_TILES:
        yield TritonConfiguration(m, n, 128, stages=4)
    for k, stages in ((32, 4), (64, 3)):
        yield TritonConfiguration(128, 128, k, stages, warps=4)


def _cdna_gemm() -> Iterator[TritonConfiguration]:
    # AMD's own tables use two stages, the 16×16 instruction and two waves an execution unit.
    for (m, n), k in product(_GEMM_TILES, (32, 64, 128, 256)):
        yield TritonConfiguration(m, n, k, stages=2, mfma=16, waves_per_eu=2)
    for (m, n), stages in product(_GEMM_TILES, (2, 3)):
        yield TritonConfiguration(m, n, 64, stages, mfma=16)
    for m, n, k in product((64, 128, 256), (64, 128, 256), (32, 64)):
        yield TritonConfiguration(m, n, k, stages=2, mfma=32)
    for m, n, k in ((128, 128, 32), (128, 128, 64), (128, 256, 32), (256, 128, 32)):
        yield TritonConfiguration(m, n, k, stages=2, warps=4, mfma=16, waves_per_eu=2)
    for m, n, k in ((16, 16, 256), (16, 16, 512), (16, 32, 512)):
        yield TritonConfiguration(m, n, k, stages=2, mfma=16, waves_per_eu=4)
    for (m, n, k), split in product((*_SPLIT_TILES, (16, 32, 256)), (2, 4, 8, 16)):
        yield TritonConfiguration(m, n, k, stages=2, split=split, mfma=16, waves_per_eu=2)


def _cdna_conv() -> Iterator[TritonConfiguration]:
    for m, n, k in _conv_tiles(128 * 256):
        yield TritonConfiguration(m, n, k, stages=2, mfma=16, waves_per_eu=2)
        if k > 16:
            yield TritonConfiguration(m, n, k, stages=3, mfma=16)
        if k > 16 and min(m, n) >= 64:
            yield TritonConfiguration(m, n, k, stages=2, mfma=32)
    for m, n in _DEEP_CONV_TILES:
        yield TritonConfiguration(m, n, 128, stages=2, mfma=16)


def _radeon_gemm() -> Iterator[TritonConfiguration]:
    # A wave has half the lanes of an Instinct's, so large tiles run out of registers.
    tiles = [(m, n) for m, n in _GEMM_TILES if m * n <= 128 * 128]
    for (m, n), k, stages in product(tiles, (32, 64, 128), (1, 2)):
        yield TritonConfiguration(m, n, k, stages)
    for (m, n), k in product(tiles, (32, 64)):
        if 2048 <= m * n <= 128 * 64:
            yield TritonConfiguration(m, n, k, stages=2, warps=8)
    for m, n in ((128, 256), (256, 128)):
        yield TritonConfiguration(m, n, 32, stages=2)
    for tile, split in product(_SPLIT_TILES, (2, 4, 8, 16)):
        yield TritonConfiguration(*tile, stages=2, split=split)


def _radeon_conv() -> Iterator[TritonConfiguration]:
    for tile, stages in product(_conv_tiles(128 * 128), (1, 2)):
        yield TritonConfiguration(*tile, stages)
    for m, n in _DEEP_CONV_TILES:
        yield TritonConfiguration(m, n, 128, stages=2)


_LISTS = {
    "gemm_universal": (_nvidia_gemm, _cdna_gemm, _radeon_gemm),
    "grouped_conv": (_nvidia_conv, _cdna_conv, _radeon_conv),
}

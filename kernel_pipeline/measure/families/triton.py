"""The `triton` family: one source for AMD and NVIDIA, built ahead of time.

Each kind of GPU has a list of configurations, less those that do not fit the device.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata, util
from itertools import product, takewhile
from pathlib import Path

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.measure.builds import BuildSpec, Knobs
from kernel_pipeline.measure.device_worker import COMPARE_BLOCK
from kernel_pipeline.measure.families.base import Capabilities
from kernel_pipeline.measure.families.builtin import BuiltinFamily, Launch
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.ops import CONV_FIELDS, MEASURABLE_OPS
from kernel_pipeline.measure.process import WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.builtin import AMD_KNOBS
from kernel_pipeline.runtime.ops import GEMM, LAYOUTS, contiguous_axes
from kernel_pipeline.runtime.values import digest

_CAPABILITIES = {
    "gemm_universal": Capabilities((), ("fp16", "bf16"), LAYOUTS, GEMM.required),
    "grouped_conv": Capabilities(("forward",), ("fp16", "bf16"), ("nhwgc",), CONV_FIELDS),
}
_VECTOR = 8  # elements in a 16-byte load
_ADD_BLOCK = 512
_MAX_ELEMENTS = 2**31 - 2**24  # 32-bit offsets, with room for a tile past the edge
_MAX_BUFFER_BYTES = 2**31 - 1
_BUILDER = f"{__name__}_builder"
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
_MAX_PRODUCTS = 512  # a thread and step. With no matrix unit, each is an instruction to compile


class TritonFamily(BuiltinFamily):
    name = "triton"
    capabilities = _CAPABILITIES
    counts_registers = True

    def missing(self, op_type: str | None = None) -> list[str]:
        if util.find_spec("triton"):
            return []
        return ["Triton is not installed: install kernel-pipeline with its extra [gpu]"]

    def toolchain(self, device: Device | None = None) -> str:
        # ROCm's builds of PyTorch bring Triton under other package names.
        package = metadata.packages_distributions().get("triton", ["triton"])[0]
        name = f"triton {metadata.version(package)}"
        if device is None:
            return name
        if is_amd(device.arch):
            name += "+build2"  # earlier builds had no pointer ranges, and so are other code
        knobs = ", ".join(f"{knob}={value}" for knob, value in sorted(self._knobs.items()))
        return f"{name} ({knobs})" if knobs else name

    def variations(self, op_type: str, device: Device) -> dict[str, dict[str, int]]:
        defaults = {"split_k_factor": 1} if op_type == "gemm_universal" else {}
        return {
            configuration.name: defaults | configuration.parameters
            for configuration in configurations(op_type, device)
        }

    def launches(
        self, label: str, parameters: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        by_op = {"gemm_universal": self._gemm, "grouped_conv": self._conv}
        return by_op[problem.op_type](label, parameters, problem, device)

    def comparer(self, dtype: str, device: Device) -> BuildSpec:
        types = {"c": f"*{dtype}", "expected": "*fp32", "wrong": "*i32", "count": "i32"}
        types |= {"relative": "fp32", "absolute": "fp32"}
        return self._build("count_wrong", device, types, {"BLOCK": COMPARE_BLOCK}, [], {})

    def _gemm(
        self, label: str, p: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        m, n, k = (problem.fields[name] for name in "mnk")
        split = p["split_k_factor"]
        _check_offsets(m * k, k * n, m * n * split)
        pointer = f"*{problem.dtype}"
        partial_bytes = 4 * split * m * n
        types = {"a": pointer, "b": pointer, "c": pointer if split == 1 else "*fp32"}
        types |= dict.fromkeys("mnk", "i32")
        constants = {
            "SPLIT_K": split,
            "A_ROW_MAJOR": problem.layout[0] == "r",
            "B_ROW_MAJOR": problem.layout[1] == "r",
        }
        # Alignment is promised at build time, so each pattern of it is a build of its own.
        aligned = [x for x in contiguous_axes(problem.layout) if problem.fields[x] % _VECTOR == 0]
        sizes = {"a": 2 * m * k, "b": 2 * k * n, "c": 2 * m * n if split == 1 else partial_bytes}
        main = self._build("gemm", device, types, constants, aligned, sizes, label, p)
        grid = (_tiles(m, n, p), split, 1)
        if split == 1:
            return [Launch(main, ["a", "b", "c", m, n, k], grid)]
        types = {"partial": "*fp32", "c": pointer, "count": "i32"}
        constants = {"SPLIT_K": split, "BLOCK": _ADD_BLOCK}
        aligned = ["count"] if m * n % _VECTOR == 0 else []
        sizes = {"partial": partial_bytes, "c": 2 * m * n}
        adder = self._build("add_splits", device, types, constants, aligned, sizes)
        return [
            Launch(main, ["a", "b", "scratch", m, n, k], grid, partial_bytes),
            Launch(adder, ["scratch", "c", m * n], (-(-m * n // _ADD_BLOCK), 1, 1)),
        ]

    def _conv(
        self, label: str, p: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        op = MEASURABLE_OPS[problem.op_type]
        arguments = op.arguments(problem)
        image, weights, _ = op.reference(problem)
        out = arguments["pixels"] * problem.fields["K"]
        _check_offsets(image, weights, out)
        sizes = {"image": 2 * image, "weights": 2 * weights, "out": 2 * out}
        types = dict.fromkeys(sizes, f"*{problem.dtype}") | dict.fromkeys(arguments, "i32")
        channels = ("channels_in", "channels_out")
        aligned = list(takewhile(lambda name: arguments[name] % _VECTOR == 0, channels))
        constants: dict[str, int] = {"TAP_BY_TAP": bool(aligned)}
        build = self._build("conv", device, types, constants, aligned, sizes, label, p)
        grid = (
            _tiles(arguments["pixels"], arguments["channels_out"], p) * arguments["groups"],
            1,
            1,
        )
        return [Launch(build, ["a", "b", "c", *arguments.values()], grid)]

    def _build(
        self,
        function: str,
        device: Device,
        types: dict[str, str],
        constants: dict[str, int],
        aligned: list[str],
        buffer_bytes: dict[str, int],
        label: str | None = None,
        parameters: dict[str, int] | None = None,
    ) -> BuildSpec:
        """Describes a function's build. Only a family's kernels have a label and parameters."""
        p = parameters or {"num_warps": 4}
        if not is_amd(device.arch) and any(knob in p for knob in AMD_KNOBS):
            raise Failure("build", "its name sets options that Triton has only for AMD GPUs")
        pointers = {name: 16 for name, kind in types.items() if kind.startswith("*")}
        small = [name for name, size in buffer_bytes.items() if size <= _MAX_BUFFER_BYTES]
        options = {
            "function": function,
            "arch": device.arch,
            "types": types,
            "constants": {n.upper(): p[n] for n in p if n.startswith("tile_")} | constants,
            "divisible": pointers | dict.fromkeys(aligned, _VECTOR),
            "small_buffers": small if is_amd(device.arch) else [],
            "launch": {n: p[n] for n in ("num_warps", "num_stages", *AMD_KNOBS) if n in p},
        }
        suffix = ".hsaco" if is_amd(device.arch) else ".cubin"
        return BuildSpec(label or function, _BUILDER, suffix, self._code_hash, options)

    @cached_property
    def _code_hash(self) -> str:
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("triton_*.py"))]
        return digest(sources, self.toolchain(), self._knobs)

    @cached_property
    def _knobs(self) -> dict[str, str]:
        """Asks the builder for the environment variables that change Triton's code."""
        with WorkerProcess(_BUILDER) as builder:
            try:
                return builder.ask(Knobs(), self.settings.validation.build_seconds)
            except Failure as failure:
                raise PipelineError(f"Triton does not start: {failure.detail}") from None


def _check_offsets(*elements: int) -> None:
    if max(elements) > _MAX_ELEMENTS:
        raise Failure("unsupported", "an operand is too large for 32-bit offsets")


def _tiles(rows: int, columns: int, parameters: dict[str, int]) -> int:
    return -(-rows // parameters["tile_m"]) * -(-columns // parameters["tile_n"])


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
        return stage * (max(self.stages - 1, 1) if is_amd(arch) else self.stages)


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

"""The `triton` family: one source for AMD and NVIDIA, built ahead of time."""

from functools import cached_property
from importlib import metadata, util
from itertools import takewhile
from pathlib import Path

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.measure.builds import BuildSpec, Knobs
from kernel_pipeline.measure.device_worker import COMPARE_BLOCK
from kernel_pipeline.measure.families.base import Capabilities
from kernel_pipeline.measure.families.builtin import BuiltinFamily, Launch
from kernel_pipeline.measure.families.tilings import TritonGrid, configurations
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

    def grid(self, op_type: str, dtype: str, layout: str, device: Device) -> TritonGrid:
        return TritonGrid(self.name_prefix(op_type, dtype, layout), op_type, device)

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

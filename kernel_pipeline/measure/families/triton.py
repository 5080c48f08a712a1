"""The `triton` family: one source for AMD and NVIDIA, built ahead of time."""

from functools import cached_property
from importlib import metadata, util
from itertools import takewhile
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.devices import Device
from kernel_pipeline.measure.builds import Knobs, Recipe
from kernel_pipeline.measure.families.base import Capabilities
from kernel_pipeline.measure.families.builtin import (
    CONV_FIELDS,
    OwnFamily,
    conv_arguments,
    kernel_prefix,
)
from kernel_pipeline.measure.families.configurations import configurations
from kernel_pipeline.measure.messages import Failure, Plan, ProblemSpec, Step
from kernel_pipeline.measure.ops import reference_for
from kernel_pipeline.measure.worker.operands import COMPARE_BLOCK
from kernel_pipeline.measure.worker.process import WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.builtin import AMD_KNOBS
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.ops.gemm import LAYOUTS, contiguous_axes
from kernel_pipeline.runtime.values import digest

_VECTOR = 8  # elements in a 16-byte load
_ADD_BLOCK = 512
_MAX_ELEMENTS = 2**31 - 2**24  # 32-bit offsets, with room for a tile past the edge
_MAX_BUFFER_BYTES = 2**31 - 1
_BUILDER = f"{__name__}_builder"


class TritonFamily(OwnFamily):
    name = "triton"
    on_host = False
    offers: ClassVar = {
        "gemm_universal": Capabilities((), ("fp16", "bf16"), LAYOUTS, GEMM.required),
        "grouped_conv": Capabilities(("forward",), ("fp16", "bf16"), ("nhwgc",), CONV_FIELDS),
    }
    counts_registers = True

    def missing(self, op_type: str | None = None) -> list[str]:
        if util.find_spec("triton"):
            return []
        return ["Triton is not installed: in the checkout, run pip install '.[gpu]'"]

    def toolchain(self) -> str:
        # ROCm's builds of PyTorch bring Triton under other package names.
        package = metadata.packages_distributions().get("triton", ["triton"])[0]
        return f"triton {metadata.version(package)}"

    def toolchain_for(self, device: Device) -> str:
        # Builds for AMD before revision 2 had no pointer ranges, and so are other code.
        name = self.toolchain() + ("+build2" if is_amd(device.arch) else "")
        knobs = ", ".join(f"{knob}={value}" for knob, value in sorted(self._knobs.items()))
        return f"{name} ({knobs})" if knobs else name

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[str]:
        prefix = kernel_prefix(self.name, op_type, dtype, layout)
        return [prefix + each.name for each in configurations(op_type, device)]

    def recipes(self, kernel: str, work: ProblemSpec, device: Device) -> list[Recipe]:
        if work.op_type == "grouped_conv":
            return [self._conv_recipe(kernel, work, device)]
        p = self.parameters(kernel, work)
        m, n, k = (work.fields[name] for name in "mnk")
        split, pointer = p["split_k_factor"], f"*{work.dtype}"
        if max(m * k, k * n, m * n * split) > _MAX_ELEMENTS:
            raise Failure("unsupported", "an operand is too large for 32-bit offsets")
        partial_bytes = 4 * split * m * n
        # Alignment is promised at build time, so each pattern of it is a build of its own.
        aligned = [
            axis for axis in contiguous_axes(work.layout) if work.fields[axis] % _VECTOR == 0
        ]
        main = self._recipe(
            kernel,
            device,
            "gemm",
            {"a": pointer, "b": pointer, "c": pointer if split == 1 else "*fp32"}
            | dict.fromkeys("mnk", "i32"),
            {
                **{name.upper(): p[name] for name in ("tile_m", "tile_n", "tile_k")},
                "SPLIT_K": split,
                "A_ROW_MAJOR": work.layout[0] == "r",
                "B_ROW_MAJOR": work.layout[1] == "r",
            },
            aligned,
            {"a": 2 * m * k, "b": 2 * k * n, "c": 2 * m * n if split == 1 else partial_bytes},
            _launch_options(p, device),
        )
        if split == 1:
            return [main]
        types = {"partial": "*fp32", "c": pointer, "count": "i32"}
        constants = {"SPLIT_K": split, "BLOCK": _ADD_BLOCK}
        whole = ["count"] if m * n % _VECTOR == 0 else []
        sizes = {"partial": partial_bytes, "c": 2 * m * n}
        adder = self._recipe("add_splits", device, "add_splits", types, constants, whole, sizes)
        return [main, adder]

    def plan(self, kernel: str, work: ProblemSpec, device: Device) -> Plan:
        p = self.parameters(kernel, work)
        main, *adder = map(self.builds.step, self.recipes(kernel, work, device))
        if work.op_type == "grouped_conv":
            sizes = conv_arguments(work)
            tiles = -(-sizes["pixels"] // p["tile_m"]) * -(-sizes["channels_out"] // p["tile_n"])
            return Plan([_launch(main, tiles * sizes["groups"], 1, "a", "b", "c", *sizes.values())])
        m, n, k = (work.fields[name] for name in "mnk")
        split = p["split_k_factor"]
        tiles = -(-m // p["tile_m"]) * -(-n // p["tile_n"])
        if not adder:
            return Plan([_launch(main, tiles, 1, "a", "b", "c", m, n, k)])
        steps = [
            _launch(main, tiles, split, "a", "b", "scratch", m, n, k),
            _launch(adder[0], -(-m * n // _ADD_BLOCK), 1, "scratch", "c", m * n),
        ]
        return Plan(steps, scratch_bytes=4 * split * m * n)

    def comparer(self, dtype: str, device: Device) -> Recipe:
        types = {"c": f"*{dtype}", "expected": "*fp32", "wrong": "*i32", "count": "i32"}
        types |= {"relative": "fp32", "absolute": "fp32"}
        return self._recipe(
            "count_wrong", device, "count_wrong", types, {"BLOCK": COMPARE_BLOCK}, [], {}
        )

    def _conv_recipe(self, kernel: str, work: ProblemSpec, device: Device) -> Recipe:
        p, sizes = self.parameters(kernel, work), conv_arguments(work)
        reference = reference_for(work)
        elements = {
            "image": reference.a_size,
            "weights": reference.b_size,
            "out": sizes["pixels"] * work.fields["K"],
        }
        if max(elements.values()) > _MAX_ELEMENTS:
            raise Failure("unsupported", "an operand is too large for 32-bit offsets")
        aligned = list(
            takewhile(lambda name: sizes[name] % _VECTOR == 0, ("channels_in", "channels_out"))
        )
        return self._recipe(
            kernel,
            device,
            "conv",
            dict.fromkeys(elements, f"*{work.dtype}") | dict.fromkeys(sizes, "i32"),
            {name.upper(): p[name] for name in ("tile_m", "tile_n", "tile_k")}
            | {"TAP_BY_TAP": bool(aligned)},
            aligned,
            {name: 2 * count for name, count in elements.items()},
            _launch_options(p, device),
        )

    def _recipe(
        self,
        label: str,
        device: Device,
        function: str,
        types: dict[str, str],
        constants: dict[str, int],
        aligned: list[str],
        buffer_bytes: dict[str, int],
        launch: dict[str, int] | None = None,
    ) -> Recipe:
        pointers = {name: 16 for name, kind in types.items() if kind.startswith("*")}
        small = [name for name, size in buffer_bytes.items() if size <= _MAX_BUFFER_BYTES]
        options = {
            "function": function,
            "arch": device.arch,
            "types": types,
            "constants": constants,
            "divisible": pointers | dict.fromkeys(aligned, _VECTOR),
            "small_buffers": small if is_amd(device.arch) else [],
            "launch": launch or {"num_warps": 4},
        }
        suffix = ".hsaco" if is_amd(device.arch) else ".cubin"
        return Recipe(label, _BUILDER, suffix, self._fingerprint, options)

    @cached_property
    def _fingerprint(self) -> str:
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("triton_*.py"))]
        return digest(sources, self.toolchain(), self._knobs)

    @cached_property
    def _knobs(self) -> dict[str, str]:
        """The environment variables that are set, and that change the code that Triton makes."""
        with WorkerProcess(_BUILDER) as builder:
            try:
                return builder.ask(Knobs(), self.workspace.settings.validation.build_seconds)
            except Failure as failure:
                raise PipelineError(f"Triton does not start: {failure.detail}") from None


def _launch_options(parameters: dict[str, int], device: Device) -> dict[str, int]:
    knobs = {name: parameters[name] for name in AMD_KNOBS if name in parameters}
    if knobs and not is_amd(device.arch):
        raise Failure("build", "its name sets options that Triton has only for AMD GPUs")
    return {name: parameters[name] for name in ("num_warps", "num_stages")} | knobs


def _launch(step: Step, x: int, y: int, *arguments: int | str) -> Step:
    return replace(step, grid=(x, y, 1), arguments=[*arguments, *step.arguments])

"""The `triton` family: one source for AMD and NVIDIA, built ahead of time."""

from functools import cached_property
from importlib import metadata, util
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from kernel_pipeline.files import digest
from kernel_pipeline.hardware.devices import Device
from kernel_pipeline.measure.builds import Builds, Recipe
from kernel_pipeline.measure.families.base import Family, Offer
from kernel_pipeline.measure.messages import Failure, Plan, Step, Work
from kernel_pipeline.measure.operands import COMPARE_BLOCK
from kernel_pipeline.ops.gemm import LAYOUTS, contiguous_axes

_VECTOR = 8  # elements in a 16-byte load
_ADD_BLOCK = 512
_LARGEST_SHARED = 227 * 1024
_MAX_ELEMENTS = 2**31 - 2**24  # 32-bit offsets, with room for a tile past the edge


def _gemm_configurations() -> list[str]:
    names = []

    def add(m: int, n: int, k: int, stages: int, split: int = 1, warps: int = 0) -> None:
        warps = warps or (2 if m * n <= 512 else 4 if m * n <= 128 * 64 else 8)
        while (m + n) * k * 2 * stages > _LARGEST_SHARED:
            stages -= 1
        names.append(f"{m}x{n}x{k}_w{warps}_s{stages}" + (f"_sk{split}" if split > 1 else ""))

    # Two stages suit AMD's 64 KiB of LDS; deeper pipelines suit Hopper.
    for m, n, k, stages in product(
        (16, 32, 64, 128, 256), (32, 64, 128, 256), (32, 64, 128), (2, 4)
    ):
        if m * n <= 128 * 256:
            add(m, n, k, stages)
    for m, n in ((128, 128), (128, 256), (256, 128)):
        add(m, n, 64, stages=3)
    for k, stages in ((32, 4), (64, 3), (64, 5)):
        add(128, 128, k, stages, warps=4)
    # Skinny problems stream B from memory once: they want many loads in flight.
    for m, n in ((16, 16), (16, 32), (16, 64), (32, 32), (64, 32), (64, 64)):
        add(m, n, 256, stages=4)
    for m, n in ((64, 32), (64, 64), (64, 128), (128, 64)):
        add(m, n, 64, stages=7)
    for (m, n, k), split in product(
        ((16, 64, 128), (32, 64, 128), (64, 64, 64), (128, 128, 64)), (2, 4, 8)
    ):
        add(m, n, k, 4, split)
    for (m, n, k), split in product(((16, 64, 128), (64, 64, 64)), (4, 16)):
        add(m, n, k, 2, split)
    return list(dict.fromkeys(names))


class TritonFamily(Family):
    name = "triton"
    on_host = False
    offers = {"gemm_universal": Offer((), ("fp16", "bf16"), LAYOUTS)}  # noqa: RUF012

    def missing(self) -> str | None:
        if util.find_spec("triton"):
            return None
        return "Triton is not installed: in the checkout, run pip install '.[gpu]'"

    def toolchain(self) -> str:
        # ROCm's builds of PyTorch bring Triton under other package names.
        package = metadata.packages_distributions().get("triton", ["triton"])[0]
        return f"triton {metadata.version(package)}"

    def kernels(self, op_type: str, dtype: str, layout: str) -> list[str]:
        return [f"triton_gemm_{dtype}_{layout}_{each}" for each in _gemm_configurations()]

    def recipes(self, kernel: str, work: Work, device: Device) -> list[Recipe]:
        p = self.parameters(kernel, work)
        m, n, k = (work.fields[name] for name in "mnk")
        split, pointer = p["split_k_factor"], f"*{work.dtype}"
        if max(m * k, k * n, m * n * split) > _MAX_ELEMENTS:
            raise Failure("unsupported", "an operand is too large for 32-bit offsets")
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
            {"num_warps": p["num_warps"], "num_stages": p["num_stages"]},
        )
        if split == 1:
            return [main]
        types = {"partial": "*fp32", "c": pointer, "count": "i32"}
        constants = {"SPLIT_K": split, "BLOCK": _ADD_BLOCK}
        whole = ["count"] if m * n % _VECTOR == 0 else []
        return [main, self._recipe("add_splits", device, "add_splits", types, constants, whole)]

    def plan(self, kernel: str, work: Work, device: Device, builds: Builds) -> Plan:
        p = self.parameters(kernel, work)
        m, n, k = (work.fields[name] for name in "mnk")
        main, *adder = map(builds.step, self.recipes(kernel, work, device))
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
            "count_wrong", device, "count_wrong", types, {"BLOCK": COMPARE_BLOCK}, []
        )

    def _recipe(
        self,
        label: str,
        device: Device,
        function: str,
        types: dict[str, str],
        constants: dict[str, int],
        aligned: list[str],
        launch: dict[str, int] | None = None,
    ) -> Recipe:
        pointers = {name: 16 for name, kind in types.items() if kind.startswith("*")}
        options = {
            "function": function,
            "arch": device.arch,
            "wave_size": device.wavefront_size,
            "types": types,
            "constants": constants,
            "divisible": pointers | dict.fromkeys(aligned, _VECTOR),
            "launch": launch or {"num_warps": 4},
        }
        suffix = ".hsaco" if device.arch.startswith("gfx") else ".cubin"
        return Recipe(label, f"{__name__}_builder", suffix, self._fingerprint, options)

    @cached_property
    def _fingerprint(self) -> str:
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("triton_*.py"))]
        return digest(sources, self.toolchain())


def _launch(step: Step, x: int, y: int, *arguments: int | str) -> Step:
    return replace(step, grid=(x, y, 1), arguments=[*arguments, *step.arguments])

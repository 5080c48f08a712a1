"""The `cpu` family: C kernels, built with `cc` for each configuration."""

import os
import shlex
import shutil
import subprocess
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.host import processor_facts
from kernel_pipeline.measure.builds import Recipe
from kernel_pipeline.measure.families.base import Capabilities
from kernel_pipeline.measure.families.builtin import (
    CONV_FIELDS,
    OwnFamily,
    conv_arguments,
    kernel_prefix,
)
from kernel_pipeline.measure.messages import Failure, Plan, ProblemSpec
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.values import digest

_MAX_PANEL = 2**18  # elements; the panel lies on the stack


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


class CpuFamily(OwnFamily):
    name = "cpu"
    on_host = True
    offers: ClassVar = {
        "gemm_universal": Capabilities((), ("fp32",), ("rrr", "rcr", "crr", "ccr"), GEMM.required),
        "grouped_conv": Capabilities(("forward",), ("fp32",), ("nhwgc",), CONV_FIELDS),
    }

    def missing(self, op_type: str | None = None) -> list[str]:
        if shutil.which(compiler()[0]):
            return []
        return [f"no C compiler ({compiler()[0]}): install gcc or clang, or set CC"]

    def toolchain(self) -> str:
        answer = subprocess.run([*compiler(), "--version"], capture_output=True, text=True)
        return answer.stdout.partition("\n")[0].strip() or "cc"

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[str]:
        tiles = product((1, 2, 4, 6, 8), (16, 32, 64), (64, 256))
        prefix = kernel_prefix(self.name, op_type, dtype, layout)
        return [f"{prefix}{m}x{n}x{k}" for m, n, k in tiles]

    def recipes(self, kernel: str, work: ProblemSpec, device: Device) -> list[Recipe]:
        tile = self.parameters(kernel, work)
        if (
            min(tile.values()) < 1
            or tile["tile_m"] > 32
            or tile["tile_n"] * tile["tile_k"] > _MAX_PANEL
        ):
            raise Failure("build", "the tile is empty or too large")
        defines = {name.upper(): value for name, value in tile.items()}
        defines |= {
            "A_ROW_MAJOR": int(work.layout[0] == "r"),
            "B_ROW_MAJOR": int(work.layout[1] == "r"),
        }
        entry = "conv" if work.op_type == "grouped_conv" else "gemm"
        options: dict[str, Any] = {"source": f"cpu_{entry}.c", "entry": entry, "defines": defines}
        return [Recipe(kernel, f"{__name__}_builder", ".so", self._fingerprint, options)]

    def plan(self, kernel: str, work: ProblemSpec, device: Device) -> Plan:
        step = self.builds.step(self.recipes(kernel, work, device)[0])
        sizes = conv_arguments(work) if work.op_type == "grouped_conv" else work.fields
        return Plan([replace(step, arguments=["a", "b", "c", *sizes.values()])])

    @cached_property
    def _fingerprint(self) -> str:
        # Builds are for this very processor, and a workspace may be shared between hosts.
        features = [processor_facts().get(key) for key in ("model name", "flags", "Features")]
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("cpu_*.*"))]
        return digest(sources, self.toolchain(), compiler(), features)

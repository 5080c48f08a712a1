"""The `cpu` family: C kernels, built with `cc` for each configuration."""

import os
import platform
import shlex
import shutil
import subprocess
from functools import cached_property
from itertools import product
from pathlib import Path

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.hardware import processor_facts
from kernel_pipeline.measure.builds import COMMAND_BUILDER, OUTPUT, BuildSpec
from kernel_pipeline.measure.families.base import Capabilities
from kernel_pipeline.measure.families.builtin import BuiltinFamily, Launch
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.ops import CONV_FIELDS, MEASURABLE_OPS
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.values import digest

_CAPABILITIES = {
    "gemm_universal": Capabilities((), ("fp32",), ("rrr", "rcr", "crr", "ccr"), GEMM.required),
    "grouped_conv": Capabilities(("forward",), ("fp32",), ("nhwgc",), CONV_FIELDS),
}
_MAX_PANEL = 2**18  # elements; the panel lies on the stack


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


class CpuFamily(BuiltinFamily):
    name = "cpu"
    capabilities = _CAPABILITIES
    on_host = True

    def missing(self, op_type: str | None = None) -> list[str]:
        if shutil.which(compiler()[0]):
            return []
        return [f"no C compiler ({compiler()[0]}): install gcc or clang, or set CC"]

    def toolchain(self, device: Device | None = None) -> str:
        answer = subprocess.run([*compiler(), "--version"], capture_output=True, text=True)
        return answer.stdout.partition("\n")[0].strip() or "cc"

    def variations(self, op_type: str, device: Device) -> dict[str, dict[str, int]]:
        tiles = product((1, 2, 4, 6, 8), (16, 32, 64), (64, 256))
        return {f"{m}x{n}x{k}": {"tile_m": m, "tile_n": n, "tile_k": k} for m, n, k in tiles}

    def launches(
        self, label: str, parameters: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        m, n, k = (parameters[f"tile_{axis}"] for axis in "mnk")
        if min(m, n, k) < 1 or m > 32 or n * k > _MAX_PANEL:
            raise Failure("build", "the tile is empty or too large")
        defines = {name.upper(): value for name, value in parameters.items()}
        defines["A_ROW_MAJOR"] = int(problem.layout[0] == "r")
        defines["B_ROW_MAJOR"] = int(problem.layout[1] == "r")
        op = MEASURABLE_OPS[problem.op_type]
        native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
        command = [
            *compiler(),
            *("-O3", native, "-ffp-contract=fast", "-shared", "-fPIC"),
            *(f"-D{name}={value}" for name, value in defines.items()),
            *("-o", OUTPUT, str(Path(__file__).with_name(f"cpu_{op.short_name}.c"))),
        ]
        options = {"command": command, "entry": op.short_name}
        build = BuildSpec(label, COMMAND_BUILDER, ".so", self._code_hash, options)
        return [Launch(build, ["a", "b", "c", *op.arguments(problem).values()])]

    @cached_property
    def _code_hash(self) -> str:
        # Builds are for this very processor, and a workspace may be shared between hosts.
        features = [processor_facts().get(key) for key in ("model name", "flags", "Features")]
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("cpu_*.*"))]
        return digest(sources, self.toolchain(), features)

"""The child process that compiles Triton kernels ahead of time. It needs no GPU."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import triton
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernel_pipeline.common.hardware import arch_defaults, is_amd
from kernel_pipeline.measure.builds import BuildRequest, Knobs
from kernel_pipeline.measure.families import triton_kernels
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import serve

_DIAGNOSTIC_KNOBS = re.compile(
    "DUMP|PRINT|TIMING|DIAGNOSTICS|DEBUG_ONLY|LLVM_DEBUG|REPRODUCER|STACKTRACE|FRONT_END"
    "|ALWAYS_COMPILE|STORE_BINARY|LIBHIP|LIBCUDA|CUOBJDUMP|NVDISASM|LINE_INFO"
)


def compile_kernel(options: dict) -> triton.compiler.CompiledKernel:
    function = getattr(triton_kernels, options["function"])
    constants = options["constants"]
    arch = options["arch"]
    signature = {name: options["types"].get(name, "constexpr") for name in function.arg_names}
    promises = {
        (function.arg_names.index(name),): [["tt.divisibility", divisor]]
        for name, divisor in options["divisible"].items()
    }
    # As in Triton's own launcher. A masked load is then a buffer load, and not a branch.
    for name in options["small_buffers"] if knobs.amd.use_buffer_ops else []:
        promises[(function.arg_names.index(name),)].append(["tt.pointer_range", 32])
    target = ("hip", arch) if is_amd(arch) else ("cuda", int(arch.removeprefix("sm_")))
    return triton.compile(
        ASTSource(function, signature, constants, promises),
        target=GPUTarget(*target, arch_defaults(arch)["wavefront_size"]),
        options=options["launch"],
    )


def build(request: BuildRequest) -> dict[str, object]:
    # Triton's own cache would keep a second copy of every stage, without limit.
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as scratch:
        os.environ["TRITON_CACHE_DIR"] = scratch
        try:
            kernel = compile_kernel(request.options)
        except Exception as error:  # Triton raises many kinds
            # After ptxas's own words comes a command to repeat it, whose files are gone by then.
            cause = str(error).partition("Repro command:")[0]
            lines = cause.strip().splitlines() or [type(error).__name__]
            raise Failure("build", lines[-1][:300]) from None
        Path(request.output).write_bytes(kernel.kernel)
    facts = kernel.metadata
    if getattr(facts, "global_scratch_size", 0) or getattr(facts, "profile_scratch_size", 0):
        raise Failure("build", "it needs Triton's scratch memory")
    return {
        "entry": facts.name,
        "arguments": ["null", "null"],  # Triton appends the two scratch pointers
        "threads": facts.num_warps * facts.warp_size,
        "shared_bytes": facts.shared,
        **_register_use(kernel, request.output),
    }


def _register_use(kernel: triton.compiler.CompiledKernel, binary: str) -> dict[str, int]:
    """Counts registers and spills, which Triton itself learns only from an attached GPU."""
    if "amdgcn" in kernel.asm:
        counts = dict(
            re.findall(r"\.(vgpr_count|vgpr_spill_count): +([0-9]+)", kernel.asm["amdgcn"])
        )
        return {"registers": int(counts["vgpr_count"]), "spills": int(counts["vgpr_spill_count"])}
    command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
    counts = dict(
        re.findall(r"\b(REG|STACK):([0-9]+)", subprocess.check_output(command, text=True))
    )
    return {"registers": int(counts["REG"]), "spills": int(counts["STACK"]) // 4}


def knobs_in_force() -> dict[str, str]:
    """Returns the environment variables that are set, and that change Triton's code."""
    groups = (knobs.amd, knobs.nvidia, knobs.language, knobs.compilation)
    names = [knob.key for group in groups for knob in group.knob_descriptors.values()]
    names += [*get_cache_invalidating_env_vars(), "TRITON_DEBUG", "TRITON_INSTRUMENTATION_MODE"]
    return {n: os.environ[n] for n in names if n in os.environ and not _DIAGNOSTIC_KNOBS.search(n)}


if __name__ == "__main__":
    serve(
        BuildRequest | Knobs,
        lambda request: build(request) if isinstance(request, BuildRequest) else knobs_in_force(),
    )

"""The child process that compiles Triton kernels ahead of time. It needs no GPU."""

import os
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernel_pipeline.measure.builds import Order
from kernel_pipeline.measure.child import serve
from kernel_pipeline.measure.families import triton_kernels
from kernel_pipeline.measure.messages import Failure


def compile_kernel(options: dict) -> triton.compiler.CompiledKernel:
    function = getattr(triton_kernels, options["function"])
    constants, arch = options["constants"], options["arch"]
    signature = {name: options["types"].get(name, "constexpr") for name in function.arg_names}
    promises = {
        (function.arg_names.index(name),): [["tt.divisibility", divisor]]
        for name, divisor in options["divisible"].items()
    }
    on_amd = arch.startswith("gfx")
    target = ("hip", arch) if on_amd else ("cuda", int(arch.removeprefix("sm_")))
    return triton.compile(
        ASTSource(function, signature, constants, promises),
        target=GPUTarget(*target, options["wave_size"]),
        options=options["launch"],
    )


def build(order: Order) -> dict[str, object]:
    # Triton's own cache would keep a second copy of every stage, without limit.
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as scratch:
        os.environ["TRITON_CACHE_DIR"] = scratch
        try:
            kernel = compile_kernel(order.options)
        except Exception as error:  # Triton raises many kinds
            lines = str(error).strip().splitlines() or [type(error).__name__]
            raise Failure("build", lines[-1][:300]) from None
        Path(order.output).write_bytes(kernel.kernel)
    facts = kernel.metadata
    if getattr(facts, "global_scratch_size", 0) or getattr(facts, "profile_scratch_size", 0):
        raise Failure("build", "it needs Triton's scratch memory")
    return {
        "entry": facts.name,
        "arguments": ["null", "null"],  # Triton appends the two scratch pointers
        "threads": facts.num_warps * order.options["wave_size"],
        "shared_bytes": facts.shared,
    }


if __name__ == "__main__":
    serve(Order, build)

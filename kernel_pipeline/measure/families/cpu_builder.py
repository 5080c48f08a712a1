"""The child process that compiles C kernels."""

import platform
from pathlib import Path

from kernel_pipeline.measure.builds import BuildRequest, run_compiler
from kernel_pipeline.measure.families.cpu import compiler
from kernel_pipeline.measure.worker.process import serve


def build(request: BuildRequest) -> dict[str, object]:
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    command = [
        *compiler(),
        *("-O3", native, "-ffp-contract=fast", "-shared", "-fPIC"),
        *(f"-D{name}={int(value)}" for name, value in request.options["defines"].items()),
        *("-o", request.output, str(Path(__file__).with_name(request.options["source"]))),
    ]
    run_compiler(command)
    return {"entry": request.options["entry"], "arguments": []}


if __name__ == "__main__":
    serve(BuildRequest, build)

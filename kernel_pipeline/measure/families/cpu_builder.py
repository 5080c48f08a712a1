"""The child process that compiles C kernels."""

import platform
import subprocess
from pathlib import Path

from kernel_pipeline.measure.builds import BuildRequest
from kernel_pipeline.measure.families.cpu import compiler
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.worker.process import serve


def build(request: BuildRequest) -> dict[str, object]:
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    command = [
        *compiler(),
        *("-O3", native, "-ffp-contract=fast", "-shared", "-fPIC"),
        *(f"-D{name}={int(value)}" for name, value in request.options["defines"].items()),
        *("-o", request.output, str(Path(__file__).with_name(request.options["source"]))),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        cause = (errors or [result.stderr.strip() or f"exit status {result.returncode}"])[0]
        raise Failure("build", cause[-300:])
    return {"entry": request.options["entry"], "arguments": []}


if __name__ == "__main__":
    serve(BuildRequest, build)

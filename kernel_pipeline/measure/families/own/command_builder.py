"""The child process that runs a family's `build`."""

from pathlib import Path

from kernel_pipeline.measure.builds import OUTPUT, BuildRequest, run_compiler
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.worker.process import serve


def build(request: BuildRequest) -> dict[str, object]:
    command = [each.replace(OUTPUT, request.output) for each in request.options["command"]]
    run_compiler(command, Path(request.options["folder"]))
    if not Path(request.output).exists():
        raise Failure("build", "it wrote nothing to {output}")
    return {"entry": "", "arguments": []}


if __name__ == "__main__":
    serve(BuildRequest, build)

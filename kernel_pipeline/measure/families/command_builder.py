"""The child process that runs a build command: a C compiler, or the `build` of a user's family."""

import math
from pathlib import Path

from kernel_pipeline.measure.builds import OUTPUT, BuildRequest
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import line_with, run_command, serve

_ERROR = "error"


def build(request: BuildRequest) -> dict[str, object]:
    options = request.options
    command = [argument.replace(OUTPUT, request.output) for argument in options["command"]]
    _run_compiler(command, Path(options["folder"]) if "folder" in options else None)
    if not Path(request.output).exists():
        raise Failure("build", "it wrote nothing to {output}")
    return {"entry": options.get("entry", ""), "arguments": []}


def _run_compiler(command: list[str], folder: Path | None) -> None:
    """Raises Failure with the compiler's first error."""
    try:
        finished = run_command(command, {}, folder, math.inf, [_ERROR])  # the parent has a limit
    except Failure as failure:
        raise Failure("build", failure.detail) from None
    if finished.code:
        output = finished.errors.strip() or finished.out.strip()
        first_error = finished.earlier.get(_ERROR) or line_with(_ERROR, output)
        raise Failure("build", first_error or output[-300:] or f"exit status {finished.code}")


if __name__ == "__main__":
    serve(BuildRequest, build)

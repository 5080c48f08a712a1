"""What a user asks of a model, and the CSV that answers."""

from pathlib import Path

from kernel_pipeline.cli.terminal import warn
from kernel_pipeline.pipeline.questions import Asked, read_problem_file
from kernel_pipeline.runtime.questions import ProblemReader


def ask_by_file(reader: ProblemReader, path: Path) -> Asked:
    return read_problem_file(reader, path, warn)

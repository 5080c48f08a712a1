"""What the libraries' scripts of `sweep --commands` share, and the logs that they print."""

import os
import shlex
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.timings.frames import group_codes

SCRIPT_MARKER = "#!/bin/sh\n# Written by kernel-pipeline."
_LONGEST_SHORTLIST = 24
_FULL_GRID = 0.8
_FEW_PROBLEMS = 10


def script_of(about: str, commands: Iterable[Sequence[object]]) -> str:
    """Writes one command a line. It goes on after a failure, which is a result too."""
    lines = (shlex.join(map(str, words)) for words in commands)
    return "\n".join([f"{SCRIPT_MARKER} {about}", *lines]) + "\n"


def is_script(path: Path, _content: object = None) -> bool:
    return path.is_file() and streams.head(path).startswith(SCRIPT_MARKER)


def log_of(script: Path) -> Path:
    """Names a log that no file has yet: the shell would overwrite it with no question."""
    logs = (script.with_name(f"{script.stem}{f'-{n}' * (n > 1)}.log") for n in count(1))
    return next(log for log in logs if log != script and not os.path.lexists(log))


def is_shortlist(rows: pd.DataFrame, fields: Sequence[str]) -> bool:
    """Whether kernels that were each timed by name are a chosen few, and no sweep of them all."""
    problem, kernel = group_codes(rows, fields), group_codes(rows, ["kernel_name"])
    counts = pd.Series(kernel).groupby(problem).nunique().to_numpy()
    is_grid = len(counts) >= _FEW_PROBLEMS and counts.mean() >= _FULL_GRID * (kernel.max() + 1)
    return bool(1 < np.median(counts) <= _LONGEST_SHORTLIST and not is_grid)

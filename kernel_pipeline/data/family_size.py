"""Counts the kernels that a family's file allows, without listing them."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from kernel_pipeline.common.family_file import FamilyFile, family_paths, read_family
from kernel_pipeline.common.files import mark_of
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import op_and_family, safe_name

_MOST_ROWS = 200_000


def family_size(settings: Settings, key: str) -> int:
    """Counts the kernels in the file of a model key's family. 0 if no sound file tells."""
    op_type, family = op_and_family(key)
    path = family_paths(settings).get(family)
    try:
        return _size_in(path, op_type, mark_of(path)) if path else 0
    except (PipelineError, OSError):  # the settings check tells of it
        return 0


@lru_cache(maxsize=256)
def _size_in(path: Path, op_type: str, mark: str) -> int:
    """Reads and counts a file. `mark` keys the cache."""
    file = read_family(path)
    return count_configurations(file) if safe_name(file.op) == op_type else 0


def count_configurations(file: FamilyFile) -> int:
    """Counts the configurations that `where` allows: by sampling, where they are too many.

    Each condition filters the survivors of the last, so a rare configuration is still found.
    """
    axes = file.parameters
    random = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {}
    rows = 1
    count = math.prod(len(axis.choices) for axis in axes.values())
    for condition in (each for each in file.conditions if set(each.names) <= set(axes)):
        if not count:
            break
        for name in (name for name in condition.names if name not in columns):
            size = len(axes[name].choices)
            if rows * size <= _MOST_ROWS:
                earlier, own = np.divmod(np.arange(rows * size), size)
            else:
                earlier, own = random.integers([[rows], [size]], size=(2, _MOST_ROWS))
            columns = {other: values[earlier] for other, values in columns.items()}
            columns[name] = axes[name].values_at(own)
            rows = len(own)
        kept = np.broadcast_to(condition(columns) != 0, rows)
        columns = {name: values[kept] for name, values in columns.items()}
        count = count * int(kept.sum()) // rows
        rows = int(kept.sum())
    return count

"""Counts the kernels that a family's file allows, without listing them."""

from functools import lru_cache
from pathlib import Path

from kernel_pipeline.common.files import mark_of
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.own.configurations import count_configurations
from kernel_pipeline.measure.families.own.file import family_paths, read_family
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import op_and_family, safe_name

_COUNTLESS = 10**18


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
    return min(count_configurations(file), _COUNTLESS) if safe_name(file.op) == op_type else 0

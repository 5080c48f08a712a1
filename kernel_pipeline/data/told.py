"""What a family's file tells a model, beside the timings: its tiling and its conditions."""

from dataclasses import replace
from typing import Any

from kernel_pipeline.common.family_file import BUILT_IN, family_paths, read_family
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.model_key import ModelKey


def told_of(key: ModelKey, settings: Settings) -> dict[str, Any]:
    """Gives the fields of DatasetInfo that the key's family sets. Raises if its file is wrong."""
    path = family_paths(settings).get(key.family)
    if path is None or key.family in BUILT_IN or (file := read_family(path)).op != key.op_type:
        return {}
    told = {
        "as_gemm": file.as_gemm and file.as_gemm.told(),
        "conditions": [each.text for each in file.conditions],
    }
    return {name: value for name, value in told.items() if value}


def as_told(data: TrainingSet, settings: Settings) -> TrainingSet:
    """Adds what the family's file tells. That outranks any sidecar."""
    return replace(data, about=data.about.model_copy(update=told_of(data.about.key, settings)))

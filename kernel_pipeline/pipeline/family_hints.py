"""What a family's file declares beside the timings: its tiling and its conditions."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.user.file import (
    BUILT_IN,
    FamilyFile,
    family_paths,
    read_family,
)
from kernel_pipeline.runtime.names import parse_name

if TYPE_CHECKING:
    from kernel_pipeline.timings.training_set import TrainingSet


def family_file(family: str, op_type: str, settings: Settings) -> FamilyFile | None:
    """Reads a family's file, if there is one for this op. Raises if it is wrong."""
    path = family_paths(settings).get(family)
    if path is None or family in BUILT_IN or (file := read_family(path)).op != op_type:
        return None
    return file


def removed_kernels(file: FamilyFile, names: Iterable[str]) -> list[str]:
    """Finds the kernels of earlier sweeps that have a value which the file no longer lists."""

    def is_out(name: str) -> bool:
        naming = file.naming_parameter
        values = {naming: name} if naming else parse_name(name).parameters
        return any(
            file.parameters[n].member(values[n]) is None for n in values if n in file.parameters
        )

    return list(filter(is_out, names))


def hints_of(file: FamilyFile | None) -> dict[str, Any]:
    """Returns the fields of DatasetInfo that a family's file sets."""
    if file is None:
        return {}
    hints = {
        "as_gemm": file.as_gemm.formulas() if file.as_gemm else None,
        "conditions": [condition.text for condition in file.conditions],
    }
    return {name: value for name, value in hints.items() if value}


def with_family_hints(data: "TrainingSet", settings: Settings) -> "TrainingSet":
    """Adds what the family's file declares. That outranks any sidecar."""
    key = data.about.key
    hints = hints_of(family_file(key.family, key.op_type, settings))
    return replace(data, about=data.about.model_copy(update=hints))

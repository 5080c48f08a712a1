"""Reads a table of timings for one model, without adding it to anything."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.tables import read_file, read_frame, timed_by_key
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.device_resolution import DeviceUnknown
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.frames import follows_kernel, problem_ids
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet


def read_table(
    table: Path | pd.DataFrame,
    source: Sidecar,
    settings: Settings,
    devices: Sequence[str],
    warn: Warn,
    weight: str = "",
) -> Normalized:
    """Normalizes a table. One that names no device is taken for the models', if they have one."""

    def read(said: Sidecar) -> Normalized:
        if isinstance(table, Path):
            return read_file(table, said, settings, warn, carried=weight)
        return read_frame(table, said, settings, warn, carried=weight)

    try:
        found = read(source)
    except DeviceUnknown:
        if len(set(devices)) != 1:
            raise
        found = read(source.over(Sidecar(device=devices[0])))
    errors = found.rows["error"]
    if len(unreadable := errors[kinds(errors) == UNREADABLE]):
        warn(f"{counted(len(unreadable), 'row', 'is')} left out: {some_of(unreadable, 3)}")
    if weight and not locate(weight, list(found.rows)):
        raise WrongCall(f"the table has no column {weight!r} to weight by")
    return found


def own_rows(table: Normalized, key: ModelKey, warn: Warn) -> tuple[ModelKey, Normalized]:
    """Finds the rows of the model key that is most like `key`."""
    tables = timed_by_key(table, "it")
    gaps = {own: _differences(own, key) for own in tables}
    fewest = min(map(len, gaps.values()))
    nearest = [key] if key in tables else [own for own in tables if len(gaps[own]) == fewest]
    if len(nearest) > 1:
        raise PipelineError(f"it has no rows for {key}, only for {some_of(tables, 20)}")
    (own,) = nearest
    if gaps[own]:
        warn(f"the table is not of this model: {'; '.join(gaps[own])}")
    if others := [str(each) for each in tables if each != own]:
        warn(f"the table's rows of other models are left out: {some_of(others)}")
    return own, tables[own]


def without_kernel_columns(table: Normalized, selector: Selector) -> Normalized:
    """Takes out of the problem each column that only tells its kernels apart.

    The model's own drops may have had a sidecar that said so.
    """
    rows = table.rows
    names = selector.model.domain.names(selector.features.op)
    fields = {locate(name, table.problem_columns) for name in names}

    def is_of_kernel(name: str) -> bool:
        if name in fields:
            return False
        is_parameter = bool(locate(name, selector.model.kernels.parameter_names))
        return is_parameter or (rows[name].nunique() > 1 and follows_kernel(rows, name))

    return replace(table, problem_columns=list(filterfalse(is_of_kernel, table.problem_columns)))


def weights_in(table: Normalized, name: str, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """Reads the weight of some problems of the merged table. One row of each may give it."""
    column = table.rows[locate(name, list(table.rows))]
    values, bad = cells.numbers(column)
    sound = (kinds(table.rows["error"]) != UNREADABLE).to_numpy()
    if (wrong := sound & (bad | (values < 0) | np.isinf(values))).any():
        raise PipelineError(f"{name} must be a number from 0, not {str(column[wrong].iloc[0])!r}")
    op = shape_for(data.about.key.op_type, table.problem_columns)
    ids = problem_ids(table.rows.loc[sound, table.problem_columns], op)
    found = pd.Series(values[sound]).groupby(ids).agg(["min", "max"]).loc[data.problems.index[rows]]
    for faulty, fault in (
        (found["min"].isna(), "is empty"),
        (found["min"] < found["max"], "differs between the rows"),
    ):
        if faulty.any():
            problem = data.describe(rows[faulty.argmax()])
            raise PipelineError(
                f"{name} {fault} for {problem}. Give each problem one weight, or use a workload,"
                " whose counts add up"
            )
    if not found["min"].any():
        raise PipelineError(f"every {name} is 0")
    return found["min"].to_numpy()


def _differences(own: ModelKey, key: ModelKey) -> list[str]:
    theirs = key.parts()
    return [
        f"its {part} is {word}, and the model's {theirs[part]}"
        for part, word in own.parts().items()
        if theirs.get(part, word) != word and word != "generic"
    ]

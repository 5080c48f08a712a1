"""Chooses the features of a new model from its training set."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernel_pipeline.common.as_gemm import complete_tiling, in_columns
from kernel_pipeline.runtime.columns import Columns, Encoding, name_parts, take
from kernel_pipeline.runtime.expressions import parsed
from kernel_pipeline.runtime.features import FeatureNames, Features
from kernel_pipeline.runtime.geometry import CostModel, Tiling, tiles_of
from kernel_pipeline.runtime.model_key import DeviceProperties
from kernel_pipeline.runtime.names import distinct_parameters
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.tiling_search import search_tiling

_MAX_LEVELS = 48
_MEMORY_PASSES = 2
_MOST_OPAQUE_KERNELS = 64
_LEAST_COMPLETE_PROBLEMS = 50


def features_for(data: TrainingSet) -> Features:
    """Describes the data's columns, and takes every feature that they allow."""
    key = data.about.key
    fields = columns_of(data.problems)
    parameters = columns_of(data.kernels)
    distinct_kernels = len(data.kernels.drop_duplicates()) if parameters else 1
    reads_names = distinct_kernels < len(data.kernels)
    encoded = {name: parameters[name] for name in distinct_parameters(parameters)}
    if reads_names:
        encoded |= name_parts(list(data.kernels.index))
    device = data.about.device.properties(key.dtype)
    features = Features(
        key=key,
        device=device,
        problem_columns=list(fields),
        text_columns=_text_columns(fields),
        problem_encoding=_encoding(fields),
        kernel_columns=list(parameters),
        kernel_text_columns=_text_columns(parameters),
        kernel_encoding=_encoding(encoded),
        reads_names=reads_names,
        model_tiles=[],
        cost_model=cost_model(device),
        names=FeatureNames([], [], []),
        conditions=list(usable_conditions(data).values()),
        reads_divisors=has_opaque_kernels(data),
    )
    # An op that is only described as a GEMM may well be bound by memory, which no tile can help.
    by_memory = replace(
        features, cost_model=replace(features.cost_model, memory_passes=_MEMORY_PASSES)
    )
    if tiling := _tiling(data, by_memory, fields | parameters):
        features = replace(by_memory, tiling=tiling)
    is_tiled = features.tiling or features.op.required
    if is_tiled and (tiles := features.tiles(parameters, len(data.kernels))):
        rows = np.column_stack(tiles)
        distinct_tiles = np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0)
        features = replace(features, model_tiles=distinct_tiles.tolist())
    names = features.available(take(fields, slice(1)), kernel_table(data.kernels.head(1)))
    return replace(features, names=names)


def has_opaque_kernels(data: TrainingSet) -> bool:
    """Whether the data lists which apply of a few kernels with no parameters.

    These are a library's solvers. Each has a separate test, which says nothing of another's.
    """
    complete = np.count_nonzero(data.absent_means("unsupported"))
    is_few = len(data.kernels) <= _MOST_OPAQUE_KERNELS
    return data.kernels.columns.empty and is_few and bool(complete >= _LEAST_COMPLETE_PROBLEMS)


def declared_tiling(data: TrainingSet) -> dict[str, str] | None:
    """Completes the data's `as_gemm`. Raises ValueError if it does not fit the columns."""
    declared = data.about.as_gemm
    return complete_tiling(declared, *_numbers_and_texts(data)) if declared else None


def _tiling(data: TrainingSet, features: Features, columns: Columns) -> Tiling | None:
    """Returns the declared tiling, or else searches for one if no parameter has a usual name."""
    declared = None
    with suppress(ValueError):  # the version's notes say why
        declared = declared_tiling(data)
    if not declared and features.op.required and tiles_of(columns_of(data.kernels)):
        return None
    if not (expressions := declared or search_tiling(data, features)):
        return None
    names = (name for text in expressions.values() for name in parsed(text).names)
    known = {name: np.sort(columns[name][np.isfinite(columns[name])]) for name in names}
    typical = {name: float(v[len(v) // 2]) if len(v) else 1.0 for name, v in known.items()}
    return Tiling(expressions, typical, is_inferred=not declared)


def usable_conditions(data: TrainingSet) -> dict[str, str]:
    """Spells each of the family's conditions in the data's columns, if the data has them."""
    conditions = {}
    for text in data.about.conditions:
        with suppress(ValueError):
            conditions[text] = in_columns(text, *_numbers_and_texts(data)).text
    return conditions


def _numbers_and_texts(data: TrainingSet) -> tuple[list[str], list[str]]:
    columns = columns_of(data.problems.head(1)) | columns_of(data.kernels.head(1))
    texts = _text_columns(columns)
    return [name for name in columns if name not in texts], texts


def cost_model(device: DeviceProperties) -> CostModel:
    """Returns the constants of the analytic costs. Typical figures stand in for unknown ones."""
    tflops = device.peak_tflops or (0.1 if device.is_host else 2.0 * device.num_cus)
    gb_s = device.memory_gb_s or (20 if device.is_host else 1000)
    return CostModel(
        flops_per_cu=tflops * 1e6 / device.num_cus,
        memory_bytes=gb_s * 1e3,
        load_bytes_per_cu=1e5,
        cache_gain=2,
        step_latency=0.5,
        round_latency=2,
        launch=3,
    )


def _text_columns(columns: Columns) -> list[str]:
    return [name for name, values in columns.items() if values.dtype == object]


def _encoding(columns: Columns) -> Encoding:
    numbers = []
    levels = {}
    for name, values in sorted(columns.items()):
        if values.dtype != object:
            if len(np.unique(values)) > 1:
                numbers.append(name)
        elif len(counts := Counter(values.tolist())) > 1:
            commonest = sorted(counts, key=lambda level: (-counts[level], level))
            levels[name] = sorted(commonest[:_MAX_LEVELS])
    gappy = [name for name in numbers if np.isnan(columns[name]).any()]
    return Encoding(numbers, gappy, levels)

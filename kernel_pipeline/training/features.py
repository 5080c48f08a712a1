"""Chooses the features of a new model from its training set."""

from collections import Counter
from dataclasses import replace

import numpy as np

from kernel_pipeline.data.frames import columns_of, kernel_table
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.costs import CostModel
from kernel_pipeline.runtime.device import DeviceProperties
from kernel_pipeline.runtime.encoding import Columns, Encoding, name_parts, take
from kernel_pipeline.runtime.families import distinct_parameters
from kernel_pipeline.runtime.features import FeatureNames, Features
from kernel_pipeline.runtime.geometry import tiles_of
from kernel_pipeline.runtime.ops import shape_for

_MAX_LEVELS = 48


def features_for(data: TrainingSet) -> Features:
    """Describes the data's columns, and takes every feature that they allow."""
    key = data.about.key
    fields = columns_of(data.problems)
    parameters = columns_of(data.kernels)
    told_apart = len(data.kernels.drop_duplicates()) if parameters else 1
    reads_names = told_apart < len(data.kernels)
    encoded = {name: parameters[name] for name in distinct_parameters(parameters)}
    if reads_names:
        encoded |= name_parts(list(data.kernels.index))
    tiles = tiles_of(parameters) if shape_for(key.op_type, fields).required else None
    rows = np.column_stack(tiles) if tiles else np.empty((0, 6))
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
        own_tiles=np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0).tolist(),
        cost_model=cost_model(device),
        names=FeatureNames([], [], []),
    )
    names = features.available(take(fields, slice(1)), kernel_table(data.kernels.head(1)))
    return replace(features, names=names)


def cost_model(device: DeviceProperties) -> CostModel:
    """Gives the constants of the analytic costs. Typical figures stand in for unknown ones."""
    tflops = device.peak_tflops or (0.1 if device.is_host else 2.0 * device.num_cus)
    gb_s = device.memory_gb_s or (20 if device.is_host else 1000)
    return CostModel(
        flops_a_cu=tflops * 1e6 / device.num_cus,
        memory_bytes=gb_s * 1e3,
        load_bytes_a_cu=1e5,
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

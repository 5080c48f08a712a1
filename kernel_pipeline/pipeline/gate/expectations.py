"""What earlier timings, and the model in service, expect of a new drop's pairs."""

from collections.abc import Sequence

import numpy as np

from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.timings.frames import chunks, columns_of
from kernel_pipeline.timings.training_set import TrainingSet


def recorded_log_ms(
    own: TrainingSet, earlier: Sequence[TrainingSet]
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each pair's newest earlier log time, and its least one. NaN where it has none."""
    newest, fastest = np.full((2, len(own.pairs)), np.nan)
    toolchain = own.origins["toolchain"].to_numpy(object)[own.problem]
    is_index = np.array([is_bare_index(name) for name in own.kernels.index])[own.kernel]
    for data in earlier:
        rows = data.rows_of(own)
        alike = data.origins["toolchain"].to_numpy(object)[data.problem[rows]] == toolchain
        found = (rows >= 0) & data.works[rows] & (alike | ~is_index)
        times = np.log(data.pairs[["latency_ms", "fastest_ms"]].to_numpy(float)[rows[found]])
        newest[found] = times[:, 0]
        fastest[found] = np.fmin(fastest[found], times[:, 1])
    return newest, fastest


def predicted_log_ms(own: TrainingSet, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Gives the model's time for each pair, and whether the problem is within its range.

    The time is infinite where it would not propose the kernel, and NaN where it does not know the
    kernel or the problem's fields.
    """
    features = model.features
    log_ms = np.full(len(own.pairs), np.nan)
    table = own.problems.reindex(columns=features.problem_columns).fillna(features.op.defaults)
    fields = columns_of(table, features.text_columns)
    if any((v.dtype == object) != (name in features.text_columns) for name, v in fields.items()):
        return log_ms, np.zeros(len(own.pairs), bool)
    theirs = np.full(len(own.kernels) + 1, -1)
    theirs[own.find_kernels(model.kernels.names)] = np.arange(len(model.kernels))
    problems = features.problems(fields)
    kernels = features.kernels(model.kernels)
    for rows in chunks(np.flatnonzero(theirs[own.kernel] >= 0)):
        pairs = Pairs(features, problems, kernels, own.problem[rows], theirs[own.kernel[rows]])
        found = model.assess(pairs)
        log_ms[rows] = np.where(found.excluded, np.inf, found.log_ms)
    return log_ms, model.domain.contains(fields, features.op)[own.problem]

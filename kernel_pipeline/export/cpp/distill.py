"""Teaches a small model to pick as the full one does, on real problems and variations of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from kernel_pipeline.export.cpp.features import HeaderEncoder, Numbers
from kernel_pipeline.export.cpp.student import Branch, Student, pair_inputs
from kernel_pipeline.export.few_kernels import greedy_cover
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns, row_count, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.rules import (
    EXPECTED_TO_FAIL,
    FAILED_BEFORE,
    NOT_LISTED,
    UNTRIED_AND_LARGE,
)
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.frames import problem_ids
from kernel_pipeline.training.mlp import Shape, fit_networks

_SHAPE = Shape(hidden=(32, 16), rectified=True, decay=0.05)  # its teacher has no noise
_MAX_SHORTLIST = 24
_MAX_RESERVE = 1000
_WORTH_A_PLACE = 0.0001  # the gain in mean efficiency for which the shortlist takes a kernel
_MAX_PROBLEMS = 4000
_MAX_PROBLEMS_FOR_SOLVERS = 12_000  # where each applies takes more examples to show
_MAX_CELLS = 400_000
_MAX_STEPS = 8000
_MAX_FAILED_PAIRS = 500
_NO_RULE = (EXPECTED_TO_FAIL, UNTRIED_AND_LARGE, FAILED_BEFORE, NOT_LISTED)


def distill(
    selector: Selector,
    measured: Columns,
    candidates: Candidates,
    withheld: np.ndarray | None = None,
) -> Student:
    """Fits the small model to the full one's opinions.

    `measured` holds the fields of the problems that the model was trained on. Those marked in
    `withheld` are kept from it, so that it can be scored on them.
    """
    if not candidates.names:
        raise PipelineError("there is no kernel to export")
    model = selector.model
    real = row_count(measured)
    suspects = model.suspects.groups(candidates.block.table)
    encoder = HeaderEncoder(model.features, model.domain, model.constraints.restrictions, suspects)
    most = _MAX_PROBLEMS_FOR_SOLVERS if selector.features.reads_divisors else _MAX_PROBLEMS
    count = min(most, 8 * real, max(200, _MAX_CELLS // len(candidates.names)))
    fields = _teaching_problems(encoder.features.op, measured, count)
    if withheld is not None:
        op = encoder.features.op
        tested = problem_ids(pd.DataFrame(take(measured, withheld)), op)
        fields = take(fields, ~np.isin(problem_ids(pd.DataFrame(fields), op), tested))
    log_ms, fails = _teacher_times(selector, fields, candidates)
    with np.errstate(invalid="ignore"):
        efficiency = np.nan_to_num(np.exp(log_ms.min(axis=1, keepdims=True) - log_ms))
    least_gain = _WORTH_A_PLACE * len(efficiency)
    shortlist = greedy_cover(sparse.csr_array(efficiency), _MAX_SHORTLIST, least_gain)
    if not shortlist:
        raise PipelineError("none of these kernels can run any of the model's problems")
    # In the reserve, a kernel that sometimes fails is worth its own test only where all do.
    usable = fails.mean(axis=0) < (1 if model.constraints.lists_all_that_apply else 1e-9)
    reserve = [
        k
        for k in np.argsort(-efficiency.mean(axis=0), kind="stable")
        if usable[k] and k not in shortlist
    ]
    order = np.array([*shortlist, *reserve[:_MAX_RESERVE]])
    positions = candidates.positions[order]
    kernels = take(encoder.describe(candidates.block), positions)
    problem = {name: values[:, None] for name, values in encoder.encode(fields).items()}
    needy = max(
        len(shortlist), int(np.flatnonzero(fails[:, order].any(axis=0)).max(initial=-1)) + 1
    )
    inputs, prior = pair_inputs(encoder, problem, take(kernels, slice(needy)), needy)
    waived = model.constraints.waived
    return Student(
        encoder,
        [candidates.names[k] for k in order],
        len(shortlist),
        kernels,
        {
            rule: np.isin(positions, waived.get(rule.id, []))
            for rule in encoder.rules(take(problem, slice(1)), kernels)
        },
        {
            place: _tree(inputs[:, place], fails[:, k])
            for place, k in enumerate(order)
            if fails[:, k].any()
        },
        **_weights(inputs[:, : len(shortlist)], prior[:, : len(shortlist)], log_ms[:, shortlist]),
    )


def without_failed_pairs(
    student: Student, fields: Columns, failed: Sequence[Collection[str]]
) -> Student:
    """Bars each pair that the student would pick although it was measured to fail.

    `failed` has the names of those kernels for each problem of `fields`.
    """
    pairs: list[tuple[int, Numbers]] = []
    rows = np.arange(len(failed))
    encoded = student.encoder.encode(fields)
    while len(rows) and len(pairs) < _MAX_FAILED_PAIRS:
        picks = zip(rows.tolist(), student.picks(take(fields, rows)), strict=True)
        wrong = {row: name for row, name in picks if name and name in failed[row]}
        rows = np.array(list(wrong)[: _MAX_FAILED_PAIRS - len(pairs)], int)
        pairs += [
            (int(student.kernels["position"][student.names.index(wrong[row])]), take(encoded, row))
            for row in rows.tolist()
        ]
        if pairs:
            student = replace(
                student,
                encoder=replace(student.encoder, failed_pairs=tuple(pairs)),
                waived=student.waived | {FAILED_BEFORE: np.zeros(len(student.names), bool)},
            )
    return student


def sizes_to_vary(op: Op, measured: Columns) -> Sequence[str]:
    """Names the fields in which new problems can be made from the measured ones."""
    return op.sizes or [
        name
        for name, values in measured.items()
        if values.dtype != object
        and len(np.unique(values)) > 8
        and np.isfinite(values).all()
        and (values % 1 == 0).all()
        and values.min() > 0
    ]


def _teaching_problems(op: Op, measured: Columns, count: int) -> dict[str, np.ndarray]:
    """Gives real problems, then the same with their sizes changed, mostly as aligned as before."""
    random = np.random.default_rng(0)
    real = row_count(measured)
    kept = take(measured, random.permutation(real)[: max(count // 2, 1)])
    varied = take(measured, random.integers(real, size=count - row_count(kept)))
    for name in sizes_to_vary(op, measured):
        values = varied[name]
        unit = np.gcd(
            values.astype(np.int64), random.choice([1, 8, 64, 256, 256, 256, 256, 256], len(values))
        ).astype(float)
        unit = (
            np.lcm(unit.astype(np.int64), varied["G"].astype(np.int64))
            if op is CONV and name in ("C", "K")
            else unit
        )
        varied[name] = unit * np.maximum(
            1, np.round(values / unit * random.lognormal(0, 0.5, len(values)))
        )
    joined = {name: np.concatenate([kept[name], varied[name]]) for name in measured}
    impossible = reduce(np.logical_or, (bad for bad, _ in op.faults(joined)), np.zeros(count, bool))
    return take(joined, ~impossible)


def _teacher_times(
    selector: Selector, fields: Columns, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the full model's log times, and where it expects a failure that no rule explains."""
    grid = selector.grid(fields, replace(candidates, listed=False))
    guessed = [mask for reason, mask in grid.objections.items() if reason in _NO_RULE]
    by_rule = [mask for reason, mask in grid.objections.items() if reason not in _NO_RULE]
    return grid.log_ms, np.logical_or.reduce(guessed) & ~np.logical_or.reduce(
        [np.zeros(grid.log_ms.shape, bool), *by_rule]
    )


def _weights(inputs: np.ndarray, prior: np.ndarray, log_ms: np.ndarray) -> dict[str, Any]:
    problem, kernel = np.nonzero(np.isfinite(log_ms))
    width = inputs.shape[2]
    rows = np.hstack([inputs[problem, kernel], np.eye(log_ms.shape[1])[kernel]]).astype(np.float32)
    times = log_ms[problem, kernel]
    steps = 1 if log_ms.shape[1] == 1 else min(_MAX_STEPS, 400 + len(rows) // 8)
    residuals = times - prior[problem, kernel]
    (network,) = fit_networks(rows, problem, times, residuals, steps, [0], _SHAPE)
    a = network.arrays
    first = np.column_stack([a["weights_0"], a["direct"]]) * a["scale"][:, None]
    bias = np.append(a["bias_0"], 0) - a["mean"] @ first
    weights = {
        "low": a["low"][:width],
        "high": a["high"][:width],
        "of_input": first[:width],
        "of_kernel": first[width:] + bias,
        "second": a["weights_1"],
        "second_bias": a["bias_1"],
        "output": a["output"],
    }
    # Rounded here, so that Python and the header hold the same numbers, and none is subnormal.
    weights = {name: array * (np.abs(array) > 1e-12) for name, array in weights.items()}
    return {name: np.char.mod("%.6g", array).astype(np.float64) for name, array in weights.items()}


def _tree(inputs: np.ndarray, fails: np.ndarray) -> Branch:
    """Fits a tree to the failures. To miss one is worse than to pass over a kernel that works."""
    weights = np.where(fails, 4.0, 1.0)
    fitted = DecisionTreeClassifier(max_leaf_nodes=48, random_state=0).fit(inputs, fails, weights)
    tree = fitted.tree_

    def branch(node: int) -> Branch:
        if tree.children_left[node] < 0:
            return bool(fitted.classes_[tree.value[node].argmax()])
        return (
            int(tree.feature[node]),
            float(tree.threshold[node]),
            branch(tree.children_left[node]),
            branch(tree.children_right[node]),
        )

    return branch(0)

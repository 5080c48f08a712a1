"""Learns from the measurements which rules to waive, and what else cannot run."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.constraints import Constraints, Restriction, rules_by_chunk
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.names.hipblaslt import BINDING_FIELDS, is_hipblaslt
from kernel_pipeline.runtime.ops import Op
from kernel_pipeline.runtime.rules import HardRule
from kernel_pipeline.timings.training_set import TrainingSet

_MOST_CODES = 8  # a numeric field with more values is a size
_CHANCE = 0.001
_ENOUGH_TRIES = 5
_ALIGNMENT = 16


def learn_constraints(data: TrainingSet, pairs: Pairs) -> Constraints:
    """Learns the constraints. `pairs` has one pair for each row of `data`."""
    tries = np.bincount(data.kernel, minlength=len(data.kernels))
    successes = np.bincount(data.kernel, data.works, len(tries))
    # Where the work is only described as a GEMM, its tiles need not lie in shared memory.
    capacity = None if pairs.features.tiling else pairs.features.device.lds_capacity
    sizes = pairs.kernels.shared_bytes
    # A problem on which nothing ran is evidence about the run, not the kernels.
    real_tries = np.bincount(data.kernel, data.timed_count[data.problem] > 0, len(tries))
    worked = data.with_pairs(data.works)
    is_tried = _tried_with_all_stages(pairs, tries)
    is_evidence = is_tried | (successes < tries)
    most_shared_bytes = capacity and _most_shared_bytes(
        capacity, sizes[is_evidence], successes[is_evidence], tries[is_evidence]
    )
    binding = BINDING_FIELDS if is_hipblaslt(pairs.features.key) else ()
    return Constraints(
        waived=_waived(pairs, data.works),
        tried=np.flatnonzero(is_tried).tolist(),
        most_shared_bytes=most_shared_bytes,
        restrictions=learn_restrictions(
            pairs.problems.fields, pairs.features.op, worked.problem, worked.kernel, binding
        ),
        never_worked=np.flatnonzero((real_tries >= _ENOUGH_TRIES) & (successes == 0)).tolist(),
        lists_all_that_apply=data.about.lists_all_that_apply,
    )


def _tried_with_all_stages(pairs: Pairs, tries: np.ndarray) -> np.ndarray:
    """Marks the kernels whose timings show whether they fit.

    Triton keeps fewer stages where its loads are not aligned, so a few such timings show nothing.
    """
    is_aligned = np.ones(pairs.problems.count, bool)
    for name in pairs.features.op.aligned:
        is_aligned &= pairs.problems.fields[name] % _ALIGNMENT == 0
    is_often = tries >= min(_ENOUGH_TRIES, len(np.unique(pairs.p)) / 2)
    return is_often | (np.bincount(pairs.k, is_aligned[pairs.p], len(tries)) > 0)


def _most_shared_bytes(
    capacity: float, sizes: np.ndarray, successes: np.ndarray, tries: np.ndarray
) -> float:
    """Estimates the shared memory up to which an untried kernel can be expected to fit.

    Compilers differ in how many stages they keep, so kernels above the capacity may work. One
    alone may be an exception, and so is any that is as large as one that fails.
    """
    failing = sizes[(2 * successes < tries) & (sizes > capacity)].min(initial=np.inf)
    working = np.sort(sizes[(2 * successes > tries) & (sizes < failing)])
    return float(max([capacity, *working[-2:-1]]))


def _waived(pairs: Pairs, works: np.ndarray) -> dict[str, list[int]]:
    ran: dict[str, set[int]] = {}
    failed: dict[str, set[int]] = {}
    for rows, rule, mask in rules_by_chunk(pairs):
        if isinstance(rule, HardRule):
            continue
        k = pairs.k[rows]
        ran.setdefault(rule.id, set()).update(np.unique(k[mask & works[rows]]).tolist())
        failed.setdefault(rule.id, set()).update(np.unique(k[mask & ~works[rows]]).tolist())
    return {rule: sorted(ran[rule] - failed[rule]) for rule in ran if ran[rule] - failed[rule]}


def learn_restrictions(
    fields: Columns, op: Op, p: np.ndarray, k: np.ndarray, binding: Collection[str] = ()
) -> list[Restriction]:
    """Finds which values of a categorical field each kernel serves, such as one stage of an MoE.

    Kernel k[i] worked on problem p[i]. The `binding` fields are known to decide which kernels
    apply, so they need no evidence.
    """
    problems = np.unique(p)
    restrictions: list[Restriction] = []
    for name, column in fields.items():
        if name in op.fields:
            continue
        codes, values = pd.factorize(column, use_na_sentinel=False)
        shares = np.bincount(codes[problems], minlength=len(values)) / len(problems)
        known = np.flatnonzero(shares)
        is_text = column.dtype == object
        if len(known) > 1 and (is_text or len(known) <= _MOST_CODES):
            groups = _specialists(codes[p], k, shares, is_text, binds=name in binding)
            for served, kernels in groups.items():
                others = values[np.setdiff1d(known, served)]
                if is_text:
                    restrictions.append(
                        Restriction(name, kernels, only=list(values[list(served)]), never=[])
                    )
                elif never := others[np.isfinite(others)].tolist():
                    restrictions.append(Restriction(name, kernels, only=[], never=never))
    return restrictions


def _specialists(
    value: np.ndarray, k: np.ndarray, shares: np.ndarray, is_text: bool, *, binds: bool
) -> dict[tuple[int, ...], list[int]]:
    """Groups the restricted kernels by the values that they serve."""
    seen = list(_values_by_kernel(value, k, len(shares)))
    tries = np.bincount(k)
    # How likely a kernel that serves every value is to have met only these.
    beyond_chance = {
        kernel: shares[served].sum() ** tries[kernel] * len(seen) < _CHANCE
        for kernel, served in seen
    }
    if binds:
        beyond_chance = {kernel: len(served) < np.count_nonzero(shares) for kernel, served in seen}
    groups: dict[tuple[int, ...], list[int]] = {}
    # Numbers count as categories only where the table shows that they divide the kernels.
    if is_text or any(beyond_chance.values()):
        for kernel, served in seen:
            if len(served) == 1 or beyond_chance[kernel]:
                groups.setdefault(tuple(served.tolist()), []).append(kernel)
    return groups


def _values_by_kernel(value: np.ndarray, k: np.ndarray, width: int) -> Iterator[tuple[int, Any]]:
    kernel, values = np.divmod(np.unique(k.astype(np.int64) * width + value), width)
    kernels, starts = np.unique(kernel, return_index=True)
    return zip(kernels.tolist(), np.split(values, starts[1:]), strict=True)

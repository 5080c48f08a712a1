"""Tells whether a new version rests on timings that led another to fail on hardware."""

from contextlib import suppress

import numpy as np

from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.models import read_model
from kernel_pipeline.workspace.registry import RegistryEntry
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace

_MOSTLY = 0.5


def repeated_failures(
    workspace: Workspace, entry: RegistryEntry, data: TrainingSet, drops: list[DropRef]
) -> list[int]:
    """Names the failed versions for whose sake a version of `data` must pass before it serves.

    Slow picks discredit a version's timings, until a later version with those timings passes or a
    person promotes it. A fatal failure tells only of a kernel.
    """
    good = workspace.settings.validation.good
    chosen = {d.version for d in entry.decisions if d.by == "person" and d.action == "promoted"}
    failed = []
    discredited = np.zeros(len(data.pairs), bool)
    trusted = None
    for number in range(entry.latest, 0, -1):
        verdict = standing_validation(workspace, entry.key, number)
        if not (verdict and verdict.condemns):
            if number in chosen or (verdict and verdict.is_conclusive):
                trusted = trusted or number
        elif verdict.has_slow_picks(good):
            own = _known_to(workspace, entry.key, number, data, drops)
            if trusted and own.any():
                own &= ~_known_to(workspace, entry.key, trusted, data, drops)
            if own.any():
                failed.append(number)
                discredited |= own
        elif number == entry.latest != entry.champion and _adds_no_drop(workspace, entry, drops):
            return [number]
    return failed if discredited[data.works].mean() > _MOSTLY else []


def _adds_no_drop(workspace: Workspace, entry: RegistryEntry, drops: list[DropRef]) -> bool:
    with suppress(Damaged):
        known = {drop.id for drop in read_version(workspace, entry.key, entry.latest).drops}
        return all(drop.is_feedback or drop.id in known for drop in drops)
    return True


def _known_to(
    workspace: Workspace, key: str, number: int, data: TrainingSet, drops: list[DropRef]
) -> np.ndarray:
    """Marks the pairs whose timing a version was trained on: all, if its record cannot tell."""
    try:
        version = read_version(workspace, key, number)
    except Damaged:
        return np.ones(len(data.pairs), bool)
    ids = {drop.id for drop in version.drops}
    known = np.array([drop.id in ids for drop in drops])[data.pairs["drop"].to_numpy()]
    # A file that is copied or added to is another drop, with the very same times.
    with suppress(Damaged):
        model = read_model(workspace, version)
        then = model.timings
        problem = data.problems.index.get_indexer(np.repeat(then.problem_id, np.diff(then.starts)))
        rows = data.find_pairs(problem, data.find_kernels(model.kernels.names)[then.kernel])
        is_same = np.isclose(data.pairs["latency_ms"].to_numpy()[rows], then.ms, 1e-6, 0)
        known[rows[is_same & (rows >= 0)]] = True
    return known

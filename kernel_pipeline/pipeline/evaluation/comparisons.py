"""Keeps each model's figures on the workspace's workload, and against its baseline, current."""

from contextlib import suppress

import numpy as np

from kernel_pipeline.pipeline.evaluation.picks import served_kernels
from kernel_pipeline.pipeline.own_workload import own_baseline, own_calls
from kernel_pipeline.report.evaluation_plot import evaluation_image
from kernel_pipeline.runtime.errors import Damaged, PipelineError
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.out_of_fold import OutOfFold
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation import Picks, Scorer
from kernel_pipeline.training.evaluation_record import BASELINE, Comparison
from kernel_pipeline.workspace.comparisons import comparison_path, comparison_stamp, read_comparison
from kernel_pipeline.workspace.models import load_selector, read_out_of_fold
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.registry import RegistryEntry, read_registry
from kernel_pipeline.workspace.training_sets import timings_of_version
from kernel_pipeline.workspace.versions import read_version, version_numbers
from kernel_pipeline.workspace.workspace import Workspace


def update_comparisons(workspace: Workspace) -> None:
    for key, entry in read_registry(workspace).items():
        if not (stamp := comparison_stamp(workspace, entry)):
            continue
        with workspace.lock(f"comparison-{key}"):
            if (earlier := read_comparison(workspace, entry)) and not earlier.error:
                continue
            comparison = Comparison(stamp=stamp)
            try:
                image = _compare(workspace, entry, comparison)
            except PipelineError as error:
                comparison.error = f"it has no figures on the workload or baseline: {error}"
                image = b""
            with atomic(comparison_path(workspace, key, ".png")) as draft:
                draft.write_bytes(image)
            write_record(comparison_path(workspace, key), comparison)


def _compare(workspace: Workspace, entry: RegistryEntry, comparison: Comparison) -> bytes:
    """Fills in the comparison, and gives its picture.

    Every version is scored by the timings of the one in service, so that they can be compared.
    """
    assert entry.champion
    version = read_version(workspace, entry.key, entry.champion)
    selector = load_selector(workspace, version)
    calls = own_calls(workspace, selector.reader)
    notes: list[str] = []
    baseline, comparison.baselines = own_baseline(workspace, selector, notes.append)
    if not calls and not baseline:
        return b""
    data = timings_of_version(workspace, version, selector.model)
    ids = data.problems.index.to_numpy()
    if calls:
        weights = calls.counts_of(ids)
    else:
        weights = np.isin(ids, read_out_of_fold(workspace, version).picks.index).astype(float)
    rows = np.flatnonzero((weights > 0) & (data.timed_count > 0))
    if calls:
        comparison.problems = len(calls)
        comparison.calls_measured = weights[rows].sum() / calls.counts.sum()
    if not len(rows):
        return b""

    held_out, served = [], []
    for number in reversed(version_numbers(workspace, entry.key)):
        with suppress(Damaged):
            record = read_version(workspace, entry.key, number)
            own = selector if number == entry.champion else load_selector(workspace, record)
            out_of_fold = read_out_of_fold(workspace, record)
            picks = _served(own, out_of_fold, data, rows, unseen_only=not calls)
            held_out.append(_held_out(own, out_of_fold, ids[rows], picks))
            served.append(picks)
    shipped = [Picks(BASELINE, baseline.picks(ids[rows], data.kernels.index))] if baseline else []
    scorer = Scorer(data, rows, weights[rows], [*held_out, *shipped], against_first=False)
    comparison.held_out = scorer.evaluation().model_copy(update={"notes": notes})
    if calls:
        scorer = Scorer(data, rows, weights[rows], [*served, *shipped], against_first=False)
        comparison.served = scorer.evaluation().model_copy(update={"notes": notes})
    shown = comparison.of_one_version(entry.champion).main
    return evaluation_image(shown, scorer.table) if shown else b""


def _served(
    selector: Selector, seen: OutOfFold, data: TrainingSet, rows: np.ndarray, *, unseen_only: bool
) -> Picks:
    """Gives what `select` gives: on every problem, or only on those that it never saw."""
    name = f"version {selector.version}"
    trained_on = data.problems.index[rows].isin(seen.problems.index)
    wanted = np.flatnonzero(~trained_on) if unseen_only else np.arange(len(rows))
    kernels = np.full(len(rows), None, object)
    kernels[wanted] = served_kernels(selector, data, rows[wanted])
    return Picks(name, kernels, trained_on)


def _held_out(selector: Selector, seen: OutOfFold, ids: np.ndarray, served: Picks) -> Picks:
    """Gives the out-of-fold picks, and on problems that the version never saw, the served ones."""
    names = np.array([*selector.model.kernels.names, ""], object)
    first = seen.all_picks["pick_1"].reindex(ids)
    kernels = served.kernels.copy()
    kernels[served.trained_on] = None
    kernels[first.notna()] = names[first.dropna().astype(int)]
    return Picks(served.name, kernels)

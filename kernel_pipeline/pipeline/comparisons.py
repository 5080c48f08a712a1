"""Each model's figures on the workspace's workload, and against its baseline.

`update_comparisons` builds them in the cache. A failure is never stored: `read_comparison` finds
it again by checking the inputs, so it ends as soon as they are repaired.
"""

from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kernel_pipeline.pipeline.workload import workload_for, workspace_baseline
from kernel_pipeline.runtime.errors import Damaged, PipelineError, Unreadable
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.training.evaluation_record import BASELINE, Comparison
from kernel_pipeline.workspace.comparisons import PICTURE_FILE, comparison_entry
from kernel_pipeline.workspace.evidence import Evidence
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.timings.scoring import OutOfFold
    from kernel_pipeline.timings.training_set import TrainingSet
    from kernel_pipeline.training.evaluation import Picks

_RECORD = "comparison.json"
_NO_FIGURES = "it has no figures on the workload or baseline"


def read_comparison(workspace: Workspace, state: ModelState) -> Comparison | None:
    """Returns a model's current comparison, or one with only an `error` if it cannot be made.

    None means that the model needs no comparison, or that `update_comparisons` has yet to run.
    """
    if (entry := comparison_entry(workspace, state)) is None:
        return None
    if entry.is_current():
        return read_if_intact(Comparison, entry.folder / _RECORD)
    if cause := _input_error(workspace, state, entry.inputs_digest):
        return Comparison(inputs_digest=entry.inputs_digest, error=f"{_NO_FIGURES}: {cause}")
    return None


def update_comparisons(workspace: Workspace) -> list[str]:
    """Builds each comparison that is not current, unless `read_comparison` shows why it cannot.

    Returns a message for each build that failed. One model's failure must not stop the report.
    """
    failures = []
    for state in workspace.model_states().values():
        entry = comparison_entry(workspace, state)
        if entry and not read_comparison(workspace, state):
            try:
                entry.get(partial(_build, workspace, state, entry.inputs_digest))
            except PipelineError as error:
                failures.append(f"{state.key}: {_NO_FIGURES}: {error}")
    return failures


def _input_error(workspace: Workspace, state: ModelState, inputs_digest: str) -> str | None:
    """Checks all that `_build` reads, without merging any timings or scoring any picks."""
    assert state.served_version
    try:
        outcome = _check_settings_once(workspace, state.key, state.served_version, inputs_digest)
        if isinstance(outcome, str):
            return outcome
        if outcome:
            for drop in workspace.model(state.key).version(state.served_version).drops:
                workspace.drops.intact_table(state.key, drop.id)
    except PipelineError as error:
        return str(error)
    return None


@lru_cache(maxsize=1024)
def _check_settings_once(
    workspace: Workspace, key: str, number: int, inputs_digest: str
) -> bool | str:
    """Returns whether the workload or the baseline applies to a version, or why one is refused.

    A sensor asks every few seconds, so a process remembers the answer while the inputs hold.
    """
    store = workspace.model(key)
    selector = store.selector(store.version(number))
    try:
        calls = workload_for(workspace, selector.reader)
        baseline, _ = workspace_baseline(workspace, selector, lambda _: None)
    except Unreadable:  # it may pass, so it is not remembered
        raise
    except PipelineError as error:
        return str(error)
    return bool(calls or baseline)


def _build(workspace: Workspace, state: ModelState, inputs_digest: str, draft: Path) -> None:
    comparison = Comparison(inputs_digest=inputs_digest)
    if picture := _compare(workspace, state, comparison):
        (draft / PICTURE_FILE).write_bytes(picture)
    write_record(draft / _RECORD, comparison)


def _compare(workspace: Workspace, state: ModelState, comparison: Comparison) -> bytes | None:
    """Fills in the comparison, and returns its picture.

    Every version is scored on the served version's timings, so that their figures compare.
    """
    from kernel_pipeline.report.charts import evaluation_figure, png  # sensors do without it
    from kernel_pipeline.timings.frames import columns_of
    from kernel_pipeline.training.evaluation import Picks, Scorer

    assert state.served_version
    store = workspace.model(state.key)
    version = store.version(state.served_version)
    served = store.selector(version)
    calls = workload_for(workspace, served.reader)
    notes: list[str] = []
    baseline, comparison.baselines = workspace_baseline(workspace, served, notes.append)
    if not calls and not baseline:
        return None
    data = Evidence(served).timings
    ids = data.problems.index.to_numpy()
    if calls:
        weights = calls.counts_of(ids)
    else:
        weights = np.isin(ids, store.out_of_fold(version).picks.index).astype(float)
    rows = np.flatnonzero((weights > 0) & (data.timed_count > 0))
    if calls:
        comparison.problems = len(calls)
        comparison.calls_measured = weights[rows].sum() / calls.counts.sum()
    if not len(rows):
        return None

    held_out, as_served = [], []
    for number in reversed(store.version_numbers()):
        with suppress(Damaged):
            record = store.version(number)
            selector = served if number == version.number else store.selector(record)
            out_of_fold = store.out_of_fold(record)
            picks = _served_picks(selector, out_of_fold, data, rows, unseen_only=not calls)
            held_out.append(_held_out_picks(selector, out_of_fold, ids[rows], picks))
            as_served.append(picks)
    today = baseline.picks(ids[rows], columns_of(data.problems.iloc[rows]), data.kernels.index)
    shipped = [Picks(BASELINE, today)] if baseline else []
    scorer = Scorer(data, rows, weights[rows], [*held_out, *shipped], against_first=False)
    comparison.held_out = scorer.evaluation().model_copy(update={"notes": notes})
    if calls:
        scorer = Scorer(data, rows, weights[rows], [*as_served, *shipped], against_first=False)
        comparison.served = scorer.evaluation().model_copy(update={"notes": notes})
    shown = comparison.of_one_version(state.served_version).main
    return png(evaluation_figure(shown, scorer.table)) if shown else None


def _served_picks(
    selector: Selector,
    out_of_fold: "OutOfFold",
    data: "TrainingSet",
    rows: np.ndarray,
    *,
    unseen_only: bool,
) -> "Picks":
    """Returns the picks of `select`: on every problem, or on those that the version never saw."""
    from kernel_pipeline.pipeline.evaluate import served_kernels
    from kernel_pipeline.training.evaluation import Picks

    trained_on = data.problems.index[rows].isin(out_of_fold.problems.index)
    wanted = np.flatnonzero(~trained_on) if unseen_only else np.arange(len(rows))
    kernels = np.full(len(rows), None, object)
    kernels[wanted] = served_kernels(selector, data, rows[wanted])
    return Picks(f"version {selector.version}", kernels, trained_on)


def _held_out_picks(
    selector: Selector, out_of_fold: "OutOfFold", ids: np.ndarray, served: "Picks"
) -> "Picks":
    """Returns the out-of-fold picks, and the served ones on problems that the version never saw."""
    from kernel_pipeline.training.evaluation import Picks

    names = np.array([*selector.model.kernels.names, ""], object)
    first = out_of_fold.all_picks["pick_1"].reindex(ids)
    kernels = served.kernels.copy()
    kernels[served.trained_on] = None
    kernels[first.notna()] = names[first.dropna().astype(int)]
    return Picks(served.name, kernels)

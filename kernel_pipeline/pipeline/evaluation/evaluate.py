"""Scores versions, a header and a baseline on a user's table of timings."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.text import counted
from kernel_pipeline.export.cpp.running import header_picks
from kernel_pipeline.pipeline.evaluation import timings
from kernel_pipeline.pipeline.evaluation.baselines import Baseline, read_baseline
from kernel_pipeline.pipeline.evaluation.picks import Contestant, question_of
from kernel_pipeline.pipeline.output_kinds import PICTURE
from kernel_pipeline.pipeline.questions import calls_in, read_candidates, read_listed
from kernel_pipeline.pipeline.tables import merged
from kernel_pipeline.problems.files import from_frame, read_problems
from kernel_pipeline.runtime.encoding import Columns, row_count, take
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.runtime.model_key import device_in
from kernel_pipeline.runtime.problems import describe, ids_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation import Picks, Scorer
from kernel_pipeline.training.evaluation_record import BASELINE, Evaluation
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.models import load_selector, record_of, training_problems
from kernel_pipeline.workspace.registry import matching_keys, one_key
from kernel_pipeline.workspace.versions import chosen_version
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Request:
    contestants: Mapping[str, Contestant]
    """By name. All are of one model key."""
    baselines: Sequence[str | Path | pd.DataFrame | Contestant] = ()
    """The first that has a pick for a problem counts."""
    weight: str = ""
    workloads: Sequence[Path | pd.DataFrame] = ()
    header: Path | None = None
    trained_on: Callable[[int], np.ndarray | None] = lambda _: None
    """Gives the training problems of the version that a header came from."""


@dataclass(frozen=True)
class Scored:
    evaluation: Evaluation
    table: pd.DataFrame
    """One row a problem: its fields, its weight, and each pick with its time."""

    def plot(self, path: Path, guard: Guard) -> None:
        """Writes the picture as PNG."""
        from kernel_pipeline.report.evaluation_plot import evaluation_image  # a slow import

        if path.suffix.lower() != ".png":
            raise WrongCall(f"{path}: the picture is a PNG, so its name must end in .png")
        guard.write(path, evaluation_image(self.evaluation, self.table), PICTURE)


def evaluate_in_workspace(
    workspace: Workspace,
    path: Path,
    source: Sidecar,
    warn: Warn,
    *,
    model: str | None,
    versions: Sequence[int | None],
    candidates: Sequence[str],
    header: bool,
    baselines: Sequence[str],
    weight: str,
    workloads: Sequence[Path],
) -> Scored:
    """Does the `evaluate` command. Among several models, the table's own key decides."""
    keys = matching_keys(workspace, model)
    settings = workspace.settings
    devices = [device_in(key) for key in keys]
    table = timings.read_table(path, source, settings, devices, warn, weight)
    own = [str(key) for key, _ in table.by_key() if str(key) in keys]
    key = own[0] if len(own) == 1 else one_key(workspace, model)

    def trained_on(number: int) -> np.ndarray | None:
        with suppress(PipelineError):
            return training_problems(workspace, chosen_version(workspace, key, number))
        return None

    contestants = {}
    for number in versions:
        selector = load_selector(workspace, chosen_version(workspace, key, number))
        chosen = read_candidates(selector, candidates, workspace, warn)
        name = f"version {selector.version}"
        contestants[name] = Contestant(selector, chosen, trained_on(selector.version))
    exported = exports_folder(workspace, key) / "selector.hpp" if header else None
    if exported and not exported.exists():
        raise PipelineError(f"{exported} is not there: `kernel-pipeline run` exports it")
    request = Request(contestants, baselines, weight, workloads, exported, trained_on)
    return evaluate(table, path, request, settings, warn)


def evaluate(
    table: Normalized, origin: Path | str, request: Request, settings: Settings, warn: Warn
) -> Scored:
    """Scores the request's picks. `origin` names the table in an error."""
    if request.weight and request.workloads:
        raise WrongCall("give either a weight or a workload")
    selector = next(iter(request.contestants.values())).selector
    with errors_name(origin):
        key, own = timings.own_rows(table, selector.features.key, warn)
        own = timings.without_kernel_columns(own, selector)
        data = merged(key, own, settings, "it")
        rows = np.flatnonzero(data.timed_count > 0)
        fields = _fields(data, rows, selector, warn)
        weights = timings.weights_in(own, request.weight, data, rows) if request.weight else None
    notes = []
    if dead := len(data.problems) - len(rows):
        notes.append(f"no kernel has a valid timing on {counted(dead, 'further problem')}")
    if request.workloads:
        counts = _counts(request.workloads, selector, fields, notes, warn)
        rows, weights, fields = rows[counts > 0], counts[counts > 0], take(fields, counts > 0)

    entrants = []
    for name, each in request.contestants.items():
        asked = _fields(data, rows, each.selector, lambda _: None)
        seen = _among(asked, each.selector, each.trained_on)
        entrants.append(Picks(name, each.kernels(asked), seen))
    if request.header:
        names, version = header_picks(request.header, fields, selector.features.op)
        seen = _among(fields, selector, request.trained_on(version))
        entrants.append(Picks("header", np.array(names, object), seen))
    if request.baselines:
        picks = np.full(len(rows), None, object)
        for given in request.baselines:
            own_picks = _baseline(given, selector, data, fields, settings, warn)
            picks = np.where(pd.isna(picks), own_picks, picks)
        entrants.append(Picks(BASELINE, picks))
        if silent := int(pd.isna(picks).sum()):
            notes.append(f"the baseline names no kernel for {counted(silent, 'problem')}")

    weights = np.ones(len(rows)) if weights is None else weights
    scorer = Scorer(data, rows, weights, entrants, space=record_of(selector).space)
    evaluation = scorer.evaluation().model_copy(update={"model": selector.key, "notes": notes})
    scores = scorer.table.reset_index(drop=True)
    problems = data.problems.iloc[rows].reset_index(drop=True)
    problems = problems.rename(columns={name: f"{name} (field)" for name in scores})
    return Scored(evaluation, pd.concat([problems, scores], axis=1))


def _fields(data: TrainingSet, rows: np.ndarray, selector: Selector, warn: Warn) -> Columns:
    try:
        question = question_of(data, rows, selector)
    except PipelineError as error:
        raise PipelineError(f"it does not suit {selector.key}: {error}") from None
    for row, fault in question.faults.items():
        raise PipelineError(f"{data.describe(rows[row])}: {fault}")
    for note in question.notes:
        warn(note)
    return question.fields


def _among(fields: Columns, selector: Selector, ids: np.ndarray | None) -> np.ndarray | None:
    return None if ids is None else np.isin(ids_of(fields, selector.features.op), ids)


def _counts(
    workloads: Sequence[Path | pd.DataFrame],
    selector: Selector,
    fields: Columns,
    notes: list[str],
    warn: Warn,
) -> np.ndarray:
    """Gives the calls of the table's problems, and notes the calls that the table lacks."""
    reader = selector.reader
    lists = [
        (f"{each}: ", read_problems(each, reader.words))
        if isinstance(each, Path)
        else ("the workload: ", from_frame(each, reader.words))
        for each in workloads
    ]
    calls = calls_in(read_listed(reader, lists, warn), reader)
    ids = ids_of(fields, reader.op)
    lacking = ~np.isin(calls.ids, ids)
    if lacking.all():
        raise PipelineError(f"{lists[0][0]}none of its problems is in the table")
    if lacking.any():
        named = (describe(each, reader.op) for each in compress(calls.problems(), lacking))
        notes.append(
            f"the table lacks {lacking.sum():,} of the workload's"
            f" {counted(len(calls), 'problem')}, with"
            f" {calls.counts[lacking].sum() / calls.counts.sum():.1%} of their calls:"
            f" {some_of(named, 3)}"
        )
    if len(np.unique(ids)) < len(ids):
        notes.append("problems that differ only in what the model does not use share their calls")
    _, place, twins = np.unique(ids, return_inverse=True, return_counts=True)
    return calls.counts_of(ids) / twins[place]


def _baseline(
    given: str | Path | pd.DataFrame | Contestant,
    selector: Selector,
    data: TrainingSet,
    fields: Columns,
    settings: Settings,
    warn: Warn,
) -> np.ndarray:
    if isinstance(given, Contestant):
        return given.kernels(fields)
    if isinstance(given, str):
        named = Baseline(kernel=given).picks(np.zeros(1, int), data.kernels.index)[0]
        if named and data.find_kernels([named])[0] >= 0:
            return np.full(row_count(fields), named, object)
        if not os.path.isfile(given):  # noqa: PTH113  (a kernel's name may be too long for a path)
            raise PipelineError(
                f"the baseline {given!r} is no file, and no kernel of the table, which has"
                f" {some_of(data.kernels.index, 3)}"
            )
        given = Path(given)
    op = selector.features.op
    if isinstance(given, Path) and given.suffix in (".hpp", ".h"):
        return np.array(header_picks(given, fields, op)[0], object)
    baseline = read_baseline(given, selector, settings, warn)
    picks = baseline.picks(ids_of(fields, op), data.kernels.index)
    if pd.isna(picks).all():
        origin = given if isinstance(given, Path) else "the baseline"
        raise PipelineError(f"{origin}: none of its problems is in the table")
    return picks

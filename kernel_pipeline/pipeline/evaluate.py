"""The `evaluate` use case: scores versions, a header and a baseline on a table of timings.

Nothing is stored. The table is read for each model, the picks of every entrant are gathered on its
problems, and `training.evaluation` scores them.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, filterfalse
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.exporting.cpp.header import header_picks
from kernel_pipeline.libraries.workloads import read_problem_sets
from kernel_pipeline.pipeline.baselines import Baseline, read_baseline
from kernel_pipeline.pipeline.select import load_models, read_candidates
from kernel_pipeline.pipeline.tables import (
    merged,
    read_table,
    timed_by_key,
)
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.routing import split_by_model
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, row_count, take
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_file import is_model_path
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GENERIC, op_by_columns
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import describe, ids_of
from kernel_pipeline.runtime.questions import Question
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.frames import follows_kernel, problem_ids
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation import JointScorer, Picks, Scorer
from kernel_pipeline.training.evaluation_record import BASELINE, EvaluationRecord
from kernel_pipeline.workspace.evidence import Evidence
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.keys import matching_keys, one_key
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class EvaluatedModel:
    selector: Selector
    candidates: Candidates

    @property
    def trained_on(self) -> np.ndarray | None:
        """The ids of the training problems, if they are known."""
        if len(ids := self.selector.model.timings.problem_id):
            return ids
        with suppress(PipelineError):  # a model of the first release holds no timings
            return Evidence(self.selector).out_of_fold.problems.index.to_numpy()
        return None

    def kernels(self, fields: Columns) -> np.ndarray:
        """Returns the picks of `select`, with "" where no kernel fits."""
        ranked = self.selector.rank_fields(fields, self.candidates, 1)
        kernels = np.full(row_count(fields), "", object)
        kernels[np.asarray(ranked["problem"])] = np.asarray(ranked["kernel"])
        return kernels


@dataclass(frozen=True)
class Entrants:
    """What is scored for one model key."""

    models: Mapping[str, EvaluatedModel]
    """Its versions, by the name to show."""
    header: Path | None = None
    trained_on: Callable[[int], np.ndarray | None] = lambda _: None
    """Returns the training problems of the version that the header came from."""

    @property
    def selector(self) -> Selector:
        return next(iter(self.models.values())).selector


@dataclass(frozen=True)
class EvaluationRequest:
    entrants: Sequence[Entrants]
    baselines: Sequence[str | Path | pd.DataFrame | EvaluatedModel] = ()
    """The first that has a pick for a problem counts."""
    weight: str = ""
    workloads: Sequence[Path | pd.DataFrame] = ()


@dataclass(frozen=True)
class ScoredTable:
    evaluation: EvaluationRecord
    table: pd.DataFrame
    """One row a problem: its fields, its weight, and each pick with its time."""


def evaluate_in_workspace(
    workspace: Workspace,
    path: Path,
    sidecar: Sidecar,
    warn: Warn,
    *,
    model: str | None,
    versions: Sequence[int | None],
    candidates: Sequence[str],
    header: bool,
    baselines: Sequence[str],
    weight: str,
    workloads: Sequence[Path],
) -> ScoredTable:
    """Does the `evaluate` command. Among several models, it takes those that the table has."""
    settings = workspace.settings
    is_file = is_model_path(model)
    if is_file:
        (selector,) = load_models(workspace, model, versions[0], warn, only_one=True).values()
        model_keys = [selector.features.key]
    else:
        keys = matching_keys(workspace, model)
        model_keys = list(filter(None, (workspace.model(key).model_key() for key in keys)))
    table = read_table(path, sidecar, settings, [key.device for key in model_keys], warn, weight)

    def entrants_of(part: str) -> Entrants:
        models = {}
        for number in versions:
            (selector,) = load_models(workspace, part, number, warn, only_one=True).values()
            chosen = read_candidates(selector, candidates, workspace, warn)
            models[f"version {selector.version}"] = EvaluatedModel(selector, chosen)
        if not header:
            return Entrants(models)
        if is_file:
            raise WrongCall("--header takes a workspace's; give another header as --baseline")
        if not (exported := exports_folder(workspace, part) / "selector.hpp").exists():
            raise PipelineError(f"{exported} is not there: `kernel-pipeline run` exports it")
        return Entrants(models, exported, partial(_trained_on, workspace, part))

    parts = (
        [model]
        if model and is_file
        else [str(key) for key, _ in table.by_key() if key in model_keys]
    )
    if not parts or (len(parts) > 1 and any(versions)):  # a number is one model's
        parts = [one_key(workspace, model)]
    request = EvaluationRequest(list(map(entrants_of, parts)), baselines, weight, workloads)
    return evaluate(table, path, request, settings, warn)


def _trained_on(workspace: Workspace, key: str, number: int) -> np.ndarray | None:
    store = workspace.model(key)
    with suppress(PipelineError):
        return store.out_of_fold(store.choose_version(number)).problems.index.to_numpy()
    return None


def evaluate(
    table: Normalized,
    origin: Path | str,
    request: EvaluationRequest,
    settings: Settings,
    warn: Warn,
) -> ScoredTable:
    """Scores the request's picks, and of several models also their total.

    `origin` names the table in an error.
    """
    if request.weight and request.workloads:
        raise WrongCall("give either a weight or a workload")
    by_key = {entrants.selector.key: entrants for entrants in request.entrants}
    with errors_naming(origin):
        tables = _rows_by_model(table, [entrants.selector for entrants in by_key.values()], warn)
    calls: dict[str, ProblemSet] = {}
    if request.workloads:
        readers = {key: entrants.selector.reader for key, entrants in by_key.items()}
        sets = read_problem_sets(request.workloads, readers.values())
        by_model, errors = split_by_model(readers, sets, warn)
        calls = {
            key: all_calls(replace(p, errors=[*errors, *p.errors])) for key, p in by_model.items()
        }
    parts: dict[str, _Part] = {}
    notes: dict[str, list[str]] = {key: [] for key in calls or tables}
    for key in notes:
        part = None
        if key in tables:
            with errors_naming(origin):
                part = _Part.of(
                    by_key[key], *tables[key], request.weight, settings, notes[key], warn
                )
        if key in calls:
            part = _on_workload(part, calls[key], notes[key])
        if part:
            parts[key] = part
    if not parts:
        raise PipelineError(f"{sets[0].prefix}none of its problems is in the table")
    baselines = _baseline_picks(request.baselines, parts, settings, notes, warn)
    scorers = {key: part.scorer(baselines.get(key)) for key, part in parts.items()}
    scored = {key: _scored(scorer, key, notes[key]) for key, scorer in scorers.items()}
    if len(notes) == 1:
        return next(iter(scored.values()))
    joint = JointScorer.of(scorers)
    evaluation = joint.evaluation()
    evaluation.models = [part.evaluation for part in scored.values()]
    evaluation.notes = [f"{key}: {note}" for key, texts in notes.items() for note in texts]
    fields = [
        part.table.iloc[:, : len(scorers[key].data.problems.columns)]
        for key, part in scored.items()
    ]
    problems = pd.concat(fields, keys=list(scored), names=["of model"]).convert_dtypes()
    problems = problems.reset_index(0).reset_index(drop=True)
    return ScoredTable(evaluation, pd.concat([problems, joint.table], axis=1))


@dataclass(frozen=True)
class _Part:
    """One model's share of the table."""

    entrants: Entrants
    data: TrainingSet
    rows: np.ndarray
    fields: Columns
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        entrants: Entrants,
        key: ModelKey,
        table: Normalized,
        weight: str,
        settings: Settings,
        notes: list[str],
        warn: Warn,
    ) -> "_Part":
        table = _without_kernel_columns(table, entrants.selector)
        data = merged(key, table, settings, "it")
        rows = np.flatnonzero(data.timed_count > 0)
        fields = _fields(data, rows, entrants.selector, warn)
        weights = _column_weights(table, weight, data, rows) if weight else np.ones(len(rows))
        if untimed := len(data.problems) - len(rows):
            notes.append(f"no kernel has a valid timing on {counted(untimed, 'further problem')}")
        return cls(entrants, data, rows, fields, weights)

    def scorer(self, baseline: np.ndarray | None) -> Scorer:
        selector, header = self.entrants.selector, self.entrants.header
        picks = []
        for name, model in self.entrants.models.items():
            fields = _fields(self.data, self.rows, model.selector, lambda _: None)
            seen = _is_among(fields, model.selector, model.trained_on)
            picks.append(Picks(name, model.kernels(fields), seen))
        if header:
            names, version = header_picks(header, self.fields, selector.features.op)
            seen = _is_among(self.fields, selector, self.entrants.trained_on(version))
            picks.append(Picks("header", np.array(names, object), seen))
        if baseline is not None:
            picks.append(Picks(BASELINE, baseline))
        return Scorer(self.data, self.rows, self.weights, picks, space=record_of(selector).space)


def _scored(scorer: Scorer, key: str, notes: list[str]) -> ScoredTable:
    evaluation = scorer.evaluation().model_copy(update={"model": key, "notes": notes})
    scores = scorer.table.reset_index(drop=True)
    problems = scorer.data.problems.iloc[scorer.rows].reset_index(drop=True)
    problems = problems.rename(columns={name: f"{name} (field)" for name in (*scores, "model")})
    return ScoredTable(evaluation, pd.concat([problems, scores], axis=1))


def served_kernels(selector: Selector, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """Returns the picks of `select`, with None where the version cannot read today's problems."""
    kernels = np.full(len(rows), None, object)
    try:
        question = _read_rows(data, rows, selector)
    except PipelineError:
        return kernels
    model = EvaluatedModel(selector, selector.choose(None))
    kernels[question.rows] = model.kernels(question.fields)
    return kernels


# The table


def _rows_by_model(
    table: Normalized, selectors: Sequence[Selector], warn: Warn
) -> dict[str, tuple[ModelKey, Normalized]]:
    """Gives each model the rows of its key. A lone one may be scored on another key's."""
    if len(selectors) == 1:
        return {selectors[0].key: _nearest_key_rows(table, selectors[0].features.key, warn)}
    tables = timed_by_key(table, "it")
    keys = [selector.features.key for selector in selectors if selector.features.key in tables]
    if not keys:
        raise PipelineError(f"it has no rows for these models, only for {some_of(tables, 20)}")
    if others := [key for key in tables if key not in keys]:
        warn(f"the table's rows of other models are left out: {some_of(others)}")
    return {str(key): (key, tables[key]) for key in keys}


def _nearest_key_rows(
    table: Normalized, model_key: ModelKey, warn: Warn
) -> tuple[ModelKey, Normalized]:
    """Returns the table's key that is most like the model's, and its rows."""
    tables = timed_by_key(table, "it")
    differences = {key: _key_differences(key, model_key) for key in tables}
    fewest = min(map(len, differences.values()))
    nearest = [key for key in tables if len(differences[key]) == fewest]
    if len(nearest) > 1 and model_key not in tables:
        raise PipelineError(f"it has no rows for {model_key}, only for {some_of(tables, 20)}")
    table_key = model_key if model_key in tables else nearest[0]
    if differences[table_key]:
        warn(f"the table is not of this model: {'; '.join(differences[table_key])}")
    if others := [key for key in tables if key != table_key]:
        warn(f"the table's rows of other models are left out: {some_of(others)}")
    return table_key, tables[table_key]


def _key_differences(table_key: ModelKey, model_key: ModelKey) -> list[str]:
    model_parts = model_key.parts()
    return [
        f"its {part} is {word}, and the model's {model_parts[part]}"
        for part, word in table_key.parts().items()
        if model_parts.get(part, word) != word and word != "generic"
    ]


def _without_kernel_columns(table: Normalized, selector: Selector) -> Normalized:
    """Removes from the problem columns those that only distinguish kernels.

    The model's drops may have had a sidecar that declared them, which this table lacks.
    """
    rows = table.rows
    names = selector.model.domain.names(selector.features.op)
    fields = {locate(name, table.problem_columns) for name in names}

    def is_parameter(name: str) -> bool:
        if name in fields:
            return False
        is_known = bool(locate(name, selector.model.kernels.parameter_names))
        return is_known or (rows[name].nunique() > 1 and follows_kernel(rows, name))

    return replace(table, problem_columns=list(filterfalse(is_parameter, table.problem_columns)))


def _read_rows(data: TrainingSet, rows: np.ndarray, selector: Selector) -> Question:
    problems = data.problems.iloc[rows]
    columns = {str(name): column.to_numpy(object) for name, column in problems.items()}
    return selector.reader.read(columns, len(rows))


def _fields(data: TrainingSet, rows: np.ndarray, selector: Selector, warn: Warn) -> Columns:
    try:
        question = _read_rows(data, rows, selector)
    except PipelineError as error:
        raise PipelineError(f"it does not suit {selector.key}: {error}") from None
    for row, fault in question.faults.items():
        raise PipelineError(f"{data.describe(rows[row])}: {fault}")
    for note in question.notes:
        warn(note)
    return question.fields


def _is_among(fields: Columns, selector: Selector, ids: np.ndarray | None) -> np.ndarray | None:
    return None if ids is None else np.isin(ids_of(fields, selector.features.op), ids)


# Weights


def _column_weights(
    table: Normalized, name: str, data: TrainingSet, rows: np.ndarray
) -> np.ndarray:
    """Reads the problems' weights from a column. One row of a problem is enough to give it."""
    column = table.rows[locate(name, list(table.rows))]
    values, is_text = cells.numbers(column)
    is_readable = (kinds(table.rows["error"]) != UNREADABLE).to_numpy()
    if (wrong := is_readable & (is_text | (values < 0) | np.isinf(values))).any():
        raise PipelineError(f"{name} must be a number from 0, not {str(column[wrong].iloc[0])!r}")
    op = op_by_columns(data.about.key.op_type, table.problem_columns)
    ids = problem_ids(table.rows.loc[is_readable, table.problem_columns], op)
    by_problem = pd.Series(values[is_readable]).groupby(ids)
    weights = by_problem.agg(["min", "max"]).loc[data.problems.index[rows]]
    for is_faulty, fault in (
        (weights["min"].isna(), "is empty"),
        (weights["min"] < weights["max"], "differs between the rows"),
    ):
        if is_faulty.any():
            problem = data.describe(rows[is_faulty.argmax()])
            raise PipelineError(
                f"{name} {fault} for {problem}. Give each problem one weight, or use a workload,"
                " whose counts add up"
            )
    if not weights["min"].any():
        raise PipelineError(f"every {name} is 0")
    return weights["min"].to_numpy()


def all_calls(problems: ProblemSet) -> ProblemSet:
    """Adds up each problem's calls. It refuses a bad row, without which every total is wrong."""
    count_errors = [problems.places[row] + why for row, why in problems.count_errors().items()]
    if errors := [*problems.errors, *count_errors]:
        raise PipelineError(some_of(errors))
    return problems.distinct()


def _on_workload(part: _Part | None, calls: ProblemSet, notes: list[str]) -> _Part | None:
    """Keeps the problems that are called, weighted by their calls, and notes those it lacks."""
    op = calls.op or GENERIC
    ids = ids_of(part.fields, op) if part else np.empty(0, np.int64)
    lacking = ~np.isin(calls.ids, ids)
    if lacking.any():
        names = (describe(problem, op) for problem in compress(calls.field_rows(), lacking))
        notes.append(
            f"the table lacks {lacking.sum():,} of the workload's"
            f" {counted(len(calls), 'problem')}, with"
            f" {calls.counts[lacking].sum() / calls.counts.sum():.1%} of their calls:"
            f" {some_of(names, 3)}"
        )
    if part is None or lacking.all():
        return None
    _, group, group_sizes = np.unique(ids, return_inverse=True, return_counts=True)
    if len(group_sizes) < len(ids):
        notes.append("problems that differ only in what the model does not use share their calls")
    counts = calls.counts_of(ids) / group_sizes[group]
    is_called = counts > 0
    fields = take(part.fields, is_called)
    return replace(part, rows=part.rows[is_called], fields=fields, weights=counts[is_called])


# Baselines


def _baseline_picks(
    sources: Sequence[str | Path | pd.DataFrame | EvaluatedModel],
    parts: Mapping[str, _Part],
    settings: Settings,
    notes: Mapping[str, list[str]],
    warn: Warn,
) -> dict[str, np.ndarray]:
    """Returns each model's picks by the baselines, each of which must have one for some model."""
    picks = {key: np.full(len(part.rows), None, object) for key, part in parts.items() if sources}
    for source in sources:
        more = {key: _picks_of(source, part, settings, warn) for key, part in parts.items()}
        if all(pd.isna(names).all() for names in more.values()):
            if isinstance(source, str) and not os.path.isfile(source):  # noqa: PTH113
                kernels = [name for part in parts.values() for name in part.data.kernels.index]
                raise PipelineError(
                    f"the baseline {source!r} is no file, and no kernel of the table, which has"
                    f" {some_of(kernels, 3)}"
                )
            origin = source if isinstance(source, str | Path) else "the baseline"
            raise PipelineError(f"{origin}: none of its problems is in the table")
        picks = {key: np.where(pd.isna(names), more[key], names) for key, names in picks.items()}
    for key, names in picks.items():
        if unpicked := int(pd.isna(names).sum()):
            notes[key].append(f"the baseline names no kernel for {counted(unpicked, 'problem')}")
    return picks


def _picks_of(
    source: str | Path | pd.DataFrame | EvaluatedModel, part: _Part, settings: Settings, warn: Warn
) -> np.ndarray:
    selector, fields, known = part.entrants.selector, part.fields, part.data.kernels.index
    op = selector.features.op
    none = np.full(len(part.rows), None, object)
    if isinstance(source, EvaluatedModel):
        is_alike = source.selector.reader.can_read(list(fields), selector.reader.key)
        return source.kernels(fields) if is_alike else none
    if isinstance(source, str):
        picks = Baseline((source,)).picks(ids_of(fields, op), fields, known)
        if source and part.data.find_kernels(picks[:1])[0] >= 0:
            return picks
        if not os.path.isfile(source):  # noqa: PTH113  (a kernel's name may be too long for a path)
            return none
        source = Path(source)
    if isinstance(source, Path) and source.suffix in (".hpp", ".h"):
        return np.array(header_picks(source, fields, op)[0], object)
    return read_baseline(source, selector, settings, warn).picks(ids_of(fields, op), fields, known)

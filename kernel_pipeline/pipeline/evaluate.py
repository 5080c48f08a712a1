"""The `evaluate` use case: scores versions, a header and a baseline on a table of timings.

Nothing is stored. The table is read for one model, the picks of every entrant are gathered on its
problems, and `training.evaluation` scores them.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, filterfalse
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.export.cpp.header import header_picks
from kernel_pipeline.libraries.benchmark_files import is_benchmark
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.pipeline.output_kinds import write_picture
from kernel_pipeline.pipeline.select import read_candidates
from kernel_pipeline.pipeline.tables import (
    merged,
    read_file,
    read_frame,
    timed_by_key,
    warn_of_unreadable_rows,
)
from kernel_pipeline.problems.problem_set import ProblemSet, count_in
from kernel_pipeline.problems.routing import part_for_model, read_for_model
from kernel_pipeline.problems.tables import from_frame
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, row_count, take
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import is_bare_index, parse_name
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import describe, ids_of
from kernel_pipeline.runtime.questions import Question
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import locate, locate_first
from kernel_pipeline.timings.device_resolution import DeviceUnknown
from kernel_pipeline.timings.faults import UNREADABLE, kinds
from kernel_pipeline.timings.frames import follows_kernel, problem_ids
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.sidecar import Sidecar, read_sidecars
from kernel_pipeline.timings.toolchains import is_same_build
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation import Picks, Scorer
from kernel_pipeline.training.evaluation_record import BASELINE, EvaluationRecord
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.keys import matching_keys, one_key
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace

# In a file that names several kernels for a problem, the first of these columns ranks them.
_RANKING_COLUMNS = ("pick_rank", "rank", "latency_ms", "us")
_HIPBLASLT_BUILD = re.compile(r"(?i)(?:git version: *|HIPBLASLT_VERSION,)(\S+)")
_TUNABLEOP_INDEX = "Gemm_Hipblaslt_"


@dataclass(frozen=True)
class EvaluatedModel:
    selector: Selector
    candidates: Candidates
    trained_on: np.ndarray | None = None
    """The ids of the training problems, if they are known."""

    def kernels(self, fields: Columns) -> np.ndarray:
        """Returns the picks of `select`, with "" where no kernel fits."""
        ranked = self.selector.rank_fields(fields, self.candidates, 1)
        kernels = np.full(row_count(fields), "", object)
        kernels[np.asarray(ranked["problem"])] = np.asarray(ranked["kernel"])
        return kernels


@dataclass(frozen=True)
class Baseline:
    """What a user ships today: picks by problem id, and a kernel for every other problem."""

    by_problem: dict[int, str] = field(default_factory=dict)
    kernel: str | None = None

    def __bool__(self) -> bool:
        return bool(self.by_problem or self.kernel)

    def __or__(self, fallback: "Baseline") -> "Baseline":
        return Baseline(fallback.by_problem | self.by_problem, self.kernel or fallback.kernel)

    def picks(self, ids: np.ndarray, known: Iterable[str]) -> np.ndarray:
        """Returns each problem's kernel, or None. A solution index is spelt as in `known`."""
        by_index = {parse_name(name).identity: name for name in known if is_bare_index(name)}
        names = [self.by_problem.get(problem_id, self.kernel) for problem_id in ids.tolist()]
        spelt = [by_index.get(_solution_index(name), name) if name else None for name in names]
        return np.array(spelt, object)


@dataclass(frozen=True)
class EvaluationRequest:
    models: Mapping[str, EvaluatedModel]
    """The versions to score, by the name to show. All are of one model key."""
    baselines: Sequence[str | Path | pd.DataFrame | EvaluatedModel] = ()
    """The first that has a pick for a problem counts."""
    weight: str = ""
    workloads: Sequence[Path | pd.DataFrame] = ()
    header: Path | None = None
    trained_on: Callable[[int], np.ndarray | None] = lambda _: None
    """Returns the training problems of the version that a header came from."""


@dataclass(frozen=True)
class ScoredTable:
    evaluation: EvaluationRecord
    table: pd.DataFrame
    """One row a problem: its fields, its weight, and each pick with its time."""

    def plot(self, path: Path, guard: Guard) -> None:
        """Writes the picture as PNG."""
        from kernel_pipeline.report.charts import evaluation_image  # a slow import

        write_picture(path, evaluation_image(self.evaluation, self.table), guard)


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
    """Does the `evaluate` command. Among several models, the table's key decides."""
    keys = matching_keys(workspace, model)
    settings = workspace.settings
    model_keys = filter(None, (workspace.model(key).model_key() for key in keys))
    devices = [model_key.device for model_key in model_keys]
    table = read_table(path, sidecar, settings, devices, warn, weight)
    table_keys = [str(key) for key, _ in table.by_key() if str(key) in keys]
    key = table_keys[0] if len(table_keys) == 1 else one_key(workspace, model)
    store = workspace.model(key)

    def trained_on(number: int) -> np.ndarray | None:
        with suppress(PipelineError):
            return store.out_of_fold(store.choose_version(number)).problems.index.to_numpy()
        return None

    models = {}
    for number in versions:
        selector = store.load(number)
        chosen = read_candidates(selector, candidates, workspace, warn)
        name = f"version {selector.version}"
        models[name] = EvaluatedModel(selector, chosen, trained_on(selector.version))
    exported = exports_folder(workspace, key) / "selector.hpp" if header else None
    if exported and not exported.exists():
        raise PipelineError(f"{exported} is not there: `kernel-pipeline run` exports it")
    request = EvaluationRequest(models, baselines, weight, workloads, exported, trained_on)
    return evaluate(table, path, request, settings, warn)


def evaluate(
    table: Normalized,
    origin: Path | str,
    request: EvaluationRequest,
    settings: Settings,
    warn: Warn,
) -> ScoredTable:
    """Scores the request's picks. `origin` names the table in an error."""
    if request.weight and request.workloads:
        raise WrongCall("give either a weight or a workload")
    selector = next(iter(request.models.values())).selector
    with errors_naming(origin):
        key, table = _nearest_key_rows(table, selector.features.key, warn)
        table = _without_kernel_columns(table, selector)
        data = merged(key, table, settings, "it")
        rows = np.flatnonzero(data.timed_count > 0)
        fields = _fields(data, rows, selector, warn)
        weights = np.ones(len(rows))
        if request.weight:
            weights = _column_weights(table, request.weight, data, rows)
    notes = []
    if untimed := len(data.problems) - len(rows):
        notes.append(f"no kernel has a valid timing on {counted(untimed, 'further problem')}")
    if request.workloads:
        counts = _workload_weights(request.workloads, selector, fields, notes, warn)
        rows, weights, fields = rows[counts > 0], counts[counts > 0], take(fields, counts > 0)

    entrants = []
    for name, model in request.models.items():
        model_fields = _fields(data, rows, model.selector, lambda _: None)
        seen = _is_among(model_fields, model.selector, model.trained_on)
        entrants.append(Picks(name, model.kernels(model_fields), seen))
    if request.header:
        names, version = header_picks(request.header, fields, selector.features.op)
        seen = _is_among(fields, selector, request.trained_on(version))
        entrants.append(Picks("header", np.array(names, object), seen))
    if request.baselines:
        picks = np.full(len(rows), None, object)
        for baseline in request.baselines:
            fallback = _baseline_picks(baseline, selector, data, fields, settings, warn)
            picks = np.where(pd.isna(picks), fallback, picks)
        entrants.append(Picks(BASELINE, picks))
        if unpicked := int(pd.isna(picks).sum()):
            notes.append(f"the baseline names no kernel for {counted(unpicked, 'problem')}")

    scorer = Scorer(data, rows, weights, entrants, space=record_of(selector).space)
    evaluation = scorer.evaluation().model_copy(update={"model": selector.key, "notes": notes})
    scores = scorer.table.reset_index(drop=True)
    problems = data.problems.iloc[rows].reset_index(drop=True)
    problems = problems.rename(columns={name: f"{name} (field)" for name in scores})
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


def read_table(
    table: Path | pd.DataFrame,
    sidecar: Sidecar,
    settings: Settings,
    devices: Sequence[str],
    warn: Warn,
    weight: str = "",
) -> Normalized:
    """Normalizes a table. If it names no device and `devices` agree, it is taken for theirs."""

    def read(sidecar: Sidecar) -> Normalized:
        if isinstance(table, Path):
            return read_file(table, sidecar, settings, warn, carried=weight)
        return read_frame(table, sidecar, settings, warn, carried=weight)

    try:
        normalized = read(sidecar)
    except DeviceUnknown:
        if len(set(devices)) != 1:
            raise
        normalized = read(sidecar.over(Sidecar(device=devices[0])))
    warn_of_unreadable_rows(normalized, warn)
    if weight and not locate(weight, list(normalized.rows)):
        raise WrongCall(f"the table has no column {weight!r} to weight by")
    return normalized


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


def problem_sets(workloads: Sequence[Path | pd.DataFrame], words: list[str]) -> list[ProblemSet]:
    return [
        read_problems(workload, words)
        if isinstance(workload, Path)
        else from_frame(workload, words, "the workload")
        for workload in workloads
    ]


def all_calls(problems: ProblemSet) -> ProblemSet:
    """Adds up each problem's calls. It refuses a bad row, without which every total is wrong."""
    count_errors = [problems.places[row] + why for row, why in problems.count_errors().items()]
    if errors := [*problems.errors, *count_errors]:
        raise PipelineError(some_of(errors))
    return problems.distinct()


def _workload_weights(
    workloads: Sequence[Path | pd.DataFrame],
    selector: Selector,
    fields: Columns,
    notes: list[str],
    warn: Warn,
) -> np.ndarray:
    """Returns the calls of the table's problems, and notes the calls that the table lacks."""
    reader = selector.reader
    sets = problem_sets(workloads, reader.words)
    problems = read_for_model(reader, sets, warn)
    calls = all_calls(problems)
    ids = ids_of(fields, reader.op)
    lacking = ~np.isin(calls.ids, ids)
    if lacking.all():
        raise PipelineError(f"{sets[0].prefix}none of its problems is in the table")
    if lacking.any():
        names = (describe(problem, reader.op) for problem in compress(calls.field_rows(), lacking))
        notes.append(
            f"the table lacks {lacking.sum():,} of the workload's"
            f" {counted(len(calls), 'problem')}, with"
            f" {calls.counts[lacking].sum() / calls.counts.sum():.1%} of their calls:"
            f" {some_of(names, 3)}"
        )
    _, group, group_sizes = np.unique(ids, return_inverse=True, return_counts=True)
    if len(group_sizes) < len(ids):
        notes.append("problems that differ only in what the model does not use share their calls")
    return calls.counts_of(ids) / group_sizes[group]


# Baselines


def read_baseline(
    source: Path | pd.DataFrame, selector: Selector, settings: Settings, warn: Warn
) -> Baseline:
    """Reads a file's picks for one model's problems. Of a problem's several, the best counts."""
    picks = _read_picks(source, selector, settings, warn)
    if not any(picks.picks):
        raise PipelineError(
            f"{picks.prefix}it names no kernel. A table of picks needs a column `kernel`"
        )
    if isinstance(source, Path) and (build := _HIPBLASLT_BUILD.search(streams.head(source))):
        toolchain = record_of(selector).newest_toolchain or ""
        if is_same_build(toolchain, build[0]) is False:
            raise PipelineError(
                f"{picks.prefix}its indices are of hipBLASLt {build[1]}, and mean other kernels in"
                f" {toolchain}"
            )
    errors = [picks.prefix + error for error in picks.errors]
    problems = part_for_model(selector.reader, picks)
    if problems is not None:
        errors += problems.errors
    for error in errors[:5]:
        warn(error)
    if not problems:
        return Baseline()
    rows = pd.DataFrame({"id": problems.ids, "pick": problems.picks})
    other_columns = [name for name in problems.columns if not locate(name, problems.fields)]
    if ranking := locate_first(_RANKING_COLUMNS, other_columns):
        rows["order"] = [count_in(cell) or np.nan for cell in problems.columns[ranking]]
        rows = rows.sort_values("order", kind="stable")
    rows = rows[rows["pick"] != ""]
    if not ranking and (ambiguous := (rows.groupby("id")["pick"].nunique() > 1).sum()):
        count = counted(ambiguous, "problem")
        warn(f"{picks.prefix}it names several kernels for {count}; the first counts")
    return Baseline(rows.drop_duplicates("id").set_index("id")["pick"].to_dict())


def _read_picks(
    source: Path | pd.DataFrame, selector: Selector, settings: Settings, warn: Warn
) -> ProblemSet:
    """Reads a table of picks, or a benchmark file, of which the model's device is preferred."""
    if not isinstance(source, Path):
        return from_frame(source, selector.reader.words, "the baseline")
    if not is_benchmark(source, read_sidecars(source)):
        return read_problems(source, selector.reader.words)
    device = selector.features.key.device
    table = read_table(source, Sidecar(), settings, [device], warn)
    rows = table.rows[kinds(table.rows["error"]) != UNREADABLE]
    if (is_on_device := rows["device"] == device).any():
        rows = rows[is_on_device]
    # TFLOPS are there where no time is. A row that is not valid has neither, and comes last.
    rows = rows.assign(latency_ms=rows["latency_ms"].fillna(1 / rows["tflops"]))
    names = ["variant", "dtype", "layout", *table.problem_columns, "kernel_name", "latency_ms"]
    return from_frame(rows[names], origin=str(source))


def _baseline_picks(
    source: str | Path | pd.DataFrame | EvaluatedModel,
    selector: Selector,
    data: TrainingSet,
    fields: Columns,
    settings: Settings,
    warn: Warn,
) -> np.ndarray:
    if isinstance(source, EvaluatedModel):
        return source.kernels(fields)
    if isinstance(source, str):
        kernel = Baseline(kernel=source).picks(np.zeros(1, int), data.kernels.index)[0]
        if kernel and data.find_kernels([kernel])[0] >= 0:
            return np.full(row_count(fields), kernel, object)
        if not os.path.isfile(source):  # noqa: PTH113  (a kernel's name may be too long for a path)
            raise PipelineError(
                f"the baseline {source!r} is no file, and no kernel of the table, which has"
                f" {some_of(data.kernels.index, 3)}"
            )
        source = Path(source)
    op = selector.features.op
    if isinstance(source, Path) and source.suffix in (".hpp", ".h"):
        return np.array(header_picks(source, fields, op)[0], object)
    baseline = read_baseline(source, selector, settings, warn)
    picks = baseline.picks(ids_of(fields, op), data.kernels.index)
    if pd.isna(picks).all():
        origin = source if isinstance(source, Path) else "the baseline"
        raise PipelineError(f"{origin}: none of its problems is in the table")
    return picks


def _solution_index(name: str) -> str:
    return name.rpartition("_")[2] if name.startswith(_TUNABLEOP_INDEX) else name

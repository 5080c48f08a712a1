"""The public Python API: the names that `kernel_pipeline` exports.

pandas, pydantic and XGBoost are imported only by the calls that need them, so a program that
loads a model file and picks pays for numpy alone.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline.exporting import DEFAULT_WITHIN, SHORT_NAMESPACE
from kernel_pipeline.runtime import selector as runtime
from kernel_pipeline.runtime.cache import cached_property
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.errors import (
    PipelineError,
    WrongCall,
    some_of,
    warn_caller,
    warn_safely,
)
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.runtime.model_file import ModelFile
from kernel_pipeline.runtime.names import Matcher

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from kernel_pipeline.common.settings import Settings
    from kernel_pipeline.pipeline.compare import ComparedSides
    from kernel_pipeline.pipeline.evaluate import ScoredTable
    from kernel_pipeline.report.displays import Display
    from kernel_pipeline.timings.measurements import Normalized
    from kernel_pipeline.timings.sidecar import Sidecar
    from kernel_pipeline.workspace.snapshot import HeldOutPicks
    from kernel_pipeline.workspace.version import Version


class _Displayed:
    """Prints as a short table, in a terminal and in a notebook."""

    def _display(self) -> "Display":
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()


class Selector(_Displayed, runtime.Selector):
    """The runtime's selector, with workspace loading and DataFrame results."""

    def __init__(self, file: ModelFile, matcher: Matcher = match_pattern) -> None:
        super().__init__(file, matcher)

    @classmethod
    def load(
        cls,
        model: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        version: int | None = None,
    ) -> "Selector":
        """Loads a workspace's model, by any unambiguous part of its key.

        The default is the served version.
        """
        from kernel_pipeline.workspace.keys import one_key
        from kernel_pipeline.workspace.workspace import Workspace

        opened = Workspace.at(workspace)
        store = opened.model(one_key(opened, model))
        return cls(store.model_file(store.choose_version(version)))

    @cached_property
    def record(self) -> "Version":
        """The version's full record: its drops, settings, figures and notes."""
        from kernel_pipeline.workspace.version import Version

        return Version.from_info(self.file.version)

    def rank_many(
        self, problems: Any, candidates: Iterable[str] | None = None, top: int | None = 1
    ) -> "pd.DataFrame":
        """Ranks the problems of a DataFrame, or of anything that makes one, in one call.

        The result has the column `problem`, a position, and the fields of Pick except `parameters`.
        A problem that nothing fits has no row.
        """
        import pandas as pd

        table = pd.DataFrame(problems)
        if isinstance(table.columns, pd.RangeIndex) and not table.empty:  # rows that name no field
            raise self.reader.not_a_mapping(tuple(table.iloc[0].tolist()))
        return super().rank_many([] if table.empty else table, candidates, top)

    def rank_fields(
        self, fields: Columns, candidates: Candidates, top: int | None
    ) -> "pd.DataFrame":
        """Does the work of `rank_many`, on problems and candidates that are already read."""
        import pandas as pd

        return pd.DataFrame(super().rank_fields(fields, candidates, top))

    def held_out_picks(self) -> "pd.DataFrame":
        """Returns each scored problem, with the oracle and the pick of a model blind to it."""
        from kernel_pipeline.report.displays import held_out_table

        return held_out_table(self._held_out())

    def plot(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> "Figure":
        """Draws its held-out picks. With a `path`, it also writes the picture as PNG."""
        from kernel_pipeline.report.charts import held_out_figure

        if not self.figures:
            raise PipelineError(f"{self.key} has too few scored problems to draw")
        return _saved(held_out_figure(self._held_out(), self.key), path, force)

    def _held_out(self) -> "HeldOutPicks":
        from kernel_pipeline.workspace.evidence import Evidence
        from kernel_pipeline.workspace.snapshot import HeldOutPicks

        return HeldOutPicks(self.model, Evidence(self).out_of_fold)

    def _display(self) -> "Display":
        from kernel_pipeline.report.displays import of_version

        return of_version(self.record)


def read(path: str | os.PathLike[str], **source: Any) -> "pd.DataFrame":
    """Reads a benchmark file of any known format into one row a measurement.

    `source` takes a sidecar's keys, such as `device`, and wins over the file's own sidecars.
    """
    from kernel_pipeline.pipeline.tables import read_file

    return read_file(Path(path).expanduser(), _sidecar(source), _settings(), warn_caller).to_frame()


def train(
    table: "pd.DataFrame | str | os.PathLike[str]", model: str | None = None, **source: Any
) -> Selector:
    """Trains a selector on a table of timings, or on a file of them. It stores nothing.

    `model` chooses among several model keys, by words of one. `source` takes a sidecar's keys, for
    a table that did not come from `read`.
    """
    from kernel_pipeline.pipeline.tables import train_table

    return Selector(train_table(_normalized(table, source), model, _settings(), warn_caller))


def train_all(table: "pd.DataFrame | str | os.PathLike[str]", **source: Any) -> list[Selector]:
    """Trains a selector for each model key of a table, such as a find-db's. It stores nothing."""
    from kernel_pipeline.pipeline.tables import timed_by_key, train_table

    rows = _normalized(table, source)
    keys = sorted(map(str, timed_by_key(rows, "the table")))
    return [Selector(train_table(rows, key, _settings(), warn_caller)) for key in keys]


def workload(
    *paths: "pd.DataFrame | str | os.PathLike[str]",
    rank: runtime.Selector | Sequence[runtime.Selector] | None = None,
) -> "pd.DataFrame":
    """Lists the problems in traces, logs or tables, each with its calls.

    With selectors as `rank`, those most worth tuning come first.
    """
    import pandas as pd

    from kernel_pipeline.pipeline.workload import list_workload
    from kernel_pipeline.workspace.workspace import Workspace

    if not paths:
        raise WrongCall("workload takes at least one file")
    selectors = None if rank is None else _by_key(rank)
    listing = list_workload(
        Workspace.at(), list(map(_path_or_frame, paths)), warn_caller, selectors
    )
    if listing.errors:
        raise PipelineError(some_of(listing.errors))
    columns = {
        n: [None if cell == "" else cell for cell in cells] for n, cells in listing.columns.items()
    }
    return pd.DataFrame(columns)


def export(
    selector: runtime.Selector | Sequence[runtime.Selector],
    format: str,
    output: str | os.PathLike[str] | None = None,
    *,
    problems: Any = None,
    like: Any = None,
    into: str | os.PathLike[str] | None = None,
    candidates: str | os.PathLike[str] | Sequence[str] | None = None,
    top: int | None = None,
    within: float | None = None,
    namespace: str = SHORT_NAMESPACE,
    force: bool = False,
) -> str:
    """Writes what `export --format` does, and returns its summary.

    A file of picks takes several selectors. `problems` is a DataFrame, a path, or a list of paths,
    and `like` a path or a list. `candidates` is a file or a kernel set, or else a list of names.
    """
    from kernel_pipeline.libraries import FORMATS, checked_output
    from kernel_pipeline.pipeline import export as use_case
    from kernel_pipeline.workspace.workspace import Workspace

    if format not in FORMATS:
        raise WrongCall(f"the format {format!r} is not one of {', '.join(FORMATS)}")
    if top is not None and top < 1:
        raise WrongCall(f"top must be at least 1, not {top}")
    sources, likes = _sources(problems), _sources(like)
    place, users_file = (
        None if path is None else Path(path).expanduser() for path in (output, into)
    )
    form = FORMATS[format]
    place = checked_output(
        form, place, users_file, problems=sources, like=likes, top=top, within=within
    )
    options = use_case.FormatOptions(namespace, top, within or DEFAULT_WITHIN, likes)
    request = use_case.ExportRequest(form, place, options, (), sources, force, users_file)
    if isinstance(candidates, str | os.PathLike):
        request = replace(request, candidates=[os.fspath(candidates)])
    elif candidates is not None:
        request = replace(request, kernels=candidates)
    outcome = use_case.export(
        Workspace.at(), _by_key(selector), request, sys.stdout.write, warn_caller
    )
    if outcome.errors:
        raise PipelineError(f"{place} is written without these: {some_of(outcome.errors)}")
    return outcome.describe(place)


class Evaluation(_Displayed, dict[str, Any]):
    """What `evaluate --json` prints, with each problem's picks and a picture."""

    def __init__(self, scored: "ScoredTable") -> None:
        super().__init__(scored.evaluation.model_dump(mode="json"))
        self._scored = scored

    @property
    def table(self) -> "pd.DataFrame":
        """Returns each problem's picks and times: NaN if untimed, and infinite if it fails."""
        return self._scored.table

    def plot(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> "Figure":
        """Draws the result. With a `path`, it also writes the picture as PNG."""
        from kernel_pipeline.report.charts import evaluation_figure

        return _saved(evaluation_figure(self._scored.evaluation, self._scored.table), path, force)

    def _display(self) -> "Display":
        from kernel_pipeline.report.displays import of_evaluation

        return of_evaluation(self._scored.evaluation)


def evaluate(
    selector: runtime.Selector | Sequence[runtime.Selector],
    table: "pd.DataFrame | str | os.PathLike[str]",
    baseline: "str | os.PathLike[str] | pd.DataFrame | runtime.Selector | None" = None,
    weight: Any = None,
    *,
    workload: "pd.DataFrame | str | os.PathLike[str] | None" = None,
    candidates: Sequence[str] | None = None,
    header: str | os.PathLike[str] | None = None,
    **source: Any,
) -> Evaluation:
    """Scores the picks of one selector, or of several, on a table of timings. It stores nothing.

    Selectors of one model key are compared, and those of different keys give one total.
    `baseline` is a kernel's name, picks with a column `kernel`, or a selector. `weight` names a
    column, or has a number for each row. `source` takes a sidecar's keys.
    """
    import pandas as pd

    from kernel_pipeline.pipeline import evaluate as use_case
    from kernel_pipeline.pipeline.tables import read_table

    timings = _path_or_frame(table)
    if weight is not None and not isinstance(weight, str):
        if isinstance(timings, Path) or np.shape(weight) != (len(timings),):
            raise WrongCall("weight names a column, or has a number for each row of a DataFrame")
        if isinstance(weight, pd.Series) and not weight.index.equals(timings.index):
            raise WrongCall("weight has another index than the table")
        timings, weight = timings.assign(weight_of_row=weight), "weight_of_row"
    selectors = selector if isinstance(selector, Sequence) else [selector]
    by_key: dict[str, dict[str, use_case.EvaluatedModel]] = {}
    for place, entry in enumerate(selectors, 1):
        models = by_key.setdefault(entry.key, {})
        name = f"version {entry.version}"
        name += f" ({place})" if name in models else ""
        models[name] = use_case.EvaluatedModel(entry, entry.choose(candidates))
    if not by_key or (len(by_key) > 1 and (len(by_key) < len(selectors) or header)):
        raise WrongCall(
            "evaluate takes several selectors of one model key, or one for each of several"
        )
    versions = {model.selector.version: model.trained_on for model in models.values()}
    header_path = None if header is None else Path(header).expanduser()
    shipped: Any = baseline
    if hasattr(baseline, "rank_fields"):
        shipped = use_case.EvaluatedModel(shipped, shipped.choose(None))
    elif baseline is not None and not isinstance(baseline, str):
        shipped = _path_or_frame(baseline)
    request = use_case.EvaluationRequest(
        [use_case.Entrants(models, header_path, versions.get) for models in by_key.values()],
        [] if shipped is None else [shipped],
        weight or "",
        _sources(workload),
    )
    origin = timings if isinstance(timings, Path) else "the table"
    settings = _settings()
    devices = [entry.features.key.device for entry in selectors]
    rows = read_table(timings, _sidecar(source), settings, devices, warn_caller, request.weight)
    return Evaluation(use_case.evaluate(rows, origin, request, settings, warn_caller))


class Comparison(_Displayed, dict[str, Any]):
    """What `compare --json` prints, with each problem's best times and a picture."""

    def __init__(self, compared: "ComparedSides") -> None:
        super().__init__(compared.changes.model_dump(mode="json"))
        self._compared = compared

    @property
    def table(self) -> "pd.DataFrame":
        """Returns each problem's fastest kernel and its time, on both sides."""
        return self._compared.table

    def plot(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> "Figure":
        """Draws old against new. With a `path`, it also writes the picture as PNG."""
        from kernel_pipeline.report.change_charts import changes_figure

        return _saved(changes_figure(self._compared.models), path, force)

    def _display(self) -> "Display":
        from kernel_pipeline.report.displays import of_changes

        return of_changes(self._compared.changes)


def compare(
    old: "pd.DataFrame | str | os.PathLike[str]",
    new: "pd.DataFrame | str | os.PathLike[str]",
    workload: "pd.DataFrame | str | os.PathLike[str] | None" = None,
    *,
    fail_over: float | None = None,
    workspace: str | os.PathLike[str] | None = None,
    **source: Any,
) -> Comparison:
    """Finds what got slower or faster. Each side is a table, a file, a folder or a toolchain.

    `fail_over` is a share such as 0.03, and the key `over_limit` names the models that pass it.
    `source` takes a sidecar's keys.
    """
    from kernel_pipeline.pipeline import compare as use_case

    if fail_over is not None and not (isinstance(fail_over, int | float) and 0 <= fail_over < 1):
        raise WrongCall(f"fail_over is a share below 1, such as 0.03, not {fail_over!r}")
    before, after = (side if isinstance(side, str) else _path_or_frame(side) for side in (old, new))
    workloads = _sources(workload)
    compared = use_case.compare(
        before,
        after,
        _sidecar(source),
        warn_caller,
        workspace=workspace,
        workloads=workloads,
        limit=fail_over,
    )
    return Comparison(compared)


def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    *args: Any,
    top: int = 1,
    model: Any = None,
    workspace: str | os.PathLike[str] | None = None,
    name: str | None = None,
    **kwargs: Any,
) -> Callable[[Any], Any]:
    """Stands in for `triton.autotune`, and takes all its arguments.

    With no model it times every configuration. With one, it times as many of the first picks as
    the held-out figures call for, from all down to none, and at least `top` if that is over 1.
    The timings are saved in the workspace. `model` is by default the workspace's model for this
    kernel; it may be words of a key, a model file, a Selector, a list of those, or False for none.
    `name` stands for the function's own in the model key.
    """
    from kernel_pipeline.pipeline.autotuning import WorkspaceModelSource
    from kernel_pipeline.runtime.autotune.tuner import decorator

    source = WorkspaceModelSource(model, workspace)
    return decorator((configs, key, *args), kwargs, top=top, name=name, source=source)


def patch_triton(
    workspace: str | os.PathLike[str] | None = None, frozen: bool = False, *, by_size: bool = False
) -> None:
    """Replaces every `triton.autotune` in this process and its children, as `exec` does.

    With `frozen`, nothing is timed where a model or a recorded winner exists, and all processes
    make the same choice. With `by_size`, a key is tuned again for each power of two of its sizes.
    """
    from kernel_pipeline.pipeline.autotuning import switch_options
    from kernel_pipeline.runtime.autotune.startup.sitecustomize import when_triton_is_imported

    def patch() -> None:
        from kernel_pipeline.runtime.autotune.switch import patch_autotuner

        patch_autotuner()

    options = switch_options(workspace, warn_safely, frozen=frozen, by_size=by_size)
    os.environ.update(options.variables(os.environ))
    when_triton_is_imported(patch)


def _path_or_frame(table: Any) -> "Path | pd.DataFrame":
    import pandas as pd

    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser()
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)


def _saved(figure: "Figure", path: str | os.PathLike[str] | None, force: bool) -> "Figure":
    from kernel_pipeline.pipeline.output_kinds import write_picture
    from kernel_pipeline.report.charts import png

    if path is not None:
        guard = Guard(force=force, way_out="force=True")
        write_picture(Path(path).expanduser(), png(figure), guard)
    return figure


def _sources(given: Any) -> list[Any]:
    """Reads an argument that is one table or path, or a list of paths."""
    is_several = isinstance(given, list | tuple) and all(
        isinstance(p, str | os.PathLike) for p in given
    )
    return [] if given is None else list(map(_path_or_frame, given if is_several else [given]))


def _by_key(given: runtime.Selector | Sequence[runtime.Selector]) -> dict[str, runtime.Selector]:
    selectors = given if isinstance(given, Sequence) else [given]
    if not (selectors and all(isinstance(entry, runtime.Selector) for entry in selectors)):
        raise WrongCall("give a Selector, or a list of them")
    if len(by_key := {entry.key: entry for entry in selectors}) < len(selectors):
        raise WrongCall("give one selector for each model key")
    return by_key


def _normalized(table: Any, source: dict[str, Any]) -> "Normalized":
    from kernel_pipeline.pipeline.tables import read_file, read_frame

    if isinstance(timings := _path_or_frame(table), Path):
        return read_file(timings, _sidecar(source), _settings(), warn_caller)
    return read_frame(timings, _sidecar(source), _settings(), warn_caller)


def _sidecar(keys: dict[str, Any]) -> "Sidecar":
    from kernel_pipeline.common.config import checked
    from kernel_pipeline.timings.sidecar import Sidecar

    return checked(Sidecar, keys, "the arguments")


def _settings() -> "Settings":
    """Returns the shipped settings, under those of the default workspace if there is one."""
    from kernel_pipeline.common.settings import Settings
    from kernel_pipeline.workspace.workspace import locate

    return Settings(locate() / "assets_config")

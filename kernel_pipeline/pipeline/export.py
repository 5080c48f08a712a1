"""Hands a stored version's data to a format's writer, and exports to a place that a user names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernel_pipeline.common.cpp_names import check_namespace
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.exporting import DEFAULT_WITHIN, SHORT_NAMESPACE
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries import Format, modules_for
from kernel_pipeline.pipeline.select import read_candidates
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.files import FileKind, Guard
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.evidence import Evidence
from kernel_pipeline.workspace.exports import export_settings
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

    from kernel_pipeline.exporting.cpp.distillation import Distillation
    from kernel_pipeline.exporting.cpp.header import HeaderRequest
    from kernel_pipeline.exporting.few_kernels import FewKernels
    from kernel_pipeline.libraries.picks import ModelProblems
    from kernel_pipeline.timings.training_set import TrainingSet

Print = Callable[[str], object]


@dataclass(frozen=True)
class FormatOptions:
    namespace: str | None = SHORT_NAMESPACE
    """None names the header's namespace after the model key."""
    top: int | None = None
    within: float = DEFAULT_WITHIN
    likes: Sequence[Path] = ()
    """Files that the target's build wrote."""
    workload: ProblemSet | None = None
    """The distinct problems that the few kernels are for. By default, all that can be scored."""


@dataclass(frozen=True)
class Exporter:
    """One stored version, with the candidates to export. It reads only what a writer needs."""

    workspace: Workspace
    selector: Selector
    candidates: Candidates
    options: FormatOptions = field(default_factory=FormatOptions)

    def export(
        self, form: Format, problems: ProblemSet | None = None, folder: Path | None = None
    ) -> Export:
        """Calls the format's writer. One that takes `problems` may look into its `folder`."""
        write = form.function(form.writer)
        if problems is not None:
            from kernel_pipeline.libraries.picks import PicksRequest

            top, likes = self.options.top, self.options.likes
            models = [self.answering(problems)]
            return write(PicksRequest(models, self.workspace.settings, top, likes, folder))
        if form.input == "header":
            return write(self._header_request())
        if form.input == "few kernels":
            return write(self.few_kernels)
        return write(self.selector, self.candidates)

    @cached_property
    def version(self) -> Version:
        return record_of(self.selector)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.selector)

    @property
    def timings(self) -> "TrainingSet":
        return self.evidence.timings

    @cached_property
    def few_kernels(self) -> "FewKernels":
        """The best `top` kernels, or else the fewest that keep each problem `within`."""
        from kernel_pipeline.exporting.few_kernels import (
            EfficiencyTable,
            FewKernels,
            WorkloadEfficiencies,
        )

        options = self.options
        settings = TrainingSettings.model_construct(**self.version.settings)
        measured = EfficiencyTable.measured(self.timings, self.candidates.names, settings)
        table: EfficiencyTable | WorkloadEfficiencies = measured
        if workload := options.workload:
            table = WorkloadEfficiencies.of(
                self.selector,
                self.candidates,
                self.timings,
                measured,
                workload.fields,
                workload.counts,
            )
        choice = table.choose(options.top, options.within)
        return FewKernels(self.selector, choice, self.workspace.settings)

    @cached_property
    def distillation(self) -> "Distillation":
        from kernel_pipeline.exporting.cpp.distillation import Distillation
        from kernel_pipeline.training.student import fit_student

        return Distillation(
            self.selector,
            self.candidates,
            self.timings,
            self.evidence.out_of_fold,
            self.version.at_most,
            self.evidence.later_failures,
            fit_student,
        )

    def _header_request(self) -> "HeaderRequest":
        from kernel_pipeline.exporting.cpp.header import HeaderRequest

        features, names = self.selector.features, self.distillation.student.all_names
        adapters = (
            module.header_adapter(features.key.family, features.op, names)
            for module in modules_for("header")
        )
        return HeaderRequest(
            self.distillation,
            self.options.namespace,
            export_settings(self.workspace, self.selector.key).largest_header_gap,
            next(filter(None, adapters), None),
        )

    def answering(self, problems: ProblemSet) -> "ModelProblems":
        from kernel_pipeline.libraries.picks import HeldOutFigure, ModelProblems

        version = self.version
        efficiency = version.figures.mean if version.figures else None
        return ModelProblems(
            self.selector,
            self.candidates,
            problems,
            version.newest_toolchain or "",
            HeldOutFigure(version.scored, efficiency, version.at_most),
            load_companions=lambda: self.evidence.companions,
            load_timings=lambda: self.timings,
            load_scratch=lambda: self.evidence.scratch,
        )


def has_kernels_for(form: Format, selector: Selector) -> bool:
    """Returns whether the format's library can run any of the model's kernels."""
    if not form.kernels:
        return True
    can_name, kernels = form.function("can_name"), selector.model.kernels
    key = selector.features.key
    return any(can_name(key, name, kernels.parameters(at)) for at, name in enumerate(kernels.names))


@dataclass(frozen=True)
class ExportRequest:
    format: Format
    output: Path
    options: FormatOptions
    candidates: Sequence[str] = ()
    """Files or kernel sets."""
    problems: Sequence["Path | pd.DataFrame"] = ()
    force: bool = False
    into: Path | None = None
    """The user's file, whose rows are kept. It is usually the `output` too."""
    kernels: Sequence[str] | None = None
    """Candidates by name."""

    @property
    def likes(self) -> list[Path]:
        return list(dict.fromkeys([*filter(None, [self.into]), *self.options.likes]))

    def candidates_of(self, selector: Selector, workspace: Workspace, warn: Warn) -> Candidates:
        if self.kernels is not None:
            return selector.choose(self.kernels)
        return read_candidates(selector, self.candidates, workspace, warn)


class ExportOutcome(NamedTuple):
    export: Export
    selectors: list[Selector]
    """The models that it came from."""
    errors: list[str]
    """One message for each problem that could not be read."""

    def describe(self, output: Path) -> str:
        origins = "; ".join(f"{used.key}, version {used.version}" for used in self.selectors)
        return f"wrote {output} from {origins}: {self.export.summary}"


def export(
    workspace: Workspace,
    selectors: Mapping[str, Selector],
    request: ExportRequest,
    to_stdout: Print,
    warn: Warn,
) -> ExportOutcome:
    """Writes an export, and keeps its versions from pruning. Only picks take several models."""
    if request.format.input == "picks":
        return _export_picks(workspace, selectors, request, to_stdout, warn)
    if len(selectors) > 1:
        raise WrongCall(f"{request.format.name} is for one model, not for {some_of(selectors)}")
    (selector,) = selectors.values()
    return _export_model(workspace, selector, request, to_stdout, warn)


def _export_model(
    workspace: Workspace, selector: Selector, request: ExportRequest, to_stdout: Print, warn: Warn
) -> ExportOutcome:
    form, options = request.format, request.options
    if options.namespace is not None:
        check_namespace(options.namespace)
    candidates = request.candidates_of(selector, workspace, warn)
    if form.input == "few kernels":
        from kernel_pipeline.pipeline.workload import workload_for

        options = replace(options, workload=workload_for(workspace, selector.reader))
    exporter = Exporter(workspace, selector, candidates, options)
    if request.problems:
        from kernel_pipeline.libraries.workloads import read_problem_sets
        from kernel_pipeline.problems.routing import read_for_model

        sets = read_problem_sets(request.problems, [selector.reader])
        problems = read_for_model(selector.reader, sets, warn)
        try:
            outcome = ExportOutcome(exporter.export(form, problems), [selector], problems.errors)
        except PipelineError as error:
            files = some_of(problems.origin for problems in sets)
            raise PipelineError("; ".join([f"{files}: {error}", *problems.errors[:5]])) from None
    else:
        outcome = ExportOutcome(exporter.export(form), [selector], [])
    _deliver(workspace, outcome, request, to_stdout, warn)
    return outcome


def _export_picks(
    workspace: Workspace,
    selectors: Mapping[str, Selector],
    request: ExportRequest,
    to_stdout: Print,
    warn: Warn,
) -> ExportOutcome:
    """Writes a file of picks, from those of the models that suit its library and its problems."""
    from kernel_pipeline.libraries.picks import PicksRequest
    from kernel_pipeline.libraries.workloads import read_problem_sets
    from kernel_pipeline.problems.routing import split_by_model

    form, options = request.format, request.options
    readers = {
        key: model.reader for key, model in selectors.items() if has_kernels_for(form, model)
    }
    if not readers:
        raise PipelineError(
            f"--format {form.name} needs a model trained on {form.kernels},"
            f" unlike {some_of(selectors, 3)}"
        )
    sets = read_problem_sets(request.problems, readers.values())
    by_model, errors = split_by_model(readers, sets, warn)
    models = []
    for key, problems in by_model.items():
        candidates = request.candidates_of(selectors[key], workspace, warn)
        models.append(Exporter(workspace, selectors[key], candidates).answering(problems))
        errors += problems.errors
    if not (answered := sum(map(len, by_model.values()))):
        cause = some_of(errors) or "each is a computation that no model was trained on"
        raise PipelineError(f"no problem has a pick: {cause}")
    unanswered = sum(map(len, sets)) - answered
    picks = PicksRequest(
        models,
        workspace.settings,
        options.top,
        request.likes,
        folder_of(request.output),
        unanswered,
        request.into,
    )
    used = [model.selector for model in models]
    outcome = ExportOutcome(form.function(form.writer)(picks), used, errors)
    _deliver(workspace, outcome, request, to_stdout, warn)
    return outcome


def _deliver(
    workspace: Workspace,
    outcome: ExportOutcome,
    request: ExportRequest,
    to_stdout: Print,
    warn: Warn,
) -> None:
    result, selectors, _ = outcome
    if result.refusal and not request.force:
        raise PipelineError(result.refusal)
    paths = (path for path in request.problems if isinstance(path, Path))
    inputs: list[str | Path] = [*request.candidates, *paths, *request.options.likes]
    guard = Guard([*inputs, workspace.root / "models"], request.force)

    def keep() -> None:
        for selector in selectors:
            selector.file.source.keep()

    deliver_files(result, request.format, request.output, guard, to_stdout, request.into, keep)
    caveats = (selector.caveat for selector in selectors)
    for warning in dict.fromkeys(filter(None, [*result.warnings, *caveats])):
        warn(warning)


def deliver_files(
    result: Export,
    form: Format,
    output: Path,
    guard: Guard,
    to_stdout: Print,
    into: Path | None = None,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    """Writes the files, once it is known that none of them would lose anything."""
    if (
        into
        and into.is_file()
        and isinstance(result.content, dict)
        and [*result.content] != [into.name]
    ):
        raise PipelineError(
            f"--into {into}: these picks belong in {some_of(result.content)}; name its folder"
        )
    files = _placed_files(result, output)
    kinds = {path: _file_kind(form, content) for path, content in files.items()}
    for path in files or [output]:
        has_its_rows = (
            into and output.resolve() == into.resolve() and path.name not in result.beside
        )
        if not has_its_rows:
            guard.check(path, kinds.get(path))
    before_writing()
    for path, content in files.items():
        if str(path) == "-" and isinstance(content, str):
            to_stdout(content)
        else:
            Guard(force=True).write(path, content, kinds[path])  # checked above
    if callable(result.content) and (remark := result.content(output)):
        result.summary += f"; {remark}"


def _file_kind(form: Format, content: str | bytes) -> FileKind:
    is_replaceable = form.function(form.replace_check)
    return FileKind(f"{form.name} export", lambda path: is_replaceable(path, content))


def folder_of(output: Path) -> Path | None:
    """Returns the folder that `output` names, or else the one that it lies in."""
    if str(output) == "-":
        return None
    is_new_folder = output.suffix in ("", ".d") and not output.exists()
    return output if output.is_dir() or is_new_folder else output.parent


def _placed_files(result: Export, output: Path) -> dict[Path, str | bytes]:
    """Places each file. Those that a library finds by name go into `output`, if it is a folder."""
    if callable(files := result.content):
        return {}
    folder = folder_of(output) if isinstance(files, dict) else output.parent
    if result.beside and str(output) == "-":
        raise PipelineError(f"{some_of(result.beside)} must go beside these picks: name a folder")
    beside = {Path(folder or "", name): text for name, text in result.beside.items()}
    if not isinstance(files, dict):
        return {output: files, **beside}
    if folder == output:
        result.summary += f"; in {some_of(files)}"
        return {**{output / name: text for name, text in files.items()}, **beside}
    if len(files) > 1:
        raise PipelineError(f"these picks take several files, so name a folder: {some_of(files)}")
    ((name, text),) = files.items()
    if output.name != name:
        result.warnings.append(f"the library finds this file only under the name {name}")
    return {output: text, **beside}

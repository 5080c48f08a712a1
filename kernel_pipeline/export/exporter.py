"""What every export format is given, and what it gives back."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.export import FORMATS, USUAL_NAMESPACE, USUAL_SHARE
from kernel_pipeline.export.few_kernels import Choice, Efficiencies, workload_table
from kernel_pipeline.export.results import Export
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.selector import Selector, file_of, selector_of
from kernel_pipeline.timings.out_of_fold import OutOfFold
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.models import read_out_of_fold, record_of
from kernel_pipeline.workspace.training_sets import timings_of_version
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Options:
    namespace: str | None = USUAL_NAMESPACE
    """With None, the header has one of its own, and answers to the usual one too."""
    top: int | None = None
    within: float = USUAL_SHARE
    problems: Columns = field(default_factory=dict)
    listed: ProblemList = field(default_factory=lambda: ProblemList({}, []))
    """The same problems, as their file gives them."""
    unread: int = 0
    """How many problems of the files no model has an answer to."""
    likes: Sequence[Path] = ()
    """Files that the target's build wrote."""
    folder: Path | None = None
    """The one that a file of picks goes to."""
    workload: Calls | None = None
    """What the few kernels are for. By default, every scored problem alike."""


@dataclass(frozen=True)
class Exporter:
    """One version of a model, with the candidates to export."""

    workspace: Workspace
    selector: Selector
    candidates: Candidates
    options: Options = field(default_factory=Options)

    def export(self, name: str) -> Export:
        """Makes the export of one of the FORMATS. For files of picks, see `export_together`."""
        return _writer(name)(self)

    @cached_property
    def version(self) -> Version:
        return record_of(self.selector)

    @cached_property
    def held_out(self) -> OutOfFold:
        return read_out_of_fold(self.workspace, self.version)

    @cached_property
    def data(self) -> TrainingSet:
        return timings_of_version(self.workspace, self.version, self.selector.model)

    @cached_property
    def for_new_problems(self) -> Selector:
        """Gives the selector without the exceptions that a suspect has on its own problems."""
        file = file_of(self.selector)
        model = replace(file.model, suspects=replace(file.model.suspects, checked={}))
        if not file.model.suspects.checked:
            return self.selector
        return selector_of(replace(file, model=model), type(self.selector))

    @cached_property
    def few_kernels(self) -> Choice:
        """Chooses the best `top` kernels, or else the fewest that keep each problem `within`."""
        settings = TrainingSettings.model_construct(**self.version.settings)
        table = Efficiencies.of(self.data, self.candidates.names, settings)
        top, within = self.options.top, self.options.within
        if not (calls := self.options.workload):
            return table.choose(top, within)
        own = workload_table(self.selector, self.candidates, self.data, calls, table.names)
        return own.choose(top, within, table)


def export_together(name: str, exporters: Sequence[Exporter]) -> Export:
    """Makes one file of picks, from models that have the library's kernels."""
    return _writer(name)(exporters)


def kernels_lacked(name: str, selector: Selector) -> str | None:
    """Says which kernels a format's library can run, if the model has none of them."""
    module = pkgutil.resolve_name(f"kernel_pipeline.{FORMATS[name].writer.partition(':')[0]}")
    if not hasattr(module, "is_own"):
        return None
    kernels = selector.model.kernels
    key = selector.features.key
    if any(
        module.is_own(key, each, kernels.parameters(at)) for at, each in enumerate(kernels.names)
    ):
        return None
    return module.OWN_KERNELS


def _writer(name: str) -> Callable[[Any], Export]:
    return pkgutil.resolve_name(f"kernel_pipeline.{FORMATS[name].writer}")

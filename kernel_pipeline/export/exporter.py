"""One version of a model, in each of its exported forms."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.data.exports import CurvePoint, HeaderFigure
from kernel_pipeline.data.out_of_fold import OutOfFold
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.data.versions import Version
from kernel_pipeline.export.cpp.distill import distill, sizes_to_vary, without_failed_pairs
from kernel_pipeline.export.cpp.header import header_text
from kernel_pipeline.export.cpp.scoring import header_figure
from kernel_pipeline.export.cpp.student import Student
from kernel_pipeline.export.few_kernels import Table
from kernel_pipeline.kernel_sets.declarations import declare, identifier
from kernel_pipeline.kernel_sets.listed import listed_set
from kernel_pipeline.kernel_sets.tables import Tables
from kernel_pipeline.kernel_sets.tile_engine import Configurations, configurations
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.feedback import feedback_rows
from kernel_pipeline.store.models import read_out_of_fold
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.training_sets import gather
from kernel_pipeline.store.workspace import Workspace

USUAL_SHARE = 0.95
USUAL_NAMESPACE = "kernel_selector"
_MOST_TESTED = 2000


@dataclass(frozen=True)
class Choice:
    names: list[str]
    curve: list[CurvePoint]
    problems: int
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Exporter:
    workspace: Workspace
    selector: Selector
    candidates: Candidates

    @cached_property
    def version(self) -> Version:
        return Version.from_info(self.selector.file.version)

    @cached_property
    def student(self) -> Student:
        """The header's model. With no sizes to vary, it cannot spare the problems of its test."""
        can_spare = sizes_to_vary(self.selector.features.op, self._measured)
        student = (
            self._tested if can_spare else distill(self.selector, self._measured, self.candidates)
        )
        return without_failed_pairs(student, *self._failures())

    @cached_property
    def header_figure(self) -> HeaderFigure:
        problems, held_out = self._judged.problems[self._withheld], self._judged.picks
        if problems.empty:
            return HeaderFigure(problems=0)
        return header_figure(
            self._tested,
            self.selector,
            self.candidates,
            self._data,
            problems,
            held_out,
            partial=self.version.partial,
        )

    def check_header(self) -> None:
        """Raises if the header picks much worse than the full model."""
        figure, limit = self.header_figure, self.workspace.settings.exports.largest_header_gap
        # Among very few problems, one poor pick must not decide.
        if figure.gap is not None and figure.gap > max(limit, 1 / figure.problems):
            raise PipelineError(
                f"the header is refused, as it picks much worse than the model:"
                f" {figure.describe()}. Use `select` or `Selector`, or raise"
                " largest_header_gap in exports.yaml"
            )

    def header(self, namespace: str = USUAL_NAMESPACE) -> str:
        figure = f"Its efficiency: {self.header_figure.describe()}."
        return header_text(self.student, self.version, namespace, figure)

    def choose(self, count: int | None = None, share: float = USUAL_SHARE) -> Choice:
        """The best `count` kernels, or else the fewest that keep every problem within `share`."""
        settings = TrainingSettings.model_construct(**self.version.settings)
        table = Table.of(self._data, self.candidates.names, settings)
        names, missed = (table.best(count), 0) if count else table.fewest(share)
        warnings = [
            f"no candidate comes within {share:.0%} of the oracle on {missed:,} problems"
        ] * bool(missed)
        return Choice(names, table.curve(len(names)), len(table.folds), warnings)

    def kernel_set(self, choice: Choice) -> str:
        record = self.version
        content = {"kernel_set_name": self._title, "_model": record.key, "_version": record.number}
        return (
            json.dumps(content | {"gpu_targets": self._targets, "kernels": choice.names}, indent=1)
            + "\n"
        )

    def declarations(self, choice: Choice) -> tuple[str, list[str]]:
        declared = declare(listed_set(self._title, self._targets, choice.names))
        return declared.text, declared.warnings

    def tile_engine(self, choice: Choice) -> Configurations:
        """Give one tile_engine configuration for each kernel, with the version that chose it."""
        tables, record = Tables.load(self.workspace.settings), self.version
        found = configurations(choice.names, self.selector.features.device.arch, tables)
        origin = {"_model": record.key, "_version": record.number}
        by_kernel = {name: origin | content for name, content in found.by_kernel.items()}
        return Configurations(by_kernel, found.warnings)

    @cached_property
    def _data(self) -> TrainingSet:
        features, drops = self.selector.features, self.version.drops
        # Merging reads nothing of the profile, and today's catalog may no longer list the part.
        device = Device(name=features.device.name, arch=features.device.arch, num_cus=1)
        return gather(self.workspace, features.key, device, drops, retired_kernels(self.workspace))

    @cached_property
    def _judged(self) -> OutOfFold:
        return read_out_of_fold(self.workspace, self.version)

    @cached_property
    def _measured(self) -> Columns:
        return self.selector.read_problems(self._judged.problems)

    @cached_property
    def _withheld(self) -> np.ndarray:
        """Marks the problems of the header's test: half where variations can stand in for them."""
        every = 2 if sizes_to_vary(self.selector.features.op, self._measured) else 5
        places = np.arange(len(self._judged.problems))
        return (places % every == 1) & (places < every * _MOST_TESTED)

    @cached_property
    def _tested(self) -> Student:
        return distill(self.selector, self._measured, self.candidates, self._withheld)

    def _failures(self) -> tuple[Columns, list[set[str]]]:
        """The problems on which some candidate was measured to fail, and those candidates."""
        data, record = self._data, self.version
        spelt = dict(
            zip(
                data.find_kernels(self.candidates.names).tolist(),
                self.candidates.names,
                strict=True,
            )
        )
        failed = data.pairs[~data.works & np.isin(data.kernel, list(spelt))]
        by_problem = failed["kernel"].map(spelt).groupby(failed["problem"]).agg(set)
        rows = list(
            feedback_rows(
                self.workspace, self.selector.features.key, [d.name for d in record.drops]
            )
        )
        # The newest come first, as the header's list of such pairs has a limit.
        problems = [
            *(problem for problem, _, _ in rows),
            *data.problems.iloc[by_problem.index].to_dict("records"),
        ]
        ids = [problem_id(problem, self.selector.features.op) for problem in problems]
        names: dict[int, set[str]] = {identity: set() for identity in ids}
        for identity, kernels in zip(
            ids, [*({kernel} for _, kernel, _ in rows), *by_problem], strict=True
        ):
            names[identity] |= kernels
        table = pd.DataFrame(
            list(dict(zip(ids, problems, strict=True)).values()),
            columns=self._judged.problems.columns,
        )
        return self.selector.read_problems(table), list(names.values())

    @property
    def _title(self) -> str:
        return identifier(self.selector.key)

    @property
    def _targets(self) -> list[str]:
        return [self.selector.features.device.arch]

"""Distills a version to a header, and scores that on problems which it never saw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.cpp.distill import distill, sizes_to_vary, without_failed_pairs
from kernel_pipeline.export.cpp.header import header_text
from kernel_pipeline.export.cpp.scoring import header_figure
from kernel_pipeline.export.cpp.student import MOST_WINNERS, Student, with_winners
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export, HeaderFigure
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.questions import Question
from kernel_pipeline.workspace.feedback import feedback_rows

_MOST_TESTED = 2000


def header(exporter: Exporter) -> Export:
    """Gives the header, which is refused if it picks much worse than the full model."""
    distilled = Distillation(exporter)
    student = distilled.student
    figure = distilled.figure
    efficiency = f"Its efficiency: {figure.describe()}"
    reserve = len(student.names) - student.shortlist
    export = Export(
        header_text(student, exporter.version, exporter.options.namespace, f"{efficiency}."),
        f"it scores {counted(student.shortlist, 'kernel')}, and has {reserve} in reserve."
        f" {efficiency}",
        header=figure,
        scored_kernels=student.shortlist,
    )
    if distilled.winners_left_out:
        export.warnings.append(
            f"the header lists the {MOST_WINNERS:,} measured winners that save most time, and"
            f" leaves out {distilled.winners_left_out:,}. --format python has them all"
        )
    limit = exporter.workspace.settings.exports_of(exporter.selector.key).largest_header_gap
    # Among very few problems, one poor pick must not decide.
    if figure.gap is not None and figure.gap > max(limit, 1 / figure.problems):
        export.refusal = (
            f"the header is refused, as it picks much worse than the model: {figure.describe()}."
            " Use --format python, `select` or `Selector`, or raise largest_header_gap in"
            " exports.yaml"
        )
    return export


@dataclass(frozen=True)
class Distillation:
    exporter: Exporter

    @property
    def student(self) -> Student:
        return self._finished[0]

    @property
    def winners_left_out(self) -> int:
        return self._finished[1]

    @cached_property
    def _finished(self) -> tuple[Student, int]:
        """Gives the header's model. With no sizes to vary, it needs the problems of its test."""
        exporter = self.exporter
        if self._can_vary:
            student = self._tested
        else:
            student = distill(exporter.for_new_problems, self._measured, exporter.candidates)
        student = without_failed_pairs(student, *self._failures())
        return with_winners(student, exporter.selector, self._measured, exporter.candidates)

    @cached_property
    def figure(self) -> HeaderFigure:
        problems = self._problems[self._withheld]
        if problems.empty:
            return HeaderFigure(problems=0)
        return header_figure(self._tested, self.exporter, problems)

    @cached_property
    def _problems(self) -> pd.DataFrame:
        problems = self.exporter.held_out.problems
        return problems.iloc[self._read(problems).rows]

    @cached_property
    def _measured(self) -> Columns:
        return self._read(self._problems).fields

    def _read(self, problems: pd.DataFrame) -> Question:
        """Leaves out the problems of a kind on which nothing ran, since those get no pick."""
        columns = {str(name): column.to_numpy() for name, column in problems.items()}
        return self.exporter.selector.reader.read(columns, len(problems))

    @cached_property
    def _can_vary(self) -> bool:
        return bool(sizes_to_vary(self.exporter.selector.features.op, self._measured))

    @cached_property
    def _withheld(self) -> np.ndarray:
        """Marks the problems of the header's test: half where variations can stand in for them."""
        every = 2 if self._can_vary else 5
        places = np.arange(len(self._problems))
        return (places % every == 1) & (places < every * _MOST_TESTED)

    @cached_property
    def _tested(self) -> Student:
        exporter = self.exporter
        return distill(
            exporter.for_new_problems, self._measured, exporter.candidates, self._withheld
        )

    def _failures(self) -> tuple[Columns, list[set[str]]]:
        """Finds the problems on which some candidate was measured to fail, and those candidates."""
        exporter = self.exporter
        data = exporter.data
        features = exporter.selector.features
        names = exporter.candidates.names
        spelt = dict(zip(data.find_kernels(names).tolist(), names, strict=True))
        failed = data.pairs[~data.works & np.isin(data.kernel, list(spelt))]
        by_problem = failed["kernel"].map(spelt).groupby(failed["problem"]).agg(set)
        known = [drop.name for drop in exporter.version.drops]
        # The newest come first, as the header's list of such pairs has a limit.
        later = feedback_rows(exporter.workspace, features.key, known)
        found = [(problem, {kernel}) for problem, kernel, _ in later]
        found += zip(
            data.problems.iloc[by_problem.index].to_dict("records"), by_problem, strict=True
        )
        problems = {}
        kernels: dict[int, set[str]] = {}
        for problem, own in found:
            identity = problem_id(problem, features.op)
            problems[identity] = problem
            kernels.setdefault(identity, set()).update(own)
        table = pd.DataFrame(list(problems.values()), columns=exporter.held_out.problems.columns)
        question, failing = self._read(table), list(kernels.values())
        return question.fields, [failing[row] for row in question.rows]

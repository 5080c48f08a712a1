"""Teaches a small model to pick as the full one does, and scores it on problems that it never saw.

It learns from the training problems and from variations of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernel_pipeline.exporting.cpp.features import HeaderEncoder
from kernel_pipeline.exporting.cpp.student import (
    Branch,
    Student,
    TreeSplit,
    pair_inputs,
    with_winners,
    without_failed_pairs,
)
from kernel_pipeline.exporting.few_kernels import greedy_cover
from kernel_pipeline.exporting.results import HeaderFigure
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, row_count, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV, Op
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.questions import Question
from kernel_pipeline.runtime.rules import (
    EXPECTED_TO_FAIL,
    FAILED_BEFORE,
    NOT_LISTED,
    UNTRIED_AND_LARGE,
)
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.figures import has_figure
from kernel_pipeline.timings.frames import problem_ids
from kernel_pipeline.timings.scoring import OutOfFold, kernel_positions, score_picks
from kernel_pipeline.timings.training_set import TrainingSet

NetworkFitter = Callable[[np.ndarray, np.ndarray, np.ndarray], Mapping[str, Any]]
"""Returns a student's weights for some inputs, priors and log times, by problem and kernel."""
_MAX_SHORTLIST = 24
_MAX_RESERVE = 1000
_WORTH_A_PLACE = 0.0001  # the gain in mean efficiency for which the shortlist takes a kernel
_MAX_PROBLEMS = 4000
_MAX_PROBLEMS_FOR_SOLVERS = 12_000  # where each applies takes more examples to show
_MAX_CELLS = 400_000
_MAX_TESTED = 2000
_NO_RULE = (EXPECTED_TO_FAIL, UNTRIED_AND_LARGE, FAILED_BEFORE, NOT_LISTED)


@dataclass(frozen=True)
class Distillation:
    """The student of one version, and its figure."""

    selector: Selector
    candidates: Candidates
    data: TrainingSet
    held_out: OutOfFold
    has_partial_figures: bool
    later_failures: Sequence[tuple[Mapping[str, Any], str]]
    """The problems and kernels that failed after the version was trained, the newest first."""
    fit: NetworkFitter

    @property
    def student(self) -> Student:
        return self._finished[0]

    @property
    def winners_left_out(self) -> int:
        return self._finished[1]

    @cached_property
    def figure(self) -> HeaderFigure:
        """Sets the student's picks beside the full model's, on the problems withheld from it."""
        problems = self._problems[self._withheld]
        if problems.empty:
            return HeaderFigure(problems=0)
        fields = self._teacher.read_problems(problems)
        log_ms = self._teacher.grid(fields, self.candidates).log_ms
        answered = np.isfinite(log_ms).any(axis=1)
        columns = {name: column for column, name in enumerate(self.candidates.names)}
        picks = np.array([columns.get(name or "", -1) for name in self._tested.picks(fields)], int)
        full_picks = np.where(answered, log_ms.argmin(axis=1), -1)
        picked_log_ms = np.where(picks >= 0, log_ms[np.arange(len(picks)), picks], np.inf)
        agreement = np.exp(log_ms.min(axis=1)[answered] - picked_log_ms[answered])
        figure = HeaderFigure(
            problems=int(answered.sum()),
            predicted_share=float(agreement.mean()) if answered.any() else None,
            partial=self.has_partial_figures,
        )
        rows = self.data.problems.index.get_indexer(problems.index)
        kernels = kernel_positions(self.data, [*self.candidates.names, ""])
        efficiency = score_picks(self.data, rows, kernels[picks]).efficiency
        full_efficiency = score_picks(self.data, rows, kernels[full_picks]).efficiency
        held_out = self.held_out.picks
        scored = np.isfinite(efficiency + full_efficiency) & problems.index.isin(held_out.index)
        if has_figure(int(scored.sum())):
            # The full model was fitted to these problems. Its held-out figure is as fair a mark.
            unseen = held_out["best_of_1"].reindex(problems.index[scored]).mean()
            figure.problems = int(scored.sum())
            figure.efficiency_mean = float(efficiency[scored].mean())
            figure.full_model = float(np.fmin(full_efficiency[scored].mean(), unseen))
        return figure

    @cached_property
    def _finished(self) -> tuple[Student, int]:
        if self._can_vary:
            student = self._tested
        else:  # no variations can stand in for the withheld problems
            student = distill(self._teacher, self._measured, self.candidates, self.fit)
        student = without_failed_pairs(student, *self._failures())
        return with_winners(student, self.selector, self._measured, self.candidates)

    @cached_property
    def _tested(self) -> Student:
        return distill(self._teacher, self._measured, self.candidates, self.fit, self._withheld)

    @cached_property
    def _teacher(self) -> Selector:
        """The selector without the exceptions that a suspect has where it was checked."""
        file = self.selector.file
        if not file.model.suspects.checked:
            return self.selector
        model = replace(file.model, suspects=replace(file.model.suspects, checked={}))
        return Selector(replace(file, model=model), self.selector.matcher)

    @cached_property
    def _problems(self) -> pd.DataFrame:
        problems = self.held_out.problems
        return problems.iloc[self._read(problems).rows]

    @cached_property
    def _measured(self) -> Columns:
        return self._read(self._problems).fields

    def _read(self, problems: pd.DataFrame) -> Question:
        """Leaves out the problems of a kind on which nothing ran, since those get no pick."""
        columns = {str(name): column.to_numpy() for name, column in problems.items()}
        return self.selector.reader.read(columns, len(problems))

    @cached_property
    def _can_vary(self) -> bool:
        return bool(_sizes_to_vary(self.selector.features.op, self._measured))

    @cached_property
    def _withheld(self) -> np.ndarray:
        """Marks the problems of the header's test: half where variations can stand in for them."""
        every = 2 if self._can_vary else 5
        places = np.arange(len(self._problems))
        return (places % every == 1) & (places < every * _MAX_TESTED)

    def _failures(self) -> tuple[Columns, list[set[str]]]:
        """Finds the problems on which some candidate was measured to fail, and those candidates."""
        data, names = self.data, self.candidates.names
        name_at = dict(zip(data.find_kernels(names).tolist(), names, strict=True))
        failed = data.pairs[~data.works & np.isin(data.kernel, list(name_at))]
        by_problem = failed["kernel"].map(name_at).groupby(failed["problem"]).agg(set)
        # The newest come first, as the header's list of such pairs has a limit.
        failures = [(problem, {kernel}) for problem, kernel in self.later_failures]
        failures += zip(
            data.problems.iloc[by_problem.index].to_dict("records"), by_problem, strict=True
        )
        problems = {}
        kernels_by_id: dict[int, set[str]] = {}
        for problem, kernels in failures:
            identity = problem_id(problem, self.selector.features.op)
            problems[identity] = problem
            kernels_by_id.setdefault(identity, set()).update(kernels)
        table = pd.DataFrame(list(problems.values()), columns=self.held_out.problems.columns)
        question, failing = self._read(table), list(kernels_by_id.values())
        return question.fields, [failing[row] for row in question.rows]


def distill(
    selector: Selector,
    measured: Columns,
    candidates: Candidates,
    fit: NetworkFitter,
    withheld: np.ndarray | None = None,
) -> Student:
    """Fits the small model to the full one's predictions.

    `measured` holds the fields of the problems that the model was trained on. Those marked in
    `withheld` are kept from the student, so that it can be scored on them.
    """
    if not candidates.names:
        raise PipelineError("there is no kernel to export")
    model, op = selector.model, selector.features.op
    suspects = model.suspects.groups(candidates.block.table)
    encoder = HeaderEncoder(model.features, model.domain, model.constraints.restrictions, suspects)
    most = _MAX_PROBLEMS_FOR_SOLVERS if selector.features.reads_divisors else _MAX_PROBLEMS
    count = min(most, 8 * row_count(measured), max(200, _MAX_CELLS // len(candidates.names)))
    fields = _teaching_problems(op, measured, count)
    if withheld is not None:
        tested = problem_ids(pd.DataFrame(take(measured, withheld)), op)
        fields = take(fields, ~np.isin(problem_ids(pd.DataFrame(fields), op), tested))
    log_ms, fails = _teacher_times(selector, fields, candidates)
    # In the reserve, a kernel that sometimes fails is worth a test only where all kernels do.
    usable = fails.mean(axis=0) < (1 if model.constraints.lists_all_that_apply else 1e-9)
    shortlist, reserve = _shortlist_and_reserve(log_ms, usable)
    order = np.array([*shortlist, *reserve])
    positions = candidates.positions[order]
    kernels = take(encoder.describe(candidates.block), positions)
    problem = {name: values[:, None] for name, values in encoder.encode(fields).items()}
    failing = np.flatnonzero(fails[:, order].any(axis=0)).tolist()
    described = max(len(shortlist), max(failing, default=-1) + 1)
    inputs, prior = pair_inputs(encoder, problem, take(kernels, slice(described)), described)
    waived = model.constraints.waived
    return Student(
        encoder,
        [candidates.names[column] for column in order],
        len(shortlist),
        kernels,
        {
            rule: np.isin(positions, waived.get(rule.id, []))
            for rule in encoder.rules(take(problem, slice(1)), kernels)
        },
        {place: _failure_tree(inputs[:, place], fails[:, order[place]]) for place in failing},
        **fit(inputs[:, : len(shortlist)], prior[:, : len(shortlist)], log_ms[:, shortlist]),
    )


def _shortlist_and_reserve(log_ms: np.ndarray, usable: np.ndarray) -> tuple[list[int], list[int]]:
    """Chooses the columns that the network scores, and orders the other `usable` ones."""
    with np.errstate(invalid="ignore"):
        efficiency = np.nan_to_num(np.exp(log_ms.min(axis=1, keepdims=True) - log_ms))
    least_gain = _WORTH_A_PLACE * len(efficiency)
    shortlist = greedy_cover(sparse.csr_array(efficiency), _MAX_SHORTLIST, least_gain)
    if not shortlist:
        raise PipelineError("none of these kernels can run any of the model's problems")
    best_first = np.argsort(-efficiency.mean(axis=0), kind="stable").tolist()
    reserve = [column for column in best_first if usable[column] and column not in shortlist]
    return shortlist, reserve[:_MAX_RESERVE]


def _sizes_to_vary(op: Op, measured: Columns) -> Sequence[str]:
    """Names the fields in which new problems can be made from the measured ones."""
    return op.sizes or [
        name
        for name, values in measured.items()
        if values.dtype != object
        and len(np.unique(values)) > 8
        and np.isfinite(values).all()
        and (values % 1 == 0).all()
        and values.min() > 0
    ]


def _teaching_problems(op: Op, measured: Columns, count: int) -> dict[str, np.ndarray]:
    """Returns real problems, then some with their sizes changed, mostly as aligned as before."""
    random = np.random.default_rng(0)
    real = take(measured, random.permutation(row_count(measured))[: max(count // 2, 1)])
    varied = take(measured, random.integers(row_count(measured), size=count - row_count(real)))
    for name in _sizes_to_vary(op, measured):
        values = varied[name]
        alignment = random.choice([1, 8, 64, 256, 256, 256, 256, 256], len(values))
        unit = np.gcd(values.astype(np.int64), alignment)
        if op is CONV and name in ("C", "K"):
            unit = np.lcm(unit, varied["G"].astype(np.int64))
        factor = random.lognormal(0, 0.5, len(values))
        varied[name] = unit * np.maximum(1, np.round(values / unit * factor))
    joined = {name: np.concatenate([real[name], varied[name]]) for name in measured}
    impossible = reduce(np.logical_or, (bad for bad, _ in op.faults(joined)), np.zeros(count, bool))
    return take(joined, ~impossible)


def _teacher_times(
    selector: Selector, fields: Columns, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the full model's log times, and where it expects a failure that no rule explains."""
    grid = selector.grid(fields, replace(candidates, listed=False))
    guessed = [mask for reason, mask in grid.objections.items() if reason in _NO_RULE]
    by_rule = [mask for reason, mask in grid.objections.items() if reason not in _NO_RULE]
    is_explained = np.logical_or.reduce([np.zeros(grid.log_ms.shape, bool), *by_rule])
    return grid.log_ms, np.logical_or.reduce(guessed) & ~is_explained


def _failure_tree(inputs: np.ndarray, fails: np.ndarray) -> Branch:
    """Fits a tree to the failures. To miss one is worse than to pass over a kernel that works."""
    from sklearn.tree import DecisionTreeClassifier

    weights = np.where(fails, 4.0, 1.0)
    fitted = DecisionTreeClassifier(max_leaf_nodes=48, random_state=0).fit(inputs, fails, weights)
    tree = fitted.tree_

    def branch(node: int) -> Branch:
        if tree.children_left[node] < 0:
            return bool(fitted.classes_[tree.value[node].argmax()])
        return TreeSplit(
            int(tree.feature[node]),
            float(tree.threshold[node]),
            branch(tree.children_left[node]),
            branch(tree.children_right[node]),
        )

    return branch(0)

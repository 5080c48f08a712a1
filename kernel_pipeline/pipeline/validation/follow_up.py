"""Follows up a kernel that failed in a validation, and lists the pairs that failed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pandas as pd

from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.measure.comparison import PickComparison
from kernel_pipeline.measure.local_devices import LocalDevice
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.results import FATAL, WRONG_RESULT
from kernel_pipeline.measure.runner import Kernel, NotPrepared
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.faults import as_reason
from kernel_pipeline.timings.scoring import OutOfFold
from kernel_pipeline.workspace.feedback import FailedPair, Feedback

_ENOUGH_FAILURES = 3
_MAX_RANKED = 2000
_CRASHES = set(FATAL) - {WRONG_RESULT}
Failures = dict[Kernel, dict[int, Failure]]
"""Failures by kernel and problem id."""


def failed_pairs(
    target: BenchmarkTarget,
    cards: list[LocalDevice],
    selector: Selector,
    out_of_fold: OutOfFold,
    comparisons: Sequence[tuple[int, PickComparison]],
    observer: Observer,
) -> Feedback:
    """Returns the failures that are a kernel's fault. A failed build may be this machine's.

    `comparisons` come with their problems' ids.
    Barring one pair would hide a kernel that is wrong on many, so each is tried on more problems.
    """
    failures: Failures = {}
    for identity, comparison in comparisons:
        on_trial = (comparison.trial.pick, comparison.trial.served, comparison.oracle)
        for kernel, failure in comparison.failures.items():
            if kernel in on_trial:
                counts = failure.kind in (*FATAL, "unsupported")
            else:  # where nothing runs, a rival's crash is due to the device or the problem
                is_at_fault = failure.kind in _CRASHES and not comparison.oracle_failure
                counts = is_at_fault or failure.kind == WRONG_RESULT
            if counts:
                failures.setdefault(kernel, {})[identity] = failure
    try:
        _try_elsewhere(failures, target, cards, selector, out_of_fold.problems, observer)
    except PipelineError as error:  # what was already found must not be lost with it
        observer.warn(f"the kernels that failed could not be tried on more problems: {error}")

    def fields_of(identity: int) -> Mapping[str, object]:
        if identity in out_of_fold.problems.index:
            return out_of_fold.problems.loc[identity].dropna().to_dict()
        return dict(comparisons)[identity].trial.fields

    pairs = [
        FailedPair(fields_of(identity), kernel.name, as_reason(failure.kind, str(failure)))
        for kernel, by_problem in failures.items()
        for identity, failure in by_problem.items()
    ]
    barred = {kernel.name for kernel, by_problem in failures.items() if _is_broken(by_problem)}
    return Feedback(selector.features.key, pairs, barred)


def _try_elsewhere(
    failures: Failures,
    target: BenchmarkTarget,
    cards: list[LocalDevice],
    selector: Selector,
    recorded: pd.DataFrame,
    observer: Observer,
) -> None:
    """Checks each kernel with too few failures on the problems where the model ranks it highest."""
    suspects = [
        kernel
        for kernel, by_problem in failures.items()
        if 0 < _fatal(by_problem) < _ENOUGH_FAILURES
    ]
    if not suspects:
        return
    settings = target.family.settings.validation
    problems = recorded.head(_MAX_RANKED)
    problems = problems[[not target.family.refusal(row) for row in problems.to_dict("records")]]
    ranked = pd.DataFrame(selector.rank_many(problems, top=None)).sort_values("rank", kind="stable")
    checks = [
        (kernel, problems.index[row], target.problem(problems.iloc[row].to_dict()))
        for kernel in suspects
        for row in ranked["problem"][ranked["kernel"] == kernel.name].head(settings.most_problems)
        if problems.index[row] not in failures[kernel]
    ]
    if not checks:
        return
    tasks = [(problem, [kernel]) for kernel, _, problem in checks]
    with target.family.open(cards, tasks, observer) as runners:
        work = Work("checking the kernels that failed", "pair")
        for kernel, identity, problem in observer.following(work, checks, len(checks)):
            if _fatal(failures[kernel]) < _ENOUGH_FAILURES:
                with suppress(NotPrepared):
                    (measurement,) = runners[0].measure(problem, [kernel], settings.sweep_timing)
                    if measurement.failure and measurement.failure.kind in FATAL:
                        failures[kernel][identity] = measurement.failure


def _fatal(failures: Mapping[int, Failure]) -> int:
    return sum(failure.kind in FATAL for failure in failures.values())


def _is_broken(failures: Mapping[int, Failure]) -> bool:
    """Several crashes or hangs bar a kernel from all problems. Wrong results have another rule."""
    return sum(failure.kind in _CRASHES for failure in failures.values()) >= _ENOUGH_FAILURES

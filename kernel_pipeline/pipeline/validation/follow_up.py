"""Follows up a kernel that failed in a validation, and says what to tell the pipeline."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import pandas as pd

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.faults import FAILED, NOT_ONE_PAIR, WRONG_RESULT
from kernel_pipeline.data.out_of_fold import OutOfFold
from kernel_pipeline.data.validations import FATAL
from kernel_pipeline.measure.comparison import Comparison
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import NotPrepared
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.feedback import FailedPair

_ENOUGH_FAILURES = 3
_MOST_RANKED = 2000
Failures = dict[str, dict[int, Failure]]
"""By kernel and problem id."""


def failed_pairs(
    subject: BenchmarkTarget,
    cards: list[LocalDevice],
    selector: Selector,
    judged: OutOfFold,
    duels: Mapping[int, Comparison],
    observer: Observer,
) -> list[FailedPair]:
    """Gives the failures that tell of a kernel. A failed build tells only of this machine.

    Barring one pair would hide a kernel that is wrong on many, so each is tried on more problems.
    """
    found: Failures = {}
    for identity, duel in duels.items():
        on_trial = (duel.trial.pick, duel.trial.served, duel.oracle)
        for kernel, failure in duel.failures.items():
            if failure.kind in FATAL or (failure.kind == "unsupported" and kernel in on_trial):
                found.setdefault(kernel, {})[identity] = failure
    suspects = [kernel for kernel, own in found.items() if 0 < _fatal(own) < _ENOUGH_FAILURES]
    if suspects:
        try:
            _try_elsewhere(subject, cards, selector, judged, suspects, found, observer)
        except PipelineError as error:  # what was already found must not be lost with it
            observer.warn(f"the kernels that failed could not be tried on more problems: {error}")
    return [
        (
            judged.problems.loc[identity].dropna().to_dict()
            if identity in judged.problems.index
            else duels[identity].trial.problem,
            kernel,
            _error(failure, is_broken=_fatal(own) >= _ENOUGH_FAILURES),
        )
        for kernel, own in found.items()
        for identity, failure in own.items()
    ]


def _try_elsewhere(
    subject: BenchmarkTarget,
    cards: list[LocalDevice],
    selector: Selector,
    judged: OutOfFold,
    suspects: Collection[str],
    found: Failures,
    observer: Observer,
) -> None:
    """Checks each suspect on the recorded problems for which the model ranks it highest."""
    settings = subject.family.workspace.settings.validation
    problems = judged.problems.head(_MOST_RANKED)
    ranked = pd.DataFrame(selector.rank_many(problems, top=None)).sort_values("rank", kind="stable")
    sizes = problems[[name for name in problems if name in selector.features.op.fields]]
    checks = [
        (kernel, problems.index[row], subject.work(sizes.iloc[row].to_dict()))
        for kernel in suspects
        for row in ranked.loc[ranked["kernel"] == kernel, "problem"].head(settings.most_problems)
        if problems.index[row] not in found[kernel]
    ]
    if not checks:
        return
    with subject.family.open(
        cards, [(work, [kernel]) for kernel, _, work in checks], observer
    ) as sessions:
        for number, (kernel, identity, work) in enumerate(checks, 1):
            if _fatal(found[kernel]) < _ENOUGH_FAILURES:
                with suppress(NotPrepared):
                    (outcome,) = sessions[0].measure(work, [kernel], settings.sweep_timing)
                    if outcome.failure and outcome.failure.kind in FATAL:
                        found[kernel][identity] = outcome.failure
            observer.progress("checking the kernels that failed", number, len(checks))


def _fatal(failures: Mapping[int, Failure]) -> int:
    return sum(failure.kind in FATAL for failure in failures.values())


def _error(failure: Failure, *, is_broken: bool) -> str:
    text = " ".join(str(failure).split())
    text = text if failure.kind == WRONG_RESULT else f"{FAILED}: {text}"
    return f"{text} {NOT_ONE_PAIR}" if is_broken else text

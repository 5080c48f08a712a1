"""Keeps the problems that a family may not run out of sweeps and validations."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import describe

_NAMED = 10


def screen(
    subject: BenchmarkTarget, problems: Sequence[Mapping[str, Any]]
) -> tuple[list[bool], list[str]]:
    """Give whether each problem may be run, and notes that name the rest. Raises if none may."""
    reasons = [subject.family.refusal(problem) for problem in problems]
    refused: dict[str, list[str]] = {}
    for problem, reason in zip(problems, reasons, strict=True):
        if reason:
            refused.setdefault(reason, []).append(describe(problem, OPS[subject.op_type]))
    notes = [
        f"{len(named):,} of {len(problems):,} problems are left out, as {reason}:"
        f" {some_of(named, _NAMED)}"
        for reason, named in refused.items()
    ]
    if problems and all(reasons):
        raise PipelineError("; ".join(notes))
    return [not reason for reason in reasons], notes

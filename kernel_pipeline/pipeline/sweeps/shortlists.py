"""Plans sweeps of only the kernels that the served models rank as likely winners."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.picks import KernelTest
from kernel_pipeline.libraries.workloads import read_problem_sets
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.gains import rank_by_gain
from kernel_pipeline.pipeline.select import load_models, read_candidates
from kernel_pipeline.pipeline.sweeps.candidates import drawn_problems, is_built_in_kind
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest, shortlist_key
from kernel_pipeline.pipeline.targets import kernel_of, target_of
from kernel_pipeline.pipeline.workload import workspace_workload
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.routing import split_by_model
from kernel_pipeline.problems.tables import from_frame, parse_problems
from kernel_pipeline.report.tables import cautions
from kernel_pipeline.runtime.code_hash import newest_revision, revision_in
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace

_LEAST_KERNELS = 2  # with one, nothing is compared


class Shortlists(NamedTuple):
    """One model's problems, those most worth tuning first, and the kernels to time on each."""

    selector: Selector
    problems: ProblemSet
    kernels: list[list[str]]


def plan_served_models(workspace: Workspace, request: SweepRequest, warn: Warn) -> list[SweepPlan]:
    """Shares the problems out among the served models that the flags leave, and plans for each."""
    selectors = served_selectors(workspace, request, warn)
    shortlists, saving = shortlists_of(workspace, request, selectors, warn)
    runnable = only_runnable(shortlists, request, warn).values()
    plans = [_plan(workspace, request, lists, warn) for lists in runnable]
    return [replace(plan, saving=saving) for plan in plans]


def shortlists_of(
    workspace: Workspace,
    request: SweepRequest,
    selectors: Mapping[str, Selector],
    warn: Warn,
    can_name: Mapping[str, KernelTest] | None = None,
) -> tuple[dict[str, Shortlists], str]:
    """Returns each model's shortlists, and in words what tuning them would save.

    With `can_name`, they have the kernels that a library's tool can be asked for. The list of a
    problem that no kernel can run is empty.
    """
    by_model = _problems(workspace, selectors, request, warn)
    if not any(by_model.values()):
        raise PipelineError(f"none of these problems is for {some_of(selectors)}")
    ranked = rank_by_gain(workspace, selectors, by_model, warn)
    shortlists = {}
    for key, (problems, today, _) in ranked.by_model.items():
        order = np.argsort(problems.positions)[
            : np.count_nonzero(np.less(problems.positions, request.first or np.inf))
        ]
        if not len(order):
            continue
        lists = Shortlists(selectors[key], problems.take(order.tolist()), [])
        test = can_name[key] if can_name else None
        shortlists[key] = _with_kernels(workspace, request, lists, today[order], test, warn)
    return shortlists, ranked.gains.summary(request.first)


def only_runnable(
    shortlists: Mapping[str, Shortlists], request: SweepRequest, warn: Warn
) -> dict[str, Shortlists]:
    """Leaves out the problems with no kernel, and warns of lists that are not to be trusted."""
    kept = {}
    cautioned: dict[str, list[str]] = {}
    for key, (selector, problems, kernels) in shortlists.items():
        for caution in cautions(record_of(selector), shortlist=not request.limit):
            cautioned.setdefault(caution, []).append(key)
        if rows := [row for row, names in enumerate(kernels) if names]:
            kept[key] = Shortlists(selector, problems.take(rows), [kernels[row] for row in rows])
        if unfit := len(kernels) - len(rows):
            warn(f"{key}: no kernel can run {counted(unfit, 'problem')}")
    for caution, keys in cautioned.items():
        warn(f"{some_of(keys, 3)}: {caution}")
    if not kept:
        raise PipelineError(f"{some_of(shortlists)}: no kernel can run any of these problems")
    return kept


def served_selectors(
    workspace: Workspace, request: SweepRequest, warn: Warn
) -> dict[str, Selector]:
    parts = request.key_parts(workspace)
    served = load_models(workspace, request.model, None, warn, only_one=False)
    selectors = {key: selector for key, selector in served.items() if _has_parts(selector, parts)}
    if not selectors:
        raise PipelineError(
            f"a shortlist needs a model, and none is for {' '.join(parts.values())}. There are:"
            f" {some_of(served, 20)}"
        )
    if request.pairs_only or request.build_only or len(selectors) == 1:
        return selectors
    local = {key: selectors[key] for key in selectors if _runs_here(workspace, selectors[key])}
    return local or selectors


def _has_parts(selector: Selector, wanted: Mapping[str, str]) -> bool:
    parts = selector.features.key.parts()
    if (op := MEASURABLE_OPS.get(parts["op_type"])) and wanted.get("op_type") == op.short_name:
        parts["op_type"] = op.short_name
    return all(parts.get(part, word).lower() == word for part, word in wanted.items())


def _runs_here(workspace: Workspace, selector: Selector) -> bool:
    try:
        target_of(workspace, selector.features.key)
        find_matching(selector.features.device, Catalog.load(workspace.settings))
    except PipelineError:
        return False
    return True


def _problems(
    workspace: Workspace, selectors: Mapping[str, Selector], request: SweepRequest, warn: Warn
) -> dict[str, ProblemSet]:
    """Returns each model's problems: those given, else the workload's, else drawn ones."""
    names = request.problems
    readers = {key: selector.reader for key, selector in selectors.items()}
    kinds = list(filter(is_built_in_kind, names))
    sets = read_problem_sets([Path(name) for name in names if name not in kinds], readers.values())
    if request.problem:
        needed = [name for reader in readers.values() for name in reader.needed]
        with errors_naming("--problem"):
            sets.append(parse_problems(request.problem, list(dict.fromkeys(needed))))
    elif not names and (workload := workspace_workload(workspace)) is not None:
        sets.append(workload)
    if kinds or not sets:
        if len(selectors) > 1:
            raise WrongCall(f"give --problems, or name one with --model: {some_of(selectors, 20)}")
        (selector,) = selectors.values()
        target = target_of(workspace, selector.features.key)
        drawn = [problem for kind in kinds or [""] for problem in drawn_problems(target, kind)]
        sets.append(from_frame(pd.DataFrame([problem.fields for problem in drawn])))
    by_model, errors = split_by_model(readers, sets, warn)
    # A sweep takes long, so one bad row is an error.
    if errors := [*errors, *(error for problems in by_model.values() for error in problems.errors)]:
        raise PipelineError(some_of(errors))
    return by_model


def _with_kernels(
    workspace: Workspace,
    request: SweepRequest,
    lists: Shortlists,
    today: np.ndarray,
    can_name: KernelTest | None,
    warn: Warn,
) -> Shortlists:
    selector, problems, _ = lists
    key = selector.features.key
    candidates = read_candidates(selector, request.config, workspace, warn)
    if can_name:
        candidates = candidates.only(
            [n for n in candidates.names if can_name(key, n, candidates.parameters(n))]
        )
    size = max(selector.shortlist_size, _LEAST_KERNELS)
    ranked = selector.rank_fields(problems.fields, candidates, min(size, request.limit or size))
    kernels: list[list[str]] = [[] for _ in range(len(problems))]
    for row, name in zip(ranked["problem"], ranked["kernel"], strict=True):
        kernels[row].append(name)
    # Without the time of today's kernel, no saving could be shown, and a loss could be shipped.
    known = selector.choose(set(filter(None, today))).names
    for names, name in zip(kernels, today, strict=True):
        can_time = name and (can_name(key, name, {}) if can_name else name in known)
        if names and can_time and Kernel.named(name).identity not in _identities(names):
            names.append(name)
    return Shortlists(selector, problems, kernels)


def _identities(names: list[str]) -> set[str]:
    return {Kernel.named(name).identity for name in names}


def _plan(
    workspace: Workspace,
    request: SweepRequest,
    shortlists: Shortlists,
    warn: Warn,
) -> SweepPlan:
    selector = shortlists.selector
    key = selector.features.key
    # A list of pairs may be of a family that cannot be built here.
    target = None if request.lists_pairs else _unchanged_target(workspace, selector)
    names: dict[str, list[str]] = {}
    problems = []
    refusals = []
    for fields, kernel_names in zip(
        shortlists.problems.field_rows(), shortlists.kernels, strict=True
    ):
        try:
            problem = target.problem(fields) if target else ProblemSpec.of(key, fields)
        except PipelineError as error:
            refusals.append(str(error))
            continue
        if shortlist_key(problem) not in names:
            names[shortlist_key(problem)] = kernel_names
            problems.append(problem)
    if not problems:
        raise PipelineError(f"{key}: no problem can be measured: {refusals[0]}")
    if refusals:
        warn(f"{counted(len(refusals), 'problem')} left out: {some_of(dict.fromkeys(refusals))}")
    kernels = [kernel_of(selector, name) for name in dict.fromkeys(chain(*names.values()))]
    if target:
        kernels = [target.with_key(kernel) for kernel in kernels]
    device = Catalog.load(workspace.settings).named(key.device)
    toolchain = record_of(selector).newest_toolchain
    return SweepPlan(request, key, device, kernels, problems, names, toolchain=toolchain)


def _unchanged_target(workspace: Workspace, selector: Selector) -> BenchmarkTarget:
    """Returns the model's target. Raises if its sources have changed since it was swept."""
    key = selector.features.key
    target = target_of(workspace, key)
    # Timings of other sources void all earlier ones, and shortlists alone make no model.
    swept_hash = newest_revision(record_of(selector).toolchains)
    if swept_hash and swept_hash != revision_in(target.family.toolchain()):
        raise PipelineError(f"{key}: its sources have changed, so it needs a whole sweep first")
    return target

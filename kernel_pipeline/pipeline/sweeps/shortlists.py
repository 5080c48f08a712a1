"""Plans sweeps of only the kernels that the models in service hold likely to win."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import counted
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.pipeline.own_workload import own_baseline, own_workload
from kernel_pipeline.pipeline.questions import lists_in, read_candidates, share_out, words_of
from kernel_pipeline.pipeline.served import models_to_ask
from kernel_pipeline.pipeline.sweeps.pairs import Plan, key_parts
from kernel_pipeline.pipeline.sweeps.spec import Shortlists, SweepSpec, is_built_in, problems_for
from kernel_pipeline.pipeline.targets import kernel_of, target_of
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.problems.files import from_frame
from kernel_pipeline.runtime.encoding import Columns, row_count
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.sources import newest_stamp, stamp_in
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.status import cautions
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Shortlisted:
    selector: Selector
    pairs: list[tuple[dict[str, Any], list[str]]]
    """Each problem's fields, and the kernels to time on it."""

    def as_sweep(self, workspace: Workspace, warn: Warn) -> SweepSpec:
        selector = self.selector
        key = selector.features.key
        target = target_of(workspace, key)
        # Timings of other sources void all earlier ones, and shortlists alone make no model.
        then = newest_stamp(record_of(selector).toolchains)
        if then and then != stamp_in(target.family.toolchain()):
            raise PipelineError(f"{key}: its sources have changed, so it needs a whole sweep first")
        names: dict[str, list[str]] = {}
        problems = []
        refused = []
        for fields, kernels in self.pairs:
            try:
                problem = target.problem(fields)
            except PipelineError as error:
                refused.append(str(error))
                continue
            if names.setdefault(describe(problem.fields, problem.op), kernels) is kernels:
                problems.append(problem)
        if not problems:
            raise PipelineError(f"{key}: no problem can be measured: {refused[0]}")
        if refused:
            warn(f"{counted(len(refused), 'problem')} left out: {some_of(dict.fromkeys(refused))}")
        used = dict.fromkeys(name for kernels in names.values() for name in kernels)
        built = [target.with_key(kernel_of(selector, name)) for name in used]
        device = Catalog.load(workspace.settings).named(key.device)
        return SweepSpec(target, device, built, problems, Shortlists(key, names))

    def as_plan(self) -> Plan:
        """Gives the pairs for someone who measures them by other means."""
        key = self.selector.features.key
        parts = (key.op_type, key.dtype or "", key.layout or "")
        tasks: list[Task] = [
            (ProblemSpec(*parts, fields, key.variant), [kernel_of(self.selector, n) for n in names])
            for fields, names in self.pairs
        ]
        record = record_of(self.selector)
        return Plan(key, tasks, record.newest_toolchain, is_shortlist=True)


def plan_shortlists(
    workspace: Workspace,
    model: str | None,
    family: str | None,
    *parts: str | None,
    config: Sequence[str],
    device: str | None,
    problems: Sequence[str],
    limit: int | None,
    warn: Warn,
    measures: bool = True,
) -> list[Shortlisted]:
    """Shares the problems out among the models that the flags of `sweep` leave."""
    wanted = key_parts(workspace, family, parts, device)
    served = models_to_ask(workspace, model, None, warn, only_one=False)
    selectors = {key: each for key, each in served.items() if _has_parts(each, wanted)}
    if not selectors:
        raise PipelineError(
            f"a shortlist needs a model, and none is for {' '.join(wanted.values())}. There are:"
            f" {some_of(served, 20)}"
        )
    if measures and len(selectors) > 1:
        here = {key: each for key, each in selectors.items() if _runs_here(workspace, each)}
        selectors = here or selectors
    return [
        _shortlisted(workspace, selectors[key], fields, config, limit, warn)
        for key, fields in _problems(workspace, selectors, problems, warn).items()
    ]


def _has_parts(selector: Selector, wanted: Mapping[str, str]) -> bool:
    own = selector.features.key.parts()
    if (op := MEASURABLE_OPS.get(own["op_type"])) and wanted.get("op_type") == op.short_name:
        own["op_type"] = op.short_name
    return all(own.get(part, word).lower() == word for part, word in wanted.items())


def _runs_here(workspace: Workspace, selector: Selector) -> bool:
    try:
        target_of(workspace, selector.features.key)
        find_matching(selector.features.device, Catalog.load(workspace.settings))
    except PipelineError:
        return False
    return True


def _problems(
    workspace: Workspace, selectors: Mapping[str, Selector], given: Sequence[str], warn: Warn
) -> dict[str, Columns]:
    """Gives each model's problems: those given, else of the workspace's workload, else drawn."""
    readers = {key: each.reader for key, each in selectors.items()}
    kinds = list(filter(is_built_in, given))
    lists = [*lists_in([Path(each) for each in given if each not in kinds], words_of(readers))]
    if not given and (own := own_workload(workspace)):
        lists.append(("workload.yaml: ", own))
    if kinds or not lists:
        if len(selectors) > 1:
            raise WrongCall(f"give --problems, or name one with --model: {some_of(selectors, 20)}")
        (selector,) = selectors.values()
        drawn = problems_for(target_of(workspace, selector.features.key), kinds, warn)
        lists.append(("", from_frame(pd.DataFrame([problem.fields for problem in drawn]))))
    by_model, errors = share_out(readers, lists, warn)
    # A sweep takes long, so a bad row is better mended first.
    if errors := [*errors, *(error for asked in by_model.values() for error in asked.errors)]:
        raise PipelineError(some_of(errors))
    return {key: asked.fields for key, asked in by_model.items()}


def _shortlisted(
    workspace: Workspace,
    selector: Selector,
    fields: Columns,
    config: Sequence[str],
    limit: int | None,
    warn: Warn,
) -> Shortlisted:
    record = record_of(selector)
    for caution in cautions(record, shortlist=not limit):
        warn(f"{selector.key}: {caution}")
    calls = Calls.of(dict(fields), [1] * row_count(fields), selector.features.op)
    candidates = read_candidates(selector, config, workspace, warn)
    size = min(selector.shortlist_size, limit or selector.shortlist_size)
    ranked = selector.rank_fields(calls.fields, candidates, size)
    names: list[list[str]] = [[] for _ in calls.ids]
    for row, name in zip(ranked["problem"], ranked["kernel"], strict=True):
        names[row].append(name)
    if not any(names):
        raise PipelineError(f"{selector.key}: no kernel can run any of these problems")
    if unfit := names.count([]):
        warn(f"{selector.key}: no kernel can run {counted(unfit, 'problem')}")
    # Without the baseline's own time on these problems, no saving could be shown.
    baseline, _ = own_baseline(workspace, selector, warn)
    shipped = baseline.picks(calls.ids, selector.model.kernels.names)
    known = selector.choose(set(filter(None, shipped))).names
    for own, name in zip(names, shipped, strict=True):
        if own and name in known and Kernel.named(name).identity not in _identities(own):
            own.append(name)
    pairs = zip(calls.problems(), names, strict=True)
    return Shortlisted(selector, [(problem, own) for problem, own in pairs if own])


def _identities(names: list[str]) -> set[str]:
    return {Kernel.named(name).identity for name in names}

"""Chooses the problems of a hardware validation, each with its pick and that pick's rivals."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.measure.comparison import PickTrial
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.targets import kernel_of
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.problems.synthetic import synthetic_problems, varied
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.problems import plain_fields, problem_id
from kernel_pipeline.runtime.rules import EXPECTED_TO_FAIL, WRONG_RESULTS
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.scoring import TOP, OutOfFold
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.validation_record import Sample

_SHARE_FOR_NEWEST = 0.25
_PROBES = 10
_FASTEST = 3
_SLOWER = 3


class _ModelPick(NamedTuple):
    kernel: Kernel | None
    predicted_ms: float | None


def recorded_trials(
    selector: Selector,
    out_of_fold: OutOfFold,
    count: int,
    *,
    held_out: bool,
    timed: Collection[int] = (),
    refused: Collection[int] = (),
    failed: Collection[tuple[int, str]] = (),
    only: Collection[int] | None = None,
) -> dict[int, PickTrial]:
    """Chooses problems evenly by size, so the same version always gets the same sample.

    The trials are keyed by problem id, which is not among `timed` or `refused`, but among `only`.
    Pairs in `failed` failed in an earlier validation. They are not proposed again, so they are not
    put on trial again.
    """
    names = selector.model.kernels.names
    live = set(selector.kernels)
    picks = out_of_fold.picks[[names[oracle] in live for oracle in out_of_fold.picks["oracle"]]]
    picks = picks[~picks.index.isin(refused)]
    if picks.empty:
        raise PipelineError("no problem has enough timed kernels to have an oracle; try --fresh")
    picks = picks if only is None else picks[picks.index.isin(only)]
    picks = picks[~picks.index.isin(timed)].sort_values(["gflop", "oracle_ms"], kind="stable")
    is_newest = picks.index.isin(out_of_fold.newest)
    newest = _evenly(picks[is_newest], int(np.ceil(count * _SHARE_FOR_NEWEST)))
    chosen = newest.index.union(_evenly(picks.drop(newest.index), count - len(newest)).index)
    trials = {}
    uses = Counter[str]()
    for identity in picks.index[picks.index.isin(chosen)]:
        row = picks.loc[identity]
        fields = plain_fields(out_of_fold.problems.loc[identity].to_dict())
        record = recorded_ms(selector, identity)
        record[names[picks.at[identity, "oracle"]]] = float(row["oracle_ms"])
        allowed = eligible(selector, fields)
        if not (rivals := choose_rivals(allowed, record, uses, abs(identity))):
            continue
        served, predicted = _served_pick(selector, fields)
        pick = served
        if held_out:
            pick, predicted = _held_out_pick(selector, row, fields, failed)
            if pick and predicted and np.isfinite(row["pick_ms"]):
                record[pick.name] = float(row["pick_ms"])
        on_trial = [*filter(None, [pick, served])]
        candidates = [kernel_of(selector, name) for name in rivals]
        recorded = {k: record[k.name] for k in (candidates[0], pick) if k and k.name in record}
        candidates += [kernel for kernel in on_trial if kernel.name in allowed]
        is_new = identity in out_of_fold.newest
        trials[identity] = PickTrial(
            fields, pick, predicted, list(dict.fromkeys(candidates)), recorded, is_new, served
        )
    return trials


def record_probes(
    selector: Selector, out_of_fold: OutOfFold, refused: Collection[int]
) -> dict[int, PickTrial]:
    """Chooses a few recorded winners to time again, for drift alone.

    Problems lie in the order of their hashes, so the first ones are a fair sample.
    """
    trials = {}
    problems = out_of_fold.problems.drop(list(refused)).head(_PROBES)
    for identity, row in zip(problems.index, problems.to_dict("records"), strict=True):
        fields = plain_fields(row)
        record = recorded_ms(selector, identity)
        if names := [name for name in eligible(selector, fields) if name in record]:
            best = kernel_of(selector, min(names, key=record.__getitem__))
            trials[identity] = PickTrial(fields, best, None, [best], {best: record[best.name]})
    return trials


def workload_trials(
    selector: Selector,
    out_of_fold: OutOfFold,
    target: BenchmarkTarget,
    workload: ProblemSet,
    count: int,
    *,
    sample: Sample,
    failed: Collection[tuple[int, str]],
) -> dict[int, PickTrial]:
    """Chooses the workload's problems that take most time, by id.

    One with no recorded oracle is set against all the model's kernels.
    """
    ranked = selector.rank_fields(workload.fields, selector.choose(None), 1)
    total_ms = np.zeros(len(workload))
    total_ms[np.asarray(ranked["problem"])] = ranked["predicted_ms"]
    problems = list(workload.field_rows())
    trials: dict[int, PickTrial] = {}
    for row in np.argsort(-total_ms * workload.counts, kind="stable")[: np.count_nonzero(total_ms)]:
        identity, fields = int(workload.ids[row]), problems[row]
        is_seen = identity in out_of_fold.problems.index
        if len(trials) == count:
            break
        if not target.can_run(fields) or (is_seen and sample == "fresh"):
            continue
        if identity in out_of_fold.picks.index:
            is_held_out = sample == "held_out"
            trials |= recorded_trials(
                selector, out_of_fold, 1, held_out=is_held_out, failed=failed, only=[identity]
            )
        elif not is_seen or sample == "training":
            trials |= _against_all(selector, {identity: fields})
        elif identity in out_of_fold.shortlisted.index:
            held_out = out_of_fold.shortlisted.loc[identity]
            pick, predicted = _held_out_pick(selector, held_out, fields, failed)
            for trial in _against_all(selector, {identity: fields}).values():
                trials[identity] = replace(
                    trial, pick=pick, predicted_ms=predicted, served=trial.pick
                )
    return trials


def fresh_trials(
    selector: Selector,
    out_of_fold: OutOfFold,
    target: BenchmarkTarget,
    count: int,
    timed: Collection[int] = (),
) -> dict[int, PickTrial]:
    """Chooses problems that the model never saw, by id, and not among `timed`.

    They lie within its range where possible: the family's, or built-in ones and variations.
    """
    op = selector.features.op
    seed = int(record_of(selector).inputs_digest, 16) + len(timed)
    recorded = [plain_fields(row) for row in out_of_fold.problems.to_dict("records")]
    drawn = target.family.problems(min(20 * count, 5000), seed)
    if drawn is None:
        recorded = [{name: row[name] for name in op.fields if name in row} for row in recorded]
        drawn = _built_in_problems(target, recorded, count, seed)
    seen = {problem_id(fields, op) for fields in recorded}.union(timed)
    inside: list[dict[str, Any]] = []
    outside: list[dict[str, Any]] = []
    for fields in drawn:
        identity = problem_id(fields, op)
        is_impossible = any(bad for bad, _ in op.faults(fields))
        if identity in seen or is_impossible or target.family.refusal(fields):
            continue
        seen.add(identity)
        try:
            is_inside = selector.model.domain.contains(selector.read_problem(fields), op)[0]
        except PipelineError:  # the family has a value that the model does not answer for
            continue
        group = inside if is_inside else outside
        if len(group) < count and eligible(selector, fields):
            group.append(fields)
        if len(inside) == count:
            break
    chosen = sorted([*inside, *outside][:count], key=lambda fields: op.flops(fields) or 0)
    return _against_all(selector, {problem_id(fields, op): fields for fields in chosen})


def _against_all(selector: Selector, problems: dict[int, dict[str, Any]]) -> dict[int, PickTrial]:
    """Sets each served pick against every eligible kernel. A problem with none is left out."""
    kernel = cache(partial(kernel_of, selector))
    return {
        identity: PickTrial(fields, *_served_pick(selector, fields), list(map(kernel, names)))
        for identity, fields in problems.items()
        if (names := eligible(selector, fields))
    }


def _built_in_problems(
    target: BenchmarkTarget, recorded: list[dict[str, Any]], count: int, seed: int
) -> list[dict[str, Any]]:
    op_type = target.op_type
    on_host = target.family.on_host
    drawn = synthetic_problems(op_type, on_host=on_host, count=min(4 * count, 5000), seed=seed)
    random = Random(seed)
    return drawn + [varied(op_type, random.choice(recorded), random) for _ in range(20 * count)]


def _held_out_pick(
    selector: Selector, row: pd.Series, fields: dict[str, Any], failed: Collection[tuple[int, str]]
) -> _ModelPick:
    """Returns the first out-of-fold pick that may be proposed. Only the very first has a time."""
    names = selector.model.kernels.names
    ranked = [names[int(k)] for k in (row[f"pick_{n + 1}"] for n in range(TOP)) if k >= 0]
    live = set(selector.kernels) - barred_as_wrong(selector, fields)
    usable = [name for name in ranked if name in live and (row.name, name) not in failed]
    if not usable:
        return _ModelPick(None, None)
    predicted = float(row["predicted_ms"]) if usable[0] == ranked[0] else None
    return _ModelPick(kernel_of(selector, usable[0]), predicted)


def _served_pick(selector: Selector, problem: dict) -> _ModelPick:
    ranked = selector.rank(problem)
    if not ranked:
        return _ModelPick(None, None)
    return _ModelPick(kernel_of(selector, ranked[0].kernel), ranked[0].predicted_ms)


def _evenly(table: pd.DataFrame, count: int) -> pd.DataFrame:
    count = min(count, len(table))
    return table.iloc[((np.arange(count) + 0.5) * len(table) / max(count, 1)).astype(int)]


def eligible(selector: Selector, fields: Mapping[str, Any]) -> list[str]:
    """Lists the kernels that may be a problem's oracle, the fastest by prediction first.

    No rule bars them there. A mere guess that a kernel fails is on trial too, so it bars only one
    that never worked.
    """
    candidates = selector.choose(None)
    grid = selector.grid(selector.read_problem(fields), candidates)
    barred = ~np.isin(candidates.positions, selector.model.proven)
    for rule, mask in grid.objections.items():
        if rule != EXPECTED_TO_FAIL:
            barred |= mask[0]
    order = np.argsort(grid.log_ms[0], kind="stable")
    return [candidates.names[column] for column in order[~barred[order]]]


def barred_as_wrong(selector: Selector, fields: Mapping[str, Any]) -> set[str]:
    """Returns the kernels whose output cannot be trusted on a problem."""
    candidates = selector.choose(None)
    objections = selector.grid(selector.read_problem(fields), candidates).objections
    return set(candidates.name_column[objections[WRONG_RESULTS][0]])


def recorded_ms(selector: Selector, identity: int) -> dict[str, float]:
    """Returns the times that the model keeps of one of its problems, by kernel."""
    timings = selector.model.timings
    (place,) = timings.find(np.array([identity]))
    rows = range(*timings.starts[place : place + 2]) if place >= 0 else ()
    names = selector.model.kernels.names
    return {names[timings.kernel[row]]: float(timings.ms[row]) for row in rows}


def choose_rivals(
    names: list[str], recorded: Mapping[str, float], uses: Counter[str], seed: int
) -> list[str]:
    """Returns the fastest few on record, in order, and a few others, as the record may be false.

    The others are those with the fewest `uses`, which it adds to: a sample meets as many as it can.
    """
    ranked = sorted(names, key=lambda name: recorded.get(name, np.inf))
    others = ranked[_FASTEST:]
    shuffled = [others[place] for place in np.random.default_rng(seed).permutation(len(others))]
    slower = sorted(shuffled, key=lambda name: uses[name])[:_SLOWER]
    uses.update(slower)
    return [*ranked[:_FASTEST], *slower]

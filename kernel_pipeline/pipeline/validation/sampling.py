"""Chooses the problems of a hardware validation, each with the pick that is on trial."""

from collections.abc import Collection, Iterable
from random import Random

import numpy as np
import pandas as pd

from kernel_pipeline.data.out_of_fold import TOP, OutOfFold
from kernel_pipeline.measure.comparison import Trial
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workloads.synthetic import spread

_SHARE_FOR_NEWEST = 0.25


def recorded_trials(
    selector: Selector,
    judged: OutOfFold,
    count: int,
    *,
    held_out: bool,
    done: Collection[int] = (),
    refused: Collection[int] = (),
    failed: Collection[tuple[int, str]] = (),
) -> dict[int, Trial]:
    """Chooses problems evenly by size, so the same version always gets the same sample.

    They are by id, and not among `done` or `refused`. Pairs in `failed` failed in an earlier
    validation. They are not proposed again, so they are not put on trial again.
    """
    names, live = selector.model.kernels.names, set(selector.kernels)
    picks = judged.picks[[names[oracle] in live for oracle in judged.picks["oracle"]]]
    picks = picks[~picks.index.isin(refused)]
    if picks.empty:
        raise PipelineError("no problem has enough timed kernels to have an oracle; try --fresh")
    picks = picks.drop(list(done)).sort_values(["gflop", "oracle_ms"], kind="stable")
    newest = _evenly(
        picks[picks.index.isin(judged.newest)], int(np.ceil(count * _SHARE_FOR_NEWEST))
    )
    chosen = newest.index.union(_evenly(picks.drop(newest.index), count - len(newest)).index)
    trials = {}
    for identity in picks.index[picks.index.isin(chosen)]:
        row, oracle = picks.loc[identity], names[picks.at[identity, "oracle"]]
        problem = {
            n: int(v)
            for n, v in judged.problems.loc[identity].items()
            if n in selector.features.op.fields
        }
        recorded = {oracle: float(row["oracle_ms"])}
        served = _served_pick(selector, judged.problems.loc[identity].to_dict())
        pick, predicted = served
        if held_out:
            ranked = [names[int(k)] for k in (row[f"pick_{n + 1}"] for n in range(TOP)) if k >= 0]
            offered = (name for name in ranked if name in live and (identity, name) not in failed)
            pick, predicted = next(offered, None), None
            if pick and pick == ranked[0]:
                predicted = float(row["predicted_ms"])
                recorded |= {pick: float(row["pick_ms"])} if np.isfinite(row["pick_ms"]) else {}
        trials[identity] = Trial(
            problem, pick, predicted, [oracle], recorded, identity in judged.newest, served[0]
        )
    return trials


def fresh_trials(
    selector: Selector,
    judged: OutOfFold,
    subject: BenchmarkTarget,
    count: int,
    done: Collection[int] = (),
) -> dict[int, Trial]:
    """Chooses problems that the model never saw, by id, and not among `done`.

    They lie within its range where possible: built-in ones, then variations of its own.
    """
    op, domain = OPS[subject.op_type], selector.model.domain
    seed = int(selector.file.version.record["fingerprint"], 16) + len(done)
    own = judged.problems[[name for name in judged.problems if name in op.fields]].astype(int)
    drawn = spread(
        subject.op_type, on_host=subject.family.on_host, count=min(4 * count, 5000), seed=seed
    )
    random, rows = Random(seed), own.to_dict("records")
    drawn += [
        _varied(random.choice(rows), "mnk" if op is GEMM else ("N", "Hi", "Wi"), random)
        for _ in range(20 * count)
    ]
    seen = {problem_id(row, op) for row in rows}.union(done)
    inside, outside = list[dict[str, int]](), list[dict[str, int]]()
    for problem in drawn:
        if (identity := problem_id(problem, op)) in seen or any(
            bad for bad, _ in op.faults(problem)
        ):
            continue
        seen.add(identity)
        if subject.family.refusal(problem):
            continue
        (inside if domain.contains(selector.read_problem(problem), op)[0] else outside).append(
            problem
        )
        if len(inside) == count:
            break
    problems = sorted([*inside, *outside][:count], key=op.flops)
    return {
        problem_id(p, op): Trial(p, *_served_pick(selector, p), selector.kernels) for p in problems
    }


def _served_pick(selector: Selector, problem: dict) -> tuple[str | None, float | None]:
    ranked = selector.rank(problem)
    return (ranked[0].kernel, ranked[0].predicted_ms) if ranked else (None, None)


def _evenly(table: pd.DataFrame, count: int) -> pd.DataFrame:
    count = min(count, len(table))
    return table.iloc[((np.arange(count) + 0.5) * len(table) / max(count, 1)).astype(int)]


def _varied(problem: dict[str, int], sizes: Iterable[str], random: Random) -> dict[str, int]:
    """Each size changes by up to a half, and keeps its alignment."""
    varied = dict(problem)
    for name in sizes:
        unit = int(np.gcd(problem[name], 256 if name in ("m", "n", "k") else 1))
        varied[name] = unit * max(1, round(problem[name] / unit * random.uniform(0.5, 1.5)))
    return varied

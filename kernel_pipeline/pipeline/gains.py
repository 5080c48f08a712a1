"""What is worth tuning: a workload's problems, by their calls times their likely gain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import milliseconds
from kernel_pipeline.pipeline.baselines import Baseline
from kernel_pipeline.pipeline.workload import workspace_baseline
from kernel_pipeline.problems.problem_set import GAIN_COLUMNS, Cell, ProblemSet
from kernel_pipeline.problems.routing import split_by_model
from kernel_pipeline.runtime.columns import chunks, take
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.models import record_of
from kernel_pipeline.workspace.workspace import Workspace

_MOST_OF_IT = (0.5, 0.9)


@dataclass(frozen=True)
class Gains:
    """Arrays with one entry a problem. Times are those of all its calls, as predicted."""

    tuned_ms: np.ndarray
    """With the best kernel. NaN if none can run."""
    saving_ms: np.ndarray
    """Against today's kernel. NaN where the data cannot tell."""

    @classmethod
    def joined(cls, parts: Sequence["Gains"]) -> "Gains":
        tuned, saving = zip(*((part.tuned_ms, part.saving_ms) for part in parts), strict=True)
        return cls(np.concatenate(tuned), np.concatenate(saving))

    @property
    def order(self) -> np.ndarray:
        """The likeliest to save most first. A gain that is not known counts as the usual one."""
        shares = (self.saving_ms / self.tuned_ms)[np.isfinite(self.saving_ms)]
        usual = shares.mean() if shares.any() else 1
        worth = np.where(np.isnan(self.saving_ms), usual * self.tuned_ms, self.saving_ms)
        return np.lexsort((-np.nan_to_num(self.tuned_ms), -np.nan_to_num(worth)))

    def summary(self, first: int | None = None) -> str:
        """Says what tuning the first few would save: `first`, or those with most of the saving."""
        order = self.order
        is_known = np.isfinite(self.saving_ms[order])
        by = np.cumsum(np.nan_to_num((self.saving_ms if is_known.any() else self.tuned_ms)[order]))
        enough = [int(np.searchsorted(by, share * by[-1])) + 1 for share in _MOST_OF_IT]
        counts = sorted({min(first, len(by))} if first else {*enough, len(by)})
        names = [f"the first {n:,}" if n < len(by) else f"all {n:,}" for n in counts]
        if not is_known.any():
            shares = [
                f"{name}: {by[n - 1] / (by[-1] or 1):.0%}"
                for name, n in zip(names, counts, strict=True)
            ]
            return (
                "the data does not tell the saving, so the problems are ranked by predicted time."
                f" Of that, {'; '.join(shares)}"
            )
        today = np.nansum(self.tuned_ms + self.saving_ms)
        savings = [
            f"{milliseconds(by[n - 1])} ({by[n - 1] / today:.1%}) for {name}"
            for name, n in zip(names, counts, strict=True)
        ]
        unknown = int((~is_known).sum())
        rest = f". That leaves out {counted(unknown, 'problem')}, whose saving cannot be told"
        return (
            f"of today's {milliseconds(today)}, tuning is predicted to save {', '.join(savings)}"
            + rest * bool(unknown)
        )


class ModelGains(NamedTuple):
    problems: ProblemSet
    """Distinct. Their `positions` are their places in the order of all models' problems."""
    today: np.ndarray
    """The kernel that runs each, or None."""
    gains: Gains


class RankedWorkload(NamedTuple):
    by_model: dict[str, ModelGains]
    gains: Gains
    """Those of all models, one after another."""


def rank_by_gain(
    workspace: Workspace,
    selectors: Mapping[str, Selector],
    by_model: Mapping[str, ProblemSet],
    warn: Warn,
) -> RankedWorkload:
    """Today's kernel is the workspace's baseline, or else the one that the workload names."""
    parts = {}
    for key, listed in by_model.items():
        selector = selectors[key]
        calls = np.nan_to_num(listed.counts, nan=1)
        if not (problems := listed.with_counts(calls.tolist()).distinct()):
            continue
        logged = {
            i: pick for i, pick in zip(listed.ids.tolist(), listed.picks, strict=False) if pick
        }
        baseline = workspace_baseline(workspace, selector, warn)[0] | Baseline((logged,))
        today = baseline.picks(problems.ids, problems.fields, selector.model.kernels.names)
        parts[key] = ModelGains(problems, today, likely_gains(selector, problems, today.tolist()))
    if not parts:
        raise PipelineError("no problem is left that a model can answer, and that is called")
    gains = Gains.joined([part.gains for part in parts.values()])
    places = iter(np.argsort(gains.order).tolist())
    for key, part in parts.items():
        positions = list(islice(places, len(part.problems)))
        parts[key] = part._replace(problems=replace(part.problems, positions=positions))
    return RankedWorkload(parts, gains)


def ranked_workload(
    workspace: Workspace, selectors: Mapping[str, Selector], workload: ProblemSet, warn: Warn
) -> tuple[dict[str, list[Cell]], str]:
    """Sorts a merged workload by what is worth tuning, with columns for that, and sums it up."""
    readers = {key: selector.reader for key, selector in selectors.items()}
    by_model, errors = split_by_model(readers, [replace(workload, errors=[], notes=[])], warn)
    for error in [*errors, *(error for part in by_model.values() for error in part.errors)][:5]:
        warn(error)
    ranked = rank_by_gain(workspace, selectors, by_model, warn)
    places = np.full(len(workload), np.inf)
    times = np.full((2, len(workload)), np.nan)
    for key, (problems, _, gains) in ranked.by_model.items():
        listed = by_model[key]
        row_of = {problem_id: row for row, problem_id in enumerate(problems.ids.tolist())}
        for position, problem_id, count in zip(
            listed.positions, listed.ids.tolist(), listed.counts, strict=True
        ):
            if (row := row_of.get(problem_id)) is not None:
                places[position] = problems.positions[row]
                # Rows that the model cannot tell apart share its figures, by their calls.
                times[:, position] = (
                    np.array([gains.tuned_ms[row], gains.saving_ms[row]])
                    * count
                    / problems.counts[row]
                )
    order = np.argsort(places, kind="stable")
    columns = workload.take(order.tolist()).columns
    for name, values in zip(GAIN_COLUMNS, times[:, order], strict=True):
        columns[name] = ["" if np.isnan(ms) else float(f"{ms:.4g}") for ms in values]
    return columns, ranked.gains.summary()


def likely_gains(selector: Selector, problems: ProblemSet, today: Sequence[str | None]) -> Gains:
    """Predicts the gain on distinct problems. `today` has the kernel that runs each, if known."""
    version, timings = record_of(selector), selector.model.timings
    candidates = selector.choose(None)
    columns = {position: column for column, position in enumerate(candidates.positions.tolist())}
    best, now = np.full((2, len(problems)), np.nan)
    column_of = {name: _column(selector, name, columns) for name in set(today)}
    places = timings.find(problems.ids)
    for rows in chunks(len(problems), len(columns)) if columns else ():
        grid = selector.grid(take(problems.fields, rows), candidates)
        ms = np.exp(grid.log_times())
        picked = ms[np.arange(len(ms)), grid.log_ms.argmin(axis=1)]
        # Timing a few kernels finds a better one than the first pick, by what that loses held out.
        best[rows] = picked * (version.figures.mean if version.figures else 1)
        for times, row in zip(ms, range(len(problems))[rows], strict=True):
            if places[row] >= 0:
                span = slice(*timings.starts[places[row] : places[row] + 2])
                pairs = zip(timings.kernel[span].tolist(), timings.ms[span].tolist(), strict=True)
                if timed := {columns[kernel]: time for kernel, time in pairs if kernel in columns}:
                    times[list(timed)] = list(timed.values())
                    best[row] = min(timed.values())
            if (column := column_of[today[row]]) is not None:
                now[row] = times[column]
    can_tell = selector.model.domain.contains(problems.fields, selector.features.op) | (places >= 0)
    can_tell &= bool(version.figures) and not version.winners_only
    best[np.isinf(best)] = np.nan
    saving = np.where(can_tell & np.isfinite(now), np.maximum(now - best, 0), np.nan)
    calls = np.nan_to_num(problems.counts)
    return Gains(calls * best, calls * saving)


def _column(selector: Selector, name: str | None, columns: dict[int, int]) -> int | None:
    positions = selector.choose([name]).positions.tolist() if name else []
    return columns.get(positions[0]) if positions else None

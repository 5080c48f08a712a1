"""Evaluates selectors on a table of timings: in efficiency, in time, and against each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.common.intervals import interval_of_mean, interval_of_ratio
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.figures import LEAST_NOISE, is_partial
from kernel_pipeline.timings.scoring import kernel_positions, score_picks, untried_counts
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.evaluation_record import (
    BASELINE,
    ORACLE,
    EvaluationRecord,
    Regression,
    Result,
    Scores,
    Untimed,
)

_LISTED = 10


@dataclass(frozen=True)
class Picks:
    name: str
    kernels: np.ndarray
    """A name for each problem: "" where it holds that none can run, and None where it is silent."""
    trained_on: np.ndarray | None = None
    """A mask of the problems, if it was trained and that is known."""


class _Figures(ABC):
    """Works the figures out from a table of picks and their times."""

    entrants: Sequence[Picks]
    against_first: bool

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame: ...

    @property
    @abstractmethod
    def subject(self) -> str: ...

    @abstractmethod
    def describe(self, row: int) -> str: ...

    @abstractmethod
    def is_partial(self) -> bool: ...

    def evaluation(self) -> EvaluationRecord:
        table = self.table
        masks = [entrant.trained_on for entrant in self.entrants if entrant.trained_on is not None]
        is_known = bool(masks) and all(
            entrant.trained_on is not None for entrant in self.entrants if entrant.name != BASELINE
        )
        seen = np.logical_or.reduce([np.zeros(len(table), bool), *masks])
        overall = self._scores(table, np.ones(len(table), bool))
        unseen = None
        if is_known and not seen.all():
            unseen = self._scores(table, ~seen) if seen.any() else overall
        return EvaluationRecord(
            **dict(overall),
            model=self.subject,
            in_training=int(seen.sum()) if is_known else None,
            unseen=unseen,
            partial=self.is_partial(),
        )

    def _scores(self, table: pd.DataFrame, among: np.ndarray) -> Scores:
        table = table[among]
        names = [entrant.name for entrant in self.entrants]
        reference = BASELINE if BASELINE in names else names[0] if self.against_first else ORACLE
        results = [
            self._result(
                table,
                entrant.name,
                ORACLE if entrant.name == reference else reference,
                None if entrant.trained_on is None else int(entrant.trained_on[among].sum()),
            )
            for entrant in self.entrants
        ]
        oracle_ms = table["weight"] @ table[f"{ORACLE} ms"]
        return Scores(problems=len(table), oracle_ms=oracle_ms, results=results)

    def _result(self, table: pd.DataFrame, name: str, against: str, seen: int | None) -> Result:
        weight = table["weight"].to_numpy()
        ms, other_ms, oracle = (
            table[f"{column} ms"].to_numpy() for column in (name, against, ORACLE)
        )
        efficiency = (oracle / ms)[~np.isnan(ms)]
        runs = np.isfinite(ms)
        both = runs & np.isfinite(other_ms) & (weight > 0)
        spent, other_spent = weight[both] * ms[both], weight[both] * other_ms[both]
        has_speedup = both.any() and against != ORACLE
        interval = interval_of_ratio(other_spent, spent, LEAST_NOISE) if has_speedup else None
        best = weight * oracle
        untimed = np.flatnonzero(np.isnan(ms))
        untimed = untimed[np.argsort(-best[untimed], kind="stable")]
        is_slower = np.isfinite(other_ms) & (weight > 0) & (ms > other_ms * (1 + LEAST_NOISE))
        return Result(
            name=name,
            efficiency_mean=efficiency.mean() if len(efficiency) else None,
            efficiency_p10=np.quantile(efficiency, 0.1) if len(efficiency) else None,
            total_ms=weight[runs] @ ms[runs] if runs.any() else None,
            untimed=len(untimed),
            failed=np.isinf(ms).sum(),
            oracle_ms=weight[runs] @ oracle[runs],
            efficiency_interval=interval_of_mean(efficiency) if len(efficiency) > 1 else None,
            in_training=seen,
            against=against,
            compared=both.sum(),
            against_ms=other_spent.sum(),
            saved_ms=other_spent.sum() - spent.sum(),
            speedup=other_spent.sum() / spent.sum() if has_speedup else None,
            speedup_interval=interval,
            slower=(is_slower & runs).sum(),
            regressions=self._regressions(table[is_slower], name, against),
            left_out_share=best[~runs].sum() / (best.sum() or 1),
            compared_share=best[both].sum() / (best.sum() or 1),
            untimed_picks=[
                Untimed(problem=self.describe(row), kernel=kernel if pd.notna(kernel) else None)
                for row, kernel in table[name].iloc[untimed[:_LISTED]].items()
            ],
        )

    def _regressions(self, slower: pd.DataFrame, name: str, against: str) -> list[Regression]:
        """Lists the failures, and then the problems that lose most time."""
        lost = slower["weight"] * (slower[f"{name} ms"] - slower[f"{against} ms"])
        return [
            Regression(
                problem=self.describe(row),
                weight=slower.at[row, "weight"],
                kernel=slower.at[row, name],
                ms=slower.at[row, f"{name} ms"] if np.isfinite(loss) else None,
                against_kernel=slower.at[row, against],
                against_ms=slower.at[row, f"{against} ms"],
                lost_ms=loss if np.isfinite(loss) else None,
            )
            for row, loss in lost.nlargest(_LISTED).items()
        ]


@dataclass(frozen=True)
class Scorer(_Figures):
    data: TrainingSet
    rows: np.ndarray
    """The positions of the problems to score. Each has a valid timing."""
    weights: np.ndarray
    entrants: Sequence[Picks]
    against_first: bool = True
    """Whether, with no baseline, the others are set against the first, and not the oracle."""
    space: int = 0
    """How many kernels the family has, if that is known."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """The weights, and each pick with its time: NaN if untimed, and inf if it fails."""
        data = self.data
        best = data.with_pairs(data.efficiency() == 1)
        oracle = np.zeros(len(data.problems), int)
        oracle[best.problem] = best.kernel
        columns = {"weight": self.weights, ORACLE: data.kernels.index[oracle[self.rows]]}
        columns[f"{ORACLE} ms"] = data.best_ms()[self.rows]
        for entrant in self.entrants:
            kernels = kernel_positions(data, entrant.kernels)
            # A time for a pair that was cut from the table would be a guess.
            ms = score_picks(data, self.rows, kernels, assume_cut=False).ms
            columns |= {entrant.name: entrant.kernels, f"{entrant.name} ms": ms}
        return pd.DataFrame(columns, self.rows)

    @property
    def subject(self) -> str:
        return str(self.data.about.key)

    def describe(self, row: int) -> str:
        return self.data.describe(row)

    def is_partial(self) -> bool:
        data = self.data
        picked = {
            k for entrant in self.entrants if entrant.name != BASELINE for k in entrant.kernels if k
        }
        # A pick that the table lacks altogether shows that its kernels are not all.
        kernels = len(data.kernels) + int((data.find_kernels(picked) < 0).sum())
        untried = untried_counts(data, kernels)[self.rows].sum()
        lacks_kernels = is_partial(self.space - kernels, self.space)
        return lacks_kernels or is_partial(untried, kernels * len(self.rows))


@dataclass(frozen=True)
class JointScorer(_Figures):
    """Several models as one, such as those of a find-db. Each has the same kinds of entrant."""

    parts: Mapping[str, Scorer]
    entrants: Sequence[Picks]
    against_first: bool = True

    @classmethod
    def of(cls, parts: Mapping[str, Scorer]) -> "JointScorer":
        entrants: list[Picks] = []
        for alike in zip(*(part.entrants for part in parts.values()), strict=True):
            masks = [picks.trained_on for picks in alike if picks.trained_on is not None]
            seen = np.concatenate(masks) if len(masks) == len(alike) else None
            name = alike[0].name if entrants else "model"  # their versions have other numbers
            entrants.append(Picks(name, np.concatenate([picks.kernels for picks in alike]), seen))
        return cls(parts, entrants)

    @cached_property
    def table(self) -> pd.DataFrame:
        names = [
            "weight",
            *(
                f"{n}{end}"
                for n in (ORACLE, *(e.name for e in self.entrants))
                for end in ("", " ms")
            ),
        ]
        tables = (part.table.set_axis(names, axis=1) for part in self.parts.values())
        return pd.concat(tables, ignore_index=True)

    @property
    def subject(self) -> str:
        return counted(len(self.parts), "model")

    def describe(self, row: int) -> str:
        for part in self.parts.values():
            if row < len(part.rows):
                break
            row -= len(part.rows)
        key = part.data.about.key
        kind = " ".join(filter(None, [key.variant, key.dtype, key.layout]))
        return f"{kind} {part.describe(part.rows[row])}".strip()

    def is_partial(self) -> bool:
        return any(part.is_partial() for part in self.parts.values())

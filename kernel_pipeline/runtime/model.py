"""All that decides a pick: the ranker, the rules, and the fixed ranking where that is served."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from kernel_pipeline.common.records import read_record, write_record
from kernel_pipeline.runtime.constraints import Constraints, Restriction, restricted
from kernel_pipeline.runtime.features import KernelBlock, ProblemBlock
from kernel_pipeline.runtime.predictors.ensemble import Ranker, Scores

LEARNED = "the model expects it to fail, as like pairs did"
_WORTH_A_DISCOUNT = 0.1


class Assessment(NamedTuple):
    log_ms: np.ndarray
    """Kernels are ranked by this, and ties go by name."""
    objections: dict[str, np.ndarray]
    """For each reason why a pair cannot run, a mask."""

    @property
    def excluded(self) -> np.ndarray:
        return np.logical_or.reduce([np.zeros(len(self.log_ms), bool), *self.objections.values()])


class Terms(BaseModel):
    barriers: Constraints
    mean_efficiency: list[float]
    """Of each kernel over the training problems: the fixed ranking."""
    fixed: bool = False
    lists_all_that_apply: bool
    restrictions: list[Restriction] = []
    never_worked: list[int] = []
    """Positions of the kernels that failed each time, on problems that others ran."""


@dataclass(frozen=True)
class Policy:
    ranker: Ranker
    terms: Terms

    def assess(
        self,
        problems: ProblemBlock,
        kernels: KernelBlock,
        p: np.ndarray,
        k: np.ndarray,
        *,
        listed: bool,
    ) -> Assessment:
        """Scores each pair, and says why any cannot run. `listed`: the caller named the kernels."""
        scores = self.ranker.score(problems, kernels, p, k)
        # Such a library has its own test of what applies, and its list outranks our guess.
        vouched = listed and self.terms.lists_all_that_apply
        if vouched:
            scores = scores._replace(failure=np.zeros(len(p)))
        objections = self._objections(problems, kernels, p, k, scores.failure, vouched=vouched)
        return Assessment(self._log_ms(scores, k), objections)

    def assess_both(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> tuple[Assessment, Assessment]:
        """What `assess` gives with no caller's list: for this policy, and for `as_fixed`."""
        scores = self.ranker.score(problems, kernels, p, k)
        objections = self._objections(problems, kernels, p, k, scores.failure)
        return (
            Assessment(self._log_ms(scores, k), objections),
            Assessment(self.as_fixed()._log_ms(scores, k), objections),
        )

    def excluded(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> np.ndarray:
        """What `assess` excludes with no caller's list, for a fraction of its cost."""
        failure = self.ranker.failure(problems, kernels, p, k)
        return np.logical_or.reduce(
            list(self._objections(problems, kernels, p, k, failure).values())
        )

    def _log_ms(self, scores: Scores, k: np.ndarray) -> np.ndarray:
        log_ms, failure, best = scores
        if self.terms.fixed:
            shares, own = (
                np.maximum(self.terms.mean_efficiency, 1e-6),
                k < len(self.terms.mean_efficiency),
            )
            log_ms = np.where(own, best - np.log(shares[k * own]), log_ms)
        else:
            log_ms = log_ms - np.log1p(
                -np.where(failure < _WORTH_A_DISCOUNT, 0, np.minimum(failure, 0.5))
            )
        # Rounding removes the last bits, which BLAS does not promise to repeat.
        return log_ms.round(7)

    def _objections(
        self,
        problems: ProblemBlock,
        kernels: KernelBlock,
        p: np.ndarray,
        k: np.ndarray,
        failure: np.ndarray,
        *,
        vouched: bool = False,
    ) -> dict[str, np.ndarray]:
        terms = self.terms
        found = terms.barriers.by_rule(self.ranker.features, problems, kernels, p, k)
        if not vouched:
            found |= restricted(terms.restrictions, problems.fields, p, k)
        found[LEARNED] = failure > 0.5
        if terms.never_worked:
            found[LEARNED] |= np.isin(k, terms.never_worked)
        return found

    def as_fixed(self) -> "Policy":
        return replace(self, terms=self.terms.model_copy(update={"fixed": True}))

    def as_learned(self) -> "Policy":
        return replace(self, terms=self.terms.model_copy(update={"fixed": False}))

    def save(self, folder: Path) -> None:
        self.ranker.save(folder)
        write_record(folder / "terms.json", self.terms)

    @classmethod
    def load(cls, folder: Path) -> "Policy":
        return cls(Ranker.load(folder), read_record(Terms, folder / "terms.json"))

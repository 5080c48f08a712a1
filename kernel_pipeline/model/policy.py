"""All that decides a pick: the ranker, the rules, and the fixed ranking where that is served."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from kernel_pipeline.model.barriers import Barriers
from kernel_pipeline.model.features import KernelBlock, ProblemBlock
from kernel_pipeline.model.ranker import Ranker
from kernel_pipeline.store.workspace import read_record, write_record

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
    barriers: Barriers
    mean_efficiency: list[float]
    """Of each kernel over the training problems: the fixed ranking."""
    fixed: bool = False
    lists_all_that_apply: bool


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
        """`listed` says that the caller named the candidates."""
        terms = self.terms
        log_ms, failure, best = self.ranker.score(problems, kernels, p, k)
        # Such a library has its own test of what applies, and its list outranks our guess.
        if listed and terms.lists_all_that_apply:
            failure = np.zeros(len(p))
        if terms.fixed:
            own = k < len(terms.mean_efficiency)
            shares = np.maximum(terms.mean_efficiency, 1e-6)
            log_ms[own] = best[own] - np.log(shares[k[own]])
        else:
            log_ms -= np.log1p(-np.where(failure < _WORTH_A_DISCOUNT, 0, np.minimum(failure, 0.5)))
        rules = terms.barriers.by_rule(self.ranker.features, problems, kernels, p, k)
        # Rounding removes the last bits, which BLAS does not promise to repeat.
        return Assessment(log_ms.round(7), rules | {LEARNED: failure > 0.5})

    def excluded(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> np.ndarray:
        """What `assess` excludes with no caller's list, for a fraction of its cost."""
        rules = self.terms.barriers.by_rule(self.ranker.features, problems, kernels, p, k)
        return np.logical_or.reduce(
            [self.ranker.failure(problems, kernels, p, k) > 0.5, *rules.values()]
        )

    def as_fixed(self) -> "Policy":
        return replace(self, terms=self.terms.model_copy(update={"fixed": True}))

    def save(self, folder: Path) -> None:
        self.ranker.save(folder)
        write_record(folder / "terms.json", self.terms)

    @classmethod
    def load(cls, folder: Path) -> "Policy":
        return cls(Ranker.load(folder), read_record(Terms, folder / "terms.json"))

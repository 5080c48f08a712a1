"""A related model's times, corrected by a few timings, and blended with what those teach alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..columns import distinct, row_count
from ..features import Features, Pairs
from ..kernels import KernelBlock, KernelTable
from ..names import distinct_parameters
from ..values import Value
from .base import Prediction, Predictor
from .ensemble import Ensemble, PairScores

_CHUNK_ROWS = 2048


class _Translation(NamedTuple):
    block: KernelBlock
    """The source's kernels, then those that it lacks."""
    positions: np.ndarray
    """Position of each of the target's kernels in `block`."""


@dataclass(frozen=True, eq=False)
class RelatedModel:
    """The part of a related model that predicts times. It keeps its device and dtype."""

    features: Features
    kernels: KernelTable
    ensemble: Ensemble

    def score(self, pairs: Pairs) -> PairScores:
        """PairScores another model's pairs."""
        return self.ensemble.score(self.translated(pairs))

    def translated(self, pairs: Pairs) -> Pairs:
        """Returns another model's pairs with this one's features."""
        if self not in pairs.kernels.derived:
            pairs.kernels.derived[self] = self._translate(pairs.kernels.table)
        block, positions = pairs.kernels.derived[self]
        positions_used, p = distinct(pairs.p, pairs.problems.count)
        fields = {name: values[positions_used] for name, values in pairs.problems.fields.items()}
        problems = self.features.problems(self.translated_fields(fields))
        return Pairs(self.features, problems, block, p, positions[pairs.k])

    def translated_fields(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the source's fields. One that the target lacks is at its default, or a gap."""
        features = self.features
        count = row_count(fields)
        translated = {}
        for name in features.problem_columns:
            is_text = name in features.text_columns
            if name in fields and (fields[name].dtype == object) == is_text:
                translated[name] = fields[name]
            elif is_text:
                translated[name] = np.full(count, "", object)
            else:
                translated[name] = np.full(count, features.op.defaults.get(name, np.nan), float)
        return translated

    def _translate(self, table: KernelTable) -> _Translation:
        """Finds each kernel by its name, or else its parameters: a name may hold the dtype."""
        kernels = self.kernels
        names = [name for name in distinct_parameters(kernels.columns) if name in table.columns]
        by_name = {name: place for place, name in enumerate(kernels.names)}
        by_parameters: dict[tuple[Value | None, ...], list[int]] = {}
        for place in range(len(kernels)) if names else ():
            by_parameters.setdefault(tuple(kernels.columns[n][place] for n in names), []).append(
                place
            )
        positions = []
        unknown: dict[str, dict[str, Value]] = {}
        for place, name in enumerate(table.names):
            alike = by_parameters.get(tuple(table.columns[n][place] for n in names), [])
            if name in by_name or len(alike) == 1:
                positions.append(by_name[name] if name in by_name else alike[0])
            else:
                positions.append(len(kernels) + len(unknown))
                unknown[name] = {
                    n: v for n, values in table.columns.items() if (v := values[place]) is not None
                }
        return _Translation(
            self.features.kernels(kernels.extended(unknown)), np.array(positions, int)
        )


@dataclass(frozen=True)
class Points:
    """Some problems or kernels, as standardized features, to compare others with."""

    mean: np.ndarray
    scale: np.ndarray
    points: np.ndarray

    def likeness(self, features: np.ndarray) -> np.ndarray:
        """Returns, for each row of features, how like each point it is: 1 for the same."""
        distance = np.zeros((len(features), len(self.points)))
        scaled = np.nan_to_num((features - self.mean) * self.scale, posinf=0, neginf=0)
        for values, reference in zip(scaled.T, self.points.T, strict=True):
            distance += (values[:, None] - reference) ** 2
        return np.exp(-distance / 2)


@dataclass(frozen=True, eq=False)
class Correction:
    """The mean of a Gaussian process for the target's log time less the source's.

    The weights have a row for each timed problem and a last one for all problems.
    """

    problems: Points
    kernels: Points
    positions: np.ndarray
    """Positions of `kernels` among the model's."""
    of_like_kernels: np.ndarray
    of_same_kernel: np.ndarray
    of_any_kernel: np.ndarray
    slope: float
    """The weight of how far the source puts a pair behind its problem's best."""

    def apply(self, pairs: Pairs, source: PairScores) -> np.ndarray:
        """Returns the corrected log times."""
        if self not in pairs.kernels.derived:
            pairs.kernels.derived[self] = self._by_kernel(pairs.kernels)
        weights = pairs.kernels.derived[self]
        parts = []
        for chunk in pairs.chunks(_CHUNK_ROWS):
            problems, problem_of_pair = distinct(chunk.p, pairs.problems.count)
            likeness = self.problems.likeness(pairs.problems.matrix[problems])[problem_of_pair]
            pair_weights = weights[chunk.k]
            parts.append(
                np.einsum("ij,ij->i", likeness, pair_weights[:, :-1]) + pair_weights[:, -1]
            )
        behind = source.log_ms - source.best_log_ms
        return source.log_ms + self.slope * behind + np.concatenate(parts)

    def _by_kernel(self, block: KernelBlock) -> np.ndarray:
        likeness = self.kernels.likeness(block.matrix)
        weights = np.einsum("kj,pj->kp", likeness, self.of_like_kernels) + self.of_any_kernel
        weights[self.positions] += self.of_same_kernel.T
        return weights


@dataclass(frozen=True)
class Transferred(Predictor):
    source: RelatedModel
    correction: Correction
    tuned: Ensemble
    """The source's networks, tuned on the timings. They and the correction err differently."""
    share: float
    """The weight, in each log time, of the mean of the corrected and the tuned source."""
    from_scratch: Ensemble
    """The ensemble of the timings alone. It has the remaining weight, and predicts failures."""

    remark = "The model started from a related one."

    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        return self.from_scratch.discounted(self.score(pairs), all_run=all_run)

    def score(self, pairs: Pairs) -> PairScores:
        """PairScores each pair, as `Ensemble.score` does."""
        if id(self) not in pairs.scores:
            direct = self.from_scratch.score(pairs)
            translated = self.source.translated(pairs)
            corrected = self.correction.apply(pairs, self.source.ensemble.score(translated))
            carried = (corrected + self.tuned.score(translated).log_ms) / 2
            log_ms = direct.log_ms + self.share * (carried - direct.log_ms)
            pairs.scores[id(self)] = direct._replace(log_ms=log_ms)
        return pairs.scores[id(self)]

    def failure(self, pairs: Pairs) -> np.ndarray:
        return self.from_scratch.failure(pairs)

    def unaided(self) -> Predictor:
        return self.from_scratch

    def importance(self) -> np.ndarray | None:
        return self.from_scratch.importance()

    def native_files(self) -> dict[str, bytes]:
        return self.from_scratch.native_files()

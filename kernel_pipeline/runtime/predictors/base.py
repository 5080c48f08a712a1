"""The interface of a predictor."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from ..features import Pairs


class Prediction(NamedTuple):
    log_ms: np.ndarray
    failure: np.ndarray
    """The chance that the kernel cannot run the problem."""
    penalty: np.ndarray
    """The part of `log_ms` that stands for that chance. It ranks, and is never shown as time."""


class Predictor(ABC):
    """Predicts each pair's time. To be saved, it is a dataclass of plain values and arrays."""

    remark: ClassVar[str] = ""
    """A sentence for explanations, on how this predictor ranks."""

    @abstractmethod
    def predict(self, pairs: Pairs, *, all_run: bool = False) -> Prediction:
        """Predicts for pairs that are sorted by problem. With `all_run`, none can fail."""

    def failure(self, pairs: Pairs) -> np.ndarray:
        """Returns the chance of failure alone, which may be much cheaper."""
        return self.predict(pairs).failure

    def for_times(self) -> "Predictor":
        """Returns the predictor to ask for true times, where this one only ranks."""
        return self

    def unaided(self) -> "Predictor":
        """Returns the predictor of times that learned without a related model."""
        times = self.for_times()
        return self if times is self else times.unaided()

    def importance(self) -> np.ndarray | None:
        """Returns a weight for each feature, if the predictor has such a thing."""
        return None

    def native_files(self) -> dict[str, bytes]:
        """Returns, by name, files that load in the library which fitted it. They are for people."""
        return {}

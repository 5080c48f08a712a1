"""Caches that no fork can hang on: of recent answers, and of a property."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")


class cached_property(Generic[Answer]):
    """Python 3.12's `functools.cached_property`. Older ones take a lock, which a fork may copy."""

    def __init__(self, compute: Callable[[Any], Answer]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Answer:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class BoundedCache(Generic[Answer]):
    """Forgets its oldest entries once their sizes add up to `capacity`. A hit takes no lock."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._answers: dict[Hashable, Answer] = {}
        self._lock = threading.Lock()
        self.get = self._answers.get

    def put(self, question: Hashable, answer: Answer, size: int) -> None:
        """Stores an answer, unless another thread is storing one. So no fork can hang on it."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._room += self._sizes.pop(question, 0) - size
            self._sizes[question] = size
            self._answers[question] = answer
            while self._room < 0:
                oldest, freed = self._sizes.popitem(last=False)
                del self._answers[oldest]
                self._room += freed
        finally:
            self._lock.release()

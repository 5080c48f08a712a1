"""Keeps the answers to recent questions."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Answer = TypeVar("Answer")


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

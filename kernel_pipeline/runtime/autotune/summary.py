"""What a process says at its end: what it tuned, and which kernels `torch.compile` took away."""

import os
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from multiprocessing.util import Finalize
from typing import Any
from weakref import WeakSet

from ..errors import some_of
from ..plurals import counted


class Basis(Enum):
    """What a choice rests on."""

    TIMED = "timed"
    RECORDED = "tuned before"
    FAR = "tuned before at far other sizes (see --by-size)"
    MODEL = "picked by a model"
    ONLY = "pruned to one configuration"
    UNTIMED = "not timed"


@dataclass
class _Tally:
    kernels: int = 0
    seen: WeakSet[Any] = field(default_factory=WeakSet)
    keys: Counter[Basis] = field(default_factory=Counter)
    configs: int = 0
    seconds: float = 0


class Summary:
    def __init__(self) -> None:
        self.is_switched = False
        """Whether every autotuner is ours. Under the decorator alone, no line sums up."""
        self.decorated: WeakSet[Any] = WeakSet()
        self._tallies: dict[int, _Tally] = {}

    def tally(self) -> _Tally:
        """Returns this process's tally, and sees to it that it is printed."""
        if os.getpid() not in self._tallies:
            self._tallies[os.getpid()] = _Tally()
            # Unlike atexit, this also runs in a forked worker of `multiprocessing`.
            Finalize(None, self._print, exitpriority=0)
        return self._tallies[os.getpid()]

    def add(self, kernel: object, basis: Basis, configs: int, seconds: float) -> None:
        tally = self.tally()
        tally.kernels += kernel not in tally.seen
        tally.seen.add(kernel)
        tally.keys[basis] += 1
        tally.configs += configs
        tally.seconds += seconds

    def _print(self) -> None:
        for line in (self._tuned, self._bypassed):
            with suppress(Exception):
                if text := line():
                    sys.stderr.write(f"kernel-pipeline: {text}\n")

    def _tuned(self) -> str | None:
        tally = self.tally()
        if not (self.is_switched and tally.keys):
            return None
        timed = f" ({counted(tally.configs, 'configuration')})"
        parts = (
            f"{tally.keys[basis]:,} {basis.value}{timed if basis is Basis.TIMED else ''}"
            for basis in Basis
            if tally.keys[basis]
        )
        return (
            f"tuned {counted(tally.kernels, 'kernel')} on"
            f" {counted(sum(tally.keys.values()), 'key')} in {tally.seconds:.1f} s:"
            f" {', '.join(parts)}"
        )

    def _bypassed(self) -> str | None:
        """Dynamo takes an autotuner as data, and never calls it. Only its table shows that."""
        if not (wrap := sys.modules.get("torch._higher_order_ops.triton_kernel_wrap")):
            return None
        names = {
            kernel.base_fn.__name__
            for kernel in wrap.kernel_side_table.id_to_kernel.values()
            if len(getattr(kernel, "configs", ())) > 1
            and (self.is_switched or kernel.base_fn in self.decorated)
        }
        if not names:
            return None
        return (
            f"torch.compile tuned {some_of(sorted(names))} by itself, with no model and no saved"
            " timings. To reach such a kernel, launch it inside a torch.library.custom_op"
        )


SUMMARY = Summary()

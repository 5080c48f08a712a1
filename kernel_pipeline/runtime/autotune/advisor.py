"""Ranks a kernel's configurations by its model, and hands on what was timed. It never raises."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import PipelineError, cause_of
from ..families.own import own_name
from ..selector import Selector, file_of, warn_caller
from ..sources import TRITON_KERNEL, newest_stamp
from ..values import MISSING, Value, value_text
from . import terms
from .card import Card
from .home import Home, Tuned, Use
from .source import kernel_stamp

Config = Any
Arguments = Mapping[str, Any]
_LEAST_WIDE = 8


@dataclass(frozen=True)
class Advice:
    configs: list[Config]
    """All of them, best first."""
    count: int
    """How many are worth timing. With 1, none is timed."""


@dataclass
class Advisor:
    kernel: Any
    name: str
    key: Sequence[str]
    top: int
    home: Home
    wants_model: bool
    triton_version: str
    find_card: Callable[[], Card]

    def __post_init__(self) -> None:
        self._models: dict[Use, Selector | None] = {}
        self._warned: set[str] = set()

    def advise(self, arguments: Arguments, configs: Sequence[Config]) -> Advice | None:
        """Gives None where Triton should time them all."""
        with self._at_most_a_warning("is tuned as Triton does"):
            use, problem, dtypes = self._call(arguments)
            if self.wants_model and use not in self._models:
                self._models[use] = None
                self._models[use] = self._model_for(use, dtypes)
            if selector := self._models.get(use):
                return self._ranked(selector, problem, arguments, configs)
        return None

    def record(
        self, arguments: Arguments, timings: Mapping[Config, float], absent: str | None = None
    ) -> None:
        with self._at_most_a_warning("keeps no timings"):
            use, problem, _ = self._call(arguments)
            named: dict[str, float] = {}
            for config, ms in timings.items():
                name = own_name(use.op_type, terms.parameters_of(vars(config)))
                named[name] = min(ms, named.get(name, np.inf))
            if np.isfinite(list(named.values())).any():
                toolchain = f"triton {self.triton_version}, {self._stamp}"
                self.home.keep(Tuned(use, toolchain, problem, named, absent))

    @cached_property
    def _stamp(self) -> str:
        return kernel_stamp(self.kernel, self.key)

    def _call(self, arguments: Arguments) -> tuple[Use, dict[str, Value], list[str]]:
        tensors = (v for v in arguments.values() if hasattr(v, "dtype") and not np.isscalar(v))
        dtypes = terms.dtypes_of(each.dtype for each in tensors)
        problem = terms.problem_of({n: arguments[n] for n in self.key if n in arguments}, dtypes)
        return Use(self.name.lower(), terms.main_dtype(dtypes), self.find_card()), problem, dtypes

    def _model_for(self, use: Use, dtypes: list[str]) -> Selector:
        objections = []
        for selector in self.home.models(use):
            if not (objection := self._objection(selector, use, dtypes)):
                return selector
            objections.append(f"model {selector.key} {objection}")
        raise PipelineError("; ".join(objections[:3]) or "no model was given")

    def _objection(self, selector: Selector, use: Use, dtypes: list[str]) -> str | None:
        device = selector.features.device
        dtype = selector.features.key.dtype
        if device.name not in self.home.device_names(use.card) and not use.card.may_be(device):
            return f"is for another device, and this is {use.card}"
        if dtype and dtypes and dtype not in dtypes:
            return f"is for another dtype than {use.dtype}"
        # Only the decorator's own timings tell which source they are of.
        stamp = newest_stamp(file_of(selector).version.record["toolchains"]) or ""
        if stamp.startswith(TRITON_KERNEL) and stamp != self._stamp:
            return "is outdated: it was trained on other source code, or another key"
        return None

    def _ranked(
        self,
        selector: Selector,
        problem: dict[str, Value],
        arguments: Arguments,
        configs: Sequence[Config],
    ) -> Advice | None:
        question, is_whole = self._question(selector, problem, arguments)
        names = _kernel_names(selector, configs)
        candidates = selector.choose(dict.fromkeys(names))
        if not candidates.names:
            raise PipelineError(f"model {selector.key} can rank none of its configurations")
        ranked = selector.rank_fields(selector.read_problem(question), candidates, None)
        places = {name: place for place, name in enumerate(ranked["kernel"])}
        if not places:
            return None
        order = sorted(range(len(configs)), key=lambda n: places.get(names[n], len(places)))
        count = self.top
        if not (is_whole and all(ranked["in_range"])):
            count = max(_LEAST_WIDE, 2 * self.top, 2 * selector.shortlist_size)
        return Advice([configs[n] for n in order], min(count, len(configs)))

    def _question(
        self, selector: Selector, problem: dict[str, Value], arguments: Arguments
    ) -> tuple[dict[str, Any], bool]:
        """Gives the model's fields, and tells whether they cover the call's whole key."""
        wanted = selector.model.domain.names(selector.features.op)
        by_place = {terms.unnamed_key(n): arguments.get(name) for n, name in enumerate(self.key)}
        offered = {**arguments, **by_place, **problem}
        by_lower = {name.lower(): name for name in offered}
        found = {name: name if name in offered else by_lower.get(name.lower()) for name in wanted}
        question = {name: terms.plain_value(offered[own]) for name, own in found.items() if own}
        used = {*found.values(), terms.MIXED_DTYPES}
        used |= {name for n, name in enumerate(self.key) if terms.unnamed_key(n) in wanted}
        unused = (value for name, value in problem.items() if name not in used)
        is_own = selector.features.key.op_type == self.name.lower()
        return question, not is_own or all(value_text(v).lower() in MISSING for v in unused)

    @contextmanager
    def _at_most_a_warning(self, outcome: str) -> Iterator[None]:
        """Keeps any trouble of ours from the user's program, and tells of each outcome once."""
        try:
            yield
        except Exception as error:
            if outcome not in self._warned:
                self._warned.add(outcome)
                is_worded = isinstance(error, OSError) or type(error).__module__.endswith(".errors")
                text = f"{self.name} {outcome}: {cause_of(error) if is_worded else repr(error)}"
                try:
                    warn_caller(text)
                except Warning:  # the program turns warnings into errors
                    print(f"warning: {text}", file=sys.stderr)


def _kernel_names(selector: Selector, configs: Sequence[Config]) -> list[str]:
    """Names each configuration as the model does, which may have learned from a user's table."""
    table = selector.model.kernels
    op_type = selector.features.key.op_type
    settings = [terms.parameters_of(vars(config)) for config in configs]
    shared = [name for name in table.columns if any(name in each for each in settings)]
    if not any(len(set(table.columns[name])) > 1 for name in shared) and len(table) > 1:
        raise PipelineError(f"model {selector.key} knows none of the parameters that it tunes")
    own = [own_name(op_type, each) for each in settings]
    if not set(own).isdisjoint(table.names):
        return own
    rows = zip(*(table.columns[name] for name in shared), strict=True)
    by_values = {
        tuple(map(value_text, row)): name for row, name in zip(rows, table.names, strict=False)
    }
    values = (tuple(value_text(each.get(name)) for name in shared) for each in settings)
    return [by_values.get(each, name) for each, name in zip(values, own, strict=True)]

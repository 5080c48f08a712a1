"""Ranks a kernel's configurations by its model, and records what was timed. Never raises."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..cache import cached_property
from ..candidates import RETIRED, Candidates
from ..code_hash import (
    AUTOTUNE_FAMILY,
    TRITON_KERNEL,
    KernelOrigin,
    code_hash_in,
    newest_revision,
    triton_release,
)
from ..columns import Columns
from ..errors import NothingFits, PipelineError, cause_of, warn_safely
from ..model import Model
from ..names.builtin import custom_name
from ..problems import ids_of
from ..rules import RULED_OUT, WRONG_RESULTS
from ..selector import Selector
from ..values import MISSING, plain_value, value_text
from . import triton_config
from .budget import LEAST_SCORED, Distance, configs_to_time, distance_of, is_sampled
from .faults import is_interruption
from .journal import TuningResult
from .kernel_call import Arguments, Gpu, KernelCall, KernelTarget
from .model_source import ModelSource, NoModel
from .options import Options
from .winners import Winners

Config = Any
_ALL = sys.maxsize
_NOT_SAVED = "saves nothing"
_PLAIN_TUNING = "times every configuration"


@dataclass(frozen=True)
class Advice:
    configs: list[Config]
    """The configurations that may be timed, best first."""
    count: int
    """How many are worth timing. With 1, none is timed."""
    barred: list[Config] = field(default_factory=list)
    """The other configurations. One is launched only if none of `configs` runs."""
    picks: list[Config] = field(default_factory=list)
    """Those that the model can rank, in its order."""


class _Timed(NamedTuple):
    """What a model's training data holds of one problem."""

    kernels: set[str]
    rest_is_slower: bool


class Advisor:
    def __init__(
        self, tuner: Any, source: ModelSource, top: int, name: str | None, triton_version: str
    ) -> None:
        self.source = source
        self.name = name or tuner.base_fn.__name__
        self._is_named = bool(name)
        self._tuner = tuner
        self._top = top
        self._triton_version = triton_version
        self._models: dict[KernelTarget, Selector | None] = {}
        self._warned: set[tuple[str, KernelTarget | None]] = set()

    def describe(self, arguments: Arguments, find_gpu: Callable[[], Gpu]) -> KernelCall | None:
        with self.errors_as_warnings(_PLAIN_TUNING):
            keys = self._tuner.keys
            return KernelCall.of(self.name, find_gpu(), arguments, keys, is_named=self._is_named)
        return None

    def may_bar(self, call: KernelCall | None) -> bool:
        """Returns whether `advise` must be asked before an earlier choice is used again."""
        with self.errors_as_warnings(_PLAIN_TUNING):
            return call is not None and self.source.may_bar(call.target, lambda: self._origin)
        return False

    def advise(self, call: KernelCall | None, configs: Sequence[Config]) -> Advice:
        if call and not self.source.always_times:
            if call.target not in self._models:
                self._models[call.target] = None
                with self.errors_as_warnings(_PLAIN_TUNING, call.target):
                    self._models[call.target] = self._model_for(call)
            if selector := self._models[call.target]:
                with self.errors_as_warnings(_PLAIN_TUNING):
                    return self._advice(selector, call, configs)
        return Advice(list(configs), len(configs))

    def winners(self, call: KernelCall, options: Options) -> Winners | None:
        with self.errors_as_warnings(_NOT_SAVED):
            if journal := self.source.journal:
                release = self._triton_version
                return Winners.of(journal, options, call, self._origin, release, self._tuner)
        return None

    def record(
        self, call: KernelCall | None, timings: Mapping[Config, float], absent: str | None = None
    ) -> None:
        with self.errors_as_warnings(_NOT_SAVED):
            if call and not call.is_empty and (journal := self.source.journal):
                result = TuningResult(
                    time.time(),
                    call.target,
                    self._origin,
                    f"triton {self._triton_version}, {self._origin.code_hash}",
                    call.problem,
                    call.by_position | call.sizes,
                    [(triton_config.parameters_of(vars(c)), float(t)) for c, t in timings.items()],
                    absent,
                )
                self.source.before_writing()
                journal.add_timings(result)

    @cached_property
    def _origin(self) -> KernelOrigin:
        return KernelOrigin.of(self._tuner.fn, self._tuner.keys)

    def _model_for(self, call: KernelCall) -> Selector:
        objections = []
        of_other_releases = []
        is_usual = True
        for model in self.source.choices:
            try:
                for selector in self.source.models(model, call.target, lambda: self._origin):
                    if objection := self._objection(selector, call.target, call.dtypes):
                        objections.append(f"model {selector.key} {objection}")
                    elif self._other_release(selector):
                        of_other_releases.append(selector)
                    else:
                        return selector
            except Exception as error:
                if is_interruption(error):
                    raise
                objections.append(_describe(error))
                is_usual &= isinstance(error, NoModel)
        if of_other_releases:  # it saves no timing, but what it bars stays barred
            selector = of_other_releases[0]
            cause = (
                f"model {selector.key} is outdated: its timings are of Triton"
                f" {self._other_release(selector)}, and this is {self._triton_version}"
            )
            if self.source.expects_model:
                self.warn_once(_PLAIN_TUNING, cause, call.target)
            return selector
        raise (NoModel if is_usual else PipelineError)(
            "; ".join(objections[:3]) or "no model was given"
        )

    def _objection(self, selector: Selector, target: KernelTarget, dtypes: list[str]) -> str | None:
        device = selector.features.device
        dtype = selector.features.key.dtype
        if not self.source.fits(target.gpu, device):
            return f"is for another device, and this is {target.gpu}"
        if dtype and dtypes and dtype not in dtypes:
            return f"is for another dtype than {target.dtype}"
        # Only the decorator's own timings tell which source they are of.
        trained_hash = (
            code_hash_in(newest_revision(selector.file.version.record["toolchains"])) or ""
        )
        if trained_hash.startswith(TRITON_KERNEL) and trained_hash != self._origin.code_hash:
            return "is outdated: it was trained on other source code, or another key"
        return None

    def _other_release(self, selector: Selector) -> str | None:
        """Names the Triton release of a model's newest timings, unless it is the running one."""
        toolchains = reversed(selector.file.version.record["toolchains"])
        trained = next(filter(None, map(triton_release, toolchains)), None)
        running = triton_release(f"triton {self._triton_version}")
        # A person may have written 3.6 for 3.6.0.
        return trained if trained and not f"{running}.".startswith(f"{trained}.") else None

    def _advice(self, selector: Selector, call: KernelCall, configs: Sequence[Config]) -> Advice:
        names = _kernel_names(selector, configs)
        candidates = selector.choose(dict.fromkeys(names))
        if not candidates.names:
            raise PipelineError(f"model {selector.key} can rank none of its configurations")
        fields = _fields(selector, call)
        barred = _barred(selector, fields, candidates)
        allowed = [name for name in dict.fromkeys(names) if name not in barred]
        if not allowed:
            raise PipelineError(f"model {selector.key} bars all of its configurations")
        ranked: list[str] = []
        first: list[str] = []
        count = _ALL
        if fields is not None and not self._other_release(selector):
            picks = selector.rank_fields(fields, candidates, None)
            if ranked := list(picks["kernel"]):
                first, count = self._shortlist(selector, call, fields, picks, allowed)
        places = {name: place for place, name in enumerate(dict.fromkeys([*first, *allowed]))}
        order = sorted(range(len(configs)), key=lambda n: places.get(names[n], len(places)))
        usable = [configs[n] for n in order if names[n] in places]
        by_name = dict(zip(reversed(names), reversed(configs), strict=True))
        return Advice(
            usable,
            min(count, len(usable)),
            [configs[n] for n in order[len(usable) :]],
            [by_name[name] for name in ranked],
        )

    def _shortlist(
        self,
        selector: Selector,
        call: KernelCall,
        fields: Columns,
        picks: Any,
        allowed: list[str],
    ) -> tuple[list[str], int]:
        """Returns the kernel names to try first, and how many of them to time."""
        model = selector.model
        ranked = list(picks["kernel"])
        distance = Distance.OUTSIDE  # an empty batch has no work worth more timings
        if not call.is_empty:
            distance = distance_of(model, fields, picks["predicted_ms"][0])
        family = selector.features.key.family
        count = configs_to_time(selector.file.version.record, family, distance, len(allowed))
        (identity,) = ids_of(fields, selector.features.op)
        timed, was_shortlisted = _timed_on(model, identity)
        unproven = [name for name in _unproven(selector, allowed, ranked) if name not in timed]
        ranked = [name for name in ranked if name not in unproven]
        if not timed.isdisjoint(ranked) and (was_shortlisted or timed.issuperset(ranked[:count])):
            count = 1
        elif count >= max(len(ranked), 2) or (
            self.source.journal and is_sampled(identity, count + len(unproven), len(allowed))
        ):
            count = _ALL
        return unproven + ranked, len(unproven) + max(count, self._top)

    @contextmanager
    def errors_as_warnings(
        self, outcome: str, target: KernelTarget | None = None
    ) -> Iterator[None]:
        """Keeps our errors out of the user's program, and warns once for each outcome."""
        try:
            yield
        except Exception as error:
            if is_interruption(error):
                raise
            if self.source.expects_model or not isinstance(error, NoModel):
                self.warn_once(outcome, _describe(error), target)

    def warn_once(self, outcome: str, cause: str, target: KernelTarget | None = None) -> None:
        if (outcome, target) not in self._warned:
            self._warned.add((outcome, target))
            warn_safely(f"{self.name} {outcome}: {cause}")


def _describe(error: Exception) -> str:
    is_worded = isinstance(error, OSError | NoModel) or type(error).__module__.endswith(".errors")
    return cause_of(error) if is_worded else repr(error)


def _fields(selector: Selector, call: KernelCall) -> Columns | None:
    """Reads the call as the model's problem. None if it is of a kind that the model never saw."""
    # A model of a table or a family may know arguments that are not in the key, or fewer.
    is_autotuned = selector.features.key.family == AUTOTUNE_FAMILY
    question, matches_key = _question(
        selector, call, call.sizes if is_autotuned else call.arguments
    )
    if is_autotuned and not matches_key:
        return None
    try:
        return selector.read_problem(question)
    except PipelineError as error:
        if is_autotuned or isinstance(error, NothingFits):
            return None
        raise


def _barred(selector: Selector, fields: Columns | None, candidates: Candidates) -> set[str]:
    """Names the kernels that no timing can vouch for, since they may run and yet be wrong."""
    if fields is None:  # what made a suspect safe was learned on another computation
        groups = selector.model.suspects.groups(candidates.block.table)
        masks = [mask[candidates.positions] for mask in groups.values()]
    else:
        objections = selector.grid(fields, candidates).objections
        masks = [objections[rule][0] for rule in (WRONG_RESULTS, RULED_OUT) if rule in objections]
    barred = {name for mask in masks for name in candidates.name_column[mask]}
    return barred.union(candidates.passed_over.get(RETIRED, ()))


def _timed_on(model: Model, problem_id: int) -> _Timed:
    timings = model.timings
    (place,) = timings.find(np.array([problem_id]))
    if place < 0:
        return _Timed(set(), False)
    kernels = timings.kernel[timings.starts[place] : timings.starts[place + 1]]
    return _Timed({model.kernels.names[k] for k in kernels}, bool(timings.rest_is_slower[place]))


def _unproven(selector: Selector, allowed: list[str], ranked: list[str]) -> list[str]:
    """Names the kernels that were added lately. The model's figures say nothing of them."""
    model = selector.model
    tries = np.bincount(model.timings.kernel, minlength=len(model.kernels))
    enough = 0
    if selector.features.key.family == AUTOTUNE_FAMILY:
        scored = (selector.file.version.record["figures"] or {}).get("problems", 0)
        enough = min(LEAST_SCORED, scored // 3, len(model.timings.problem_id))
    proven = dict(zip(model.kernels.names, tries >= enough, strict=True))
    return [n for n in allowed if n not in proven or (not proven[n] and n in ranked)]


def _question(
    selector: Selector, call: KernelCall, arguments: Arguments
) -> tuple[dict[str, Any], bool]:
    """Returns the model's fields, and whether the call has them all, and they all of its key."""
    domain = selector.model.domain
    op = selector.features.op
    field_names = domain.names(op)
    problem = call.by_position if any(map(triton_config.is_unnamed_key, field_names)) else call.key
    values: dict[str, Any] = {}
    for offered in (arguments, problem):
        by_lower = {n.lower(): value for n, value in offered.items() if n not in field_names}
        values |= {n: by_lower[n.lower()] for n in field_names if n.lower() in by_lower}
        values |= {n: offered[n] for n in field_names if n in offered}
    values |= dict.fromkeys(triton_config.impossible_fields(values), 1)
    present = {name.lower() for name, v in problem.items() if value_text(v).lower() not in MISSING}
    needed = {name.lower() for name in field_names if name not in (*domain.optional, *op.defaults)}
    matches_key = needed <= set(map(str.lower, values)) and present <= set(
        map(str.lower, field_names)
    )
    return {name: plain_value(value) for name, value in values.items()}, matches_key


def _kernel_names(selector: Selector, configs: Sequence[Config]) -> list[str]:
    """Names each configuration as the model does, which may have learned from a user's table."""
    table = selector.model.kernels
    op_type = selector.features.key.op_type
    settings = [triton_config.parameters_of(vars(config)) for config in configs]
    shared = [name for name in table.columns if any(name in setting for setting in settings)]
    if not any(len(set(table.columns[name])) > 1 for name in shared) and len(table) > 1:
        raise PipelineError(f"model {selector.key} knows none of the parameters that it tunes")
    names = [custom_name(op_type, setting) for setting in settings]
    if not set(names).isdisjoint(table.names):
        return names
    rows = zip(*(table.columns[name] for name in shared), strict=True)
    by_values = {
        tuple(map(value_text, row)): name for row, name in zip(rows, table.names, strict=False)
    }
    values = (tuple(value_text(setting.get(name)) for name in shared) for setting in settings)
    return [by_values.get(row, name) for row, name in zip(values, names, strict=True)]

"""Ranks a kernel's configurations by its model, and records what was timed. Never raises."""

import sys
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
from ..errors import NothingFits, PipelineError, cause_of, warn_caller
from ..model import Model
from ..names.builtin import custom_name
from ..problems import ids_of
from ..rules import RULED_OUT, WRONG_RESULTS
from ..selector import Selector
from ..values import MISSING, Value, plain_value, value_text
from . import triton_config
from .budget import LEAST_SCORED, Distance, configs_to_time, distance_of, is_sampled
from .model_source import Gpu, KernelTarget, ModelSource, TuningResult

Config = Any
Arguments = Mapping[str, Any]
_ALL = sys.maxsize
_PLAIN_TUNING = "is tuned as Triton does"


@dataclass(frozen=True)
class Advice:
    configs: list[Config]
    """The configurations that may be timed, best first."""
    count: int
    """How many are worth timing. With 1, none is timed."""
    barred: list[Config] = field(default_factory=list)
    """The other configurations. One is launched only if none of `configs` runs."""


class KernelCall(NamedTuple):
    target: KernelTarget
    problem: dict[str, Value]
    by_position: dict[str, Value]
    dtypes: list[str]


class _Timed(NamedTuple):
    """What a model's training data holds of one problem."""

    kernels: set[str]
    rest_is_slower: bool


@dataclass
class Advisor:
    kernel: Any
    name: str
    is_named: bool
    """Whether the caller chose the name."""
    key: Sequence[str]
    top: int
    source: ModelSource
    wants_model: bool
    triton_version: str
    find_gpu: Callable[[], Gpu]

    def __post_init__(self) -> None:
        self._models: dict[KernelTarget, Selector | None] = {}
        self._targets: dict[KernelTarget, KernelTarget] = {}
        self._warned: set[tuple[str, KernelTarget | None]] = set()

    def advise(self, arguments: Arguments, configs: Sequence[Config]) -> Advice | None:
        """Returns None where Triton should time them all."""
        with self._errors_as_warnings(_PLAIN_TUNING):
            call = self._call(arguments)
            if self.wants_model and call.target not in self._models:
                self._models[call.target] = None
                with self._errors_as_warnings(_PLAIN_TUNING, call.target):
                    self._models[call.target] = self._model_for(call)
            if selector := self._models.get(call.target):
                return self._advice(selector, call, arguments, configs)
        return None

    def record(
        self, arguments: Arguments, timings: Mapping[Config, float], absent: str | None = None
    ) -> None:
        with self._errors_as_warnings("keeps no timings"):
            target, problem, by_position, _ = self._call(arguments)
            named: dict[str, float] = {}
            for config, ms in timings.items():
                name = custom_name(target.op_type, triton_config.parameters_of(vars(config)))
                named[name] = min(ms, named.get(name, np.inf))
            if np.isfinite(list(named.values())).any() and not triton_config.impossible_fields(
                problem
            ):
                toolchain = f"triton {self.triton_version}, {self._origin.code_hash}"
                self.source.keep(
                    TuningResult(target, toolchain, problem, by_position, named, absent)
                )

    @cached_property
    def _origin(self) -> KernelOrigin:
        return KernelOrigin.of(self.kernel, self.key)

    def _call(self, arguments: Arguments) -> KernelCall:
        tensors = (v for v in arguments.values() if hasattr(v, "dtype") and not np.isscalar(v))
        dtypes = triton_config.dtypes_of(tensor.dtype for tensor in tensors)
        key = {name: arguments[name] for name in self.key if name in arguments}
        by_position = {
            triton_config.unnamed_key(place): value for place, value in enumerate(key.values())
        }
        target = KernelTarget(self.name.lower(), triton_config.main_dtype(dtypes), self.find_gpu())
        if target not in self._targets:
            self._targets[target] = self.source.unique_target(
                target, self._origin, is_named=self.is_named
            )
        target = self._targets[target]
        return KernelCall(
            target,
            triton_config.problem_of(key, dtypes),
            triton_config.problem_of(by_position, dtypes),
            dtypes,
        )

    def _model_for(self, call: KernelCall) -> Selector:
        objections = []
        of_other_releases = []
        for model in self.source.choices:
            try:
                for selector in self.source.models(model, call.target):
                    if objection := self._objection(selector, call.target, call.dtypes):
                        objections.append(f"model {selector.key} {objection}")
                    elif self._other_release(selector):
                        of_other_releases.append(selector)
                    else:
                        return selector
            except Exception as error:
                objections.append(_describe(error))
        if of_other_releases:  # it saves no timing, but what it bars stays barred
            selector = of_other_releases[0]
            cause = (
                f"model {selector.key} is outdated: its timings are of Triton"
                f" {self._other_release(selector)}, and this is {self.triton_version}"
            )
            self.warn_once(_PLAIN_TUNING, cause, call.target)
            return selector
        raise PipelineError("; ".join(objections[:3]) or "no model was given")

    def _objection(self, selector: Selector, target: KernelTarget, dtypes: list[str]) -> str | None:
        device = selector.features.device
        dtype = selector.features.key.dtype
        if device.name not in self.source.device_names(target.gpu) and not target.gpu.may_be(
            device
        ):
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
        running = triton_release(f"triton {self.triton_version}")
        # A person may have written 3.6 for 3.6.0.
        return trained if trained and not f"{running}.".startswith(f"{trained}.") else None

    def _advice(
        self, selector: Selector, call: KernelCall, arguments: Arguments, configs: Sequence[Config]
    ) -> Advice:
        names = _kernel_names(selector, configs)
        candidates = selector.choose(dict.fromkeys(names))
        if not candidates.names:
            raise PipelineError(f"model {selector.key} can rank none of its configurations")
        fields = _fields(selector, call, arguments)
        barred = _barred(selector, fields, candidates)
        allowed = [name for name in dict.fromkeys(names) if name not in barred]
        if not allowed:
            raise PipelineError(f"model {selector.key} bars all of its configurations")
        first: list[str] = []
        count = _ALL
        if fields is not None and not self._other_release(selector):
            first, count = self._shortlist(selector, call, fields, candidates, allowed)
        places = {name: place for place, name in enumerate(dict.fromkeys([*first, *allowed]))}
        order = sorted(range(len(configs)), key=lambda n: places.get(names[n], len(places)))
        usable = [configs[n] for n in order if names[n] in places]
        return Advice(usable, min(count, len(usable)), [configs[n] for n in order[len(usable) :]])

    def _shortlist(
        self,
        selector: Selector,
        call: KernelCall,
        fields: Columns,
        candidates: Candidates,
        allowed: list[str],
    ) -> tuple[list[str], int]:
        """Returns the kernel names to try first, and how many of them to time."""
        model = selector.model
        picks = selector.rank_fields(fields, candidates, None)
        if not (ranked := list(picks["kernel"])):
            return [], _ALL
        distance = Distance.OUTSIDE  # an empty batch has no work worth more timings
        if not triton_config.impossible_fields(call.problem):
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
            self.source.keeps_timings and is_sampled(identity, count + len(unproven), len(allowed))
        ):
            count = _ALL
        return unproven + ranked, len(unproven) + max(count, self.top)

    @contextmanager
    def _errors_as_warnings(
        self, outcome: str, target: KernelTarget | None = None
    ) -> Iterator[None]:
        """Keeps our errors out of the user's program, and warns once for each outcome."""
        try:
            yield
        except Exception as error:
            self.warn_once(outcome, _describe(error), target)

    def warn_once(self, outcome: str, cause: str, target: KernelTarget | None = None) -> None:
        if (outcome, target) not in self._warned:
            self._warned.add((outcome, target))
            text = f"{self.name} {outcome}: {cause}"
            try:
                warn_caller(text)
            except Warning:  # the program turns warnings into errors
                print(f"warning: {text}", file=sys.stderr)


def _describe(error: Exception) -> str:
    is_worded = isinstance(error, OSError) or type(error).__module__.endswith(".errors")
    return cause_of(error) if is_worded else repr(error)


def _fields(selector: Selector, call: KernelCall, arguments: Arguments) -> Columns | None:
    """Reads the call as the model's problem. None if it is of a kind that the model never saw."""
    # A model of a table or a family may know arguments that are not in the key, or fewer.
    is_autotuned = selector.features.key.family == AUTOTUNE_FAMILY
    question, matches_key = _question(selector, call, {} if is_autotuned else arguments)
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
    """Returns the model's fields, and whether they are exactly those of the call's key."""
    domain = selector.model.domain
    op = selector.features.op
    field_names = domain.names(op)
    problem = (
        call.by_position if any(map(triton_config.is_unnamed_key, field_names)) else call.problem
    )
    problem = problem | dict.fromkeys(triton_config.impossible_fields(problem), 1)
    values: dict[str, Any] = {}
    for offered in (arguments, problem):
        by_lower = {name.lower(): value for name, value in offered.items()}
        values |= {
            n: offered.get(n, by_lower[n.lower()]) for n in field_names if n.lower() in by_lower
        }
    present = {name.lower() for name, v in problem.items() if value_text(v).lower() not in MISSING}
    needed = {name.lower() for name in field_names if name not in (*domain.optional, *op.defaults)}
    matches_key = needed <= set(map(str.lower, problem)) and present <= set(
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

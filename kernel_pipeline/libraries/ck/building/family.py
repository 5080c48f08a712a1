"""Runs CK's kernels through CK's own workers, which check and time them."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.libraries.ck.building.checkout import BUDGET_VARIABLE, WORKERS, Checkout
from kernel_pipeline.measure.builds import BUILDING
from kernel_pipeline.measure.families.base import Capabilities, MeasurableFamily
from kernel_pipeline.measure.local_devices import LocalDevice, exclusive, only_this_card
from kernel_pipeline.measure.messages import DeviceInfo, Failure, ProblemSpec
from kernel_pipeline.measure.process import ChildProcess, last_words, run_script
from kernel_pipeline.measure.runner import (
    Kernel,
    Measurement,
    NotPrepared,
    Runner,
    Task,
    shuffled_turns,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.ck.tile import split_budget
from kernel_pipeline.runtime.ops import CONV, DIRECTIONS, GEMM, LAYOUTS

_DTYPES = ("fp16", "bf16", "fp32", "fp8", "bf8", "int8")
# CK's defaults, set here so that the caller's environment cannot change what a timing means.
# The launch code that CK generates reads neither of the last two, so caches stay warm.
_TIMING = {
    "CK_TILE_BENCH_WARMUP": "50",
    "CK_TILE_BENCH_REPEAT": "100",
    "CK_TILE_BENCH_FLUSH": "1",
    "CK_TILE_BENCH_ROTATING": "1000",
}
# What a worker may spend on the host: twice CK's own figure for encoding an fp8 input, and a
# reference by a numpy with no fast BLAS.
_SECONDS_PER_ELEMENT = 400e-9
_SECONDS_PER_FLOP = 0.5e-9
_NO_INT8 = {"int8": "CK's worker rounds its random inputs to zero, so every kernel seems wrong"}
_NO_FP32 = {"fp32": "CK's worker allocates fp16 buffers, which the kernel would overrun"}
_NO_GROUPS = (
    "CK overruns its GPU buffers when G > 1 (for a checkout that is mended, set `allow_groups` in"
    " ck.yaml)"
)
_CAPABILITIES = {
    "gemm_universal": Capabilities((), _DTYPES, LAYOUTS, GEMM.required, _NO_INT8),
    "batched_gemm": Capabilities((), _DTYPES, LAYOUTS, (*GEMM.required, "batch_count"), _NO_INT8),
    "grouped_conv": Capabilities(DIRECTIONS, _DTYPES, ("nhwgc",), CONV.fields, _NO_FP32),
}
_CHECKED = "outputs checked against numpy by CK's worker; means of 100 launches"
_UNCHECKED = (
    "outputs NOT checked, except that they are not all zero; means of 10 launches by CK's worker"
)


class CkFamily(MeasurableFamily):
    """Lists no kernels: there are millions, so a kernel set must say which."""

    name = "ck"
    capabilities = _CAPABILITIES
    builds_in_batches = True

    @cached_property
    def _libraries(self) -> dict[str, Path | Failure]:
        """What has been built so far, by kernel name. Open runners read it as it grows."""
        return {}

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(self.settings.ck)

    def missing(self, op_type: str | None = None) -> list[str]:
        return self.checkout.missing(op_type)

    def refusal(self, fields: Mapping[str, Any]) -> str | None:
        if fields.get("G", 1) > 1 and not self.settings.ck.allow_groups:
            return _NO_GROUPS
        return None

    def toolchain(self, device: Device | None = None) -> str:
        match = re.search(r"[0-9]+\.[0-9]+[0-9.]*", self.checkout.compiler)
        version = match[0] if match else "of no known version"
        return f"CK {self.checkout.revision} with HIP {version}"

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        from kernel_pipeline.libraries.ck.building.builder import build_kernels

        if not is_amd(device.arch):
            raise PipelineError(f"CK builds for AMD GPUs, and {device.name} is none")
        # The budgets of one Stream-K kernel share its library.
        built_as = {k.name: split_budget(k.name)[0] for _, listed in tasks for k in listed}
        if (
            any(name != base_name for name, base_name in built_as.items())
            and not self.checkout.takes_budget
        ):
            raise PipelineError(f"the CK checkout ignores {BUDGET_VARIABLE}: update it")
        kernels = [Kernel.named(name) for name in dict.fromkeys(built_as.values())]
        op_type = tasks[0][0].op_type
        observer.progress(BUILDING, 0, len(kernels))
        built = build_kernels(self.checkout, self.build_folder, op_type, device.arch, kernels)
        observer.progress(BUILDING, len(kernels), len(kernels))
        return {name: built[base_name] for name, base_name in built_as.items()}

    def prepare(self, device: Device, tasks: Sequence[Task], observer: Observer) -> None:
        built = self._libraries
        new = [(problem, [k for k in listed if k.name not in built]) for problem, listed in tasks]
        if any(kernels for _, kernels in new):
            built |= self.build(device, new, observer)

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        self.prepare(cards[0].device, tasks, observer)
        op_type = tasks[0][0].op_type
        with exclusive(cards, observer.warn) as held:
            yield [CkRunner(self, local.card, self._libraries, op_type) for local in held]


class CkRunner(Runner):
    def __init__(
        self, family: CkFamily, card: DeviceInfo, libraries: dict[str, Path | Failure], op_type: str
    ) -> None:
        self._family = family
        self._libraries = libraries
        self.checks_outputs = op_type != "grouped_conv"
        self.card = card
        how = _CHECKED if self.checks_outputs else _UNCHECKED
        self.method = f"{how}, caches warm, taken in shuffled turns; medians"

    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        if reason := self._family.refusal(problem.fields):
            raise NotPrepared(reason)
        names = [kernel.name for kernel in kernels]
        failures = {n: built for n in names if isinstance(built := self._libraries[n], Failure)}
        self._run(problem, list(dict.fromkeys(names)), failures, verify=True)  # and the warm-up
        turns = shuffled_turns(len(names), timing)
        times = self._run(problem, [names[position] for position in turns], failures, verify=False)
        samples: list[list[float]] = [[] for _ in names]
        for turn, ms in sorted(times.items()):
            samples[turns[turn]].append(ms)
        return [
            Measurement(failure=failures[name])
            if name in failures
            else Measurement(samples_ms, is_checked=self.checks_outputs)
            for name, samples_ms in zip(names, samples, strict=True)
        ]

    def _run(
        self, problem: ProblemSpec, names: list[str], failures: dict[str, Failure], *, verify: bool
    ) -> dict[int, float]:
        """Returns the time of each turn. After a crash or a hang, a new worker takes the rest."""
        times: dict[int, float] = {}
        checks = verify and self.checks_outputs
        stalled = ""
        while turns := [t for t, n in enumerate(names) if t not in times and n not in failures]:
            turns.sort(key=lambda turn: names[turn] == stalled)
            # The budget is in the environment, so a worker has only one.
            budget = split_budget(names[turns[0]])[1]
            turns = [turn for turn in turns if split_budget(names[turn])[1] == budget]
            to_prepare = _preparation_seconds(problem, with_reference=checks)
            with self._start(problem, [names[turn] for turn in turns], verify) as worker:
                for index, turn in enumerate(turns):
                    try:
                        result = self._result(worker, index, to_prepare)
                    except Failure as failure:
                        # Until one kernel has a time, the host may be what is slow or out of
                        # memory. A worker that starts with another kernel shows which.
                        if times or not (failure.kind == "timeout" or failure.was_killed):
                            failures.setdefault(names[turn], failure)
                        elif stalled:
                            cause = f"CK's worker could not set it up ({failure})"
                            raise NotPrepared(cause) from None
                        else:
                            stalled = names[turn]
                        break
                    if result.get("ok"):
                        to_prepare = 0
                    if fault := _fault(result, checks):
                        failures.setdefault(names[turn], fault)
                    else:
                        times[turn] = result["ms"]
        return times

    def _result(self, worker: ChildProcess, index: int, to_prepare: float) -> dict[str, Any]:
        seconds = self._family.settings.validation.run_seconds + to_prepare
        last = ""
        try:
            for line in worker.lines(seconds):
                # CK's own logging shares the stream, and need not end its lines.
                with suppress(ValueError):
                    result = json.JSONDecoder().raw_decode(line, line.index('{"idx"'))[0]
                    if result["idx"] == index:
                        return result
                last = last_words([last, line])
        except Failure as failure:
            if failure.kind == "timeout":
                raise Failure("timeout", f"no result in {seconds:.4g} s") from None
            detail = f"{failure.detail}; {last}".removesuffix("; ")
            raise Failure(failure.kind, detail, was_killed=failure.was_killed) from None
        raise Failure("crash", "the worker ended with no result")

    def _start(
        self, problem: ProblemSpec, names: list[str], verify: bool
    ) -> AbstractContextManager[ChildProcess]:
        checkout = self._family.checkout
        fields: dict[str, Any] = {
            name.upper() if name in GEMM.required else name: v for name, v in problem.fields.items()
        }
        if problem.variant:
            fields["direction"] = problem.variant
        shared = {"problem": fields, "arch": self.card.arch}
        items = [
            {"so_path": str(self._libraries[n]), "kernel_name": split_budget(n)[0], **shared}
            for n in names
        ]
        tolerance = checkout.settings.tolerance.get(problem.dtype, 0.02)
        request = {"items": items, "verify": verify, "verify_tol": tolerance}
        path = os.pathsep.join(checkout.import_path)
        variables = {"GEMM_PYPATH": path, "GCONV_PYPATH": path} | only_this_card(self.card)
        variables[BUDGET_VARIABLE] = str(split_budget(names[0])[1])
        command = [checkout.python, str(checkout.root / WORKERS[problem.op_type])]
        return run_script(command, checkout.environment | _TIMING | variables, request)


def _preparation_seconds(problem: ProblemSpec, *, with_reference: bool) -> float:
    """Returns the time that a worker may need on the host before its first timing."""
    op = problem.op
    fields = op.filled(problem.fields)
    elements = sum(op.elements(fields, problem.variant) or ())
    flops = op.flops(fields) if with_reference else 0
    return float(elements * _SECONDS_PER_ELEMENT + flops * _SECONDS_PER_FLOP)


def _fault(result: dict[str, Any], must_be_verified: bool) -> Failure | None:
    """Returns the failure that a result of CK's worker reports, if any."""
    if not result.get("ok"):
        error = str(result.get("error"))[:300]
        if result.get("skipped") or re.search(r"unsupported|status -[23]\b|no kernel", error):
            return Failure("unsupported", error)
        if re.search(r"(status|code) -1\b", error):
            return Failure("launch", f"a HIP call or the launch failed: {error}")
        return Failure("launch", error)
    if result.get("non_zero") == 0:
        return Failure("wrong result", "the output is all zeros")
    if must_be_verified and result.get("verified") is not True:
        largest = result.get("max_rel")
        return Failure("wrong result", f"the largest error is {largest} of the largest value")
    ms = result.get("ms")
    if not (isinstance(ms, int | float) and math.isfinite(ms) and ms > 0):
        return Failure("launch", f"the time is {ms}")
    return None

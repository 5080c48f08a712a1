"""Runs CK's kernels through CK's own workers, which check and time them."""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.families.base import Capabilities, Family
from kernel_pipeline.measure.families.ck import relay
from kernel_pipeline.measure.families.ck.building import build_kernels
from kernel_pipeline.measure.families.ck.checkout import WORKERS, Checkout
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import exclusive
from kernel_pipeline.measure.messages import DeviceInfo, Failure, ProblemSpec
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner, Task
from kernel_pipeline.measure.worker.process import WorkerProcess, last_words
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV, GEMM
from kernel_pipeline.runtime.ops.gemm import LAYOUTS

_DTYPES = ("fp16", "bf16", "fp32", "fp8", "bf8", "int8")
# CK's defaults, set here so that the caller's environment cannot change what a timing means.
# The launch code that CK generates reads neither of the last two, so caches stay warm.
_TIMING = {
    "CK_TILE_BENCH_WARMUP": "50",
    "CK_TILE_BENCH_REPEAT": "100",
    "CK_TILE_BENCH_FLUSH": "1",
    "CK_TILE_BENCH_ROTATING": "1000",
}
_LAUNCHES_WORTH_A_ROUND = 3
_NO_INT8 = {"int8": "CK's worker rounds its random inputs to zero, so every kernel seems wrong"}
_NO_FP32 = {"fp32": "CK's worker allocates fp16 buffers, which the kernel would overrun"}
_NO_GROUPS = (
    "CK overruns its GPU buffers when G > 1 (for a checkout that is mended, set `allow_groups` in"
    " ck.yaml)"
)


class CkFamily(Family):
    name = "ck"
    on_host = False
    offers: ClassVar = {
        "gemm_universal": Capabilities((), _DTYPES, LAYOUTS, GEMM.required, _NO_INT8),
        "batched_gemm": Capabilities(
            (), _DTYPES, LAYOUTS, (*GEMM.required, "batch_count"), _NO_INT8
        ),
        "grouped_conv": Capabilities(
            ("forward", "bwd_data", "bwd_weight"), _DTYPES, ("nhwgc",), CONV.fields, _NO_FP32
        ),
    }

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(self.workspace.settings.ck)

    def missing(self, op_type: str | None = None) -> list[str]:
        return self.checkout.missing(op_type)

    def refusal(self, problem: Mapping[str, Any]) -> str | None:
        if problem.get("G", 1) > 1 and not self.checkout.settings.allow_groups:
            return _NO_GROUPS
        return None

    def toolchain(self) -> str:
        version = re.search(r"[0-9]+\.[0-9]+[0-9.]*", self.checkout.compiler)
        return (
            f"CK {self.checkout.revision} with HIP"
            f" {version[0] if version else 'of no known version'}"
        )

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[str]:
        return []  # there are millions, so a kernel set must say which

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        if not is_amd(device.arch):
            raise PipelineError(f"CK builds for AMD GPUs, and {device.name} is none")
        names = list(dict.fromkeys(name for _, kernels in tasks for name in kernels))
        observer.progress("building", 0, len(names))
        built = build_kernels(
            self.checkout,
            self.workspace.build_cache / self.name,
            tasks[0][0].op_type,
            device.arch,
            names,
        )
        observer.progress("building", len(names), len(names))
        return built

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        libraries = self.build(cards[0].device, tasks, observer)
        if tasks[0][0].op_type != "grouped_conv":
            method = (
                "outputs checked against numpy by CK's worker; means of 100 launches, caches warm"
            )
        else:
            method = (
                "outputs NOT checked, except that they are not all zero; means of 10 launches by"
                " CK's worker, caches warm"
            )
        method += ", taken in shuffled turns; medians"
        with exclusive(cards, observer.warn) as held:
            yield [_Session(self, each.card, libraries, method) for each in held]


class _Session(Runner):
    def __init__(
        self, family: CkFamily, card: DeviceInfo, libraries: dict[str, Path | Failure], method: str
    ) -> None:
        self._checkout, self._libraries = family.checkout, libraries
        self._seconds = family.workspace.settings.validation.run_seconds
        self._refusal = family.refusal
        self.card, self.method = card, method

    def measure(
        self, work: ProblemSpec, kernels: Sequence[str], timing: TimingSettings
    ) -> list[Measurement]:
        if reason := self._refusal(work.fields):
            raise NotPrepared(reason)
        failures = {
            name: built for name in kernels if isinstance(built := self._libraries[name], Failure)
        }
        self._run(work, list(dict.fromkeys(kernels)), failures, verify=True)  # and the warm-up
        shuffle, rounds = (
            np.random.default_rng(0).permutation,
            max(1, timing.min_repeats // _LAUNCHES_WORTH_A_ROUND),
        )
        turns = [place for _ in range(rounds) for place in shuffle(len(kernels))]
        times = self._run(work, [kernels[place] for place in turns], failures, verify=False)
        samples: list[list[float]] = [[] for _ in kernels]
        for turn, ms in sorted(times.items()):
            samples[turns[turn]].append(ms)
        return [
            Measurement(failure=failures[name]) if name in failures else Measurement(each)
            for name, each in zip(kernels, samples, strict=True)
        ]

    def _run(
        self, work: ProblemSpec, names: list[str], failures: dict[str, Failure], *, verify: bool
    ) -> dict[int, float]:
        """The time of each turn. After a crash or a hang, a new worker takes the turns that are
        left.
        """
        times: dict[int, float] = {}
        while turns := [
            t for t, name in enumerate(names) if t not in times and name not in failures
        ]:
            with WorkerProcess(relay.__name__) as child:
                child.ask(self._start(work, [names[turn] for turn in turns], verify), 60)
                for index, turn in enumerate(turns):
                    try:
                        result = self._result(child, index)
                    except Failure as failure:
                        failures.setdefault(names[turn], failure)
                        break
                    if fault := _fault(result, verify and work.op_type != "grouped_conv"):
                        failures.setdefault(names[turn], fault)
                    else:
                        times[turn] = result["ms"]
        return times

    def _result(self, child: WorkerProcess, index: int) -> dict[str, Any]:
        deadline, last = time.monotonic() + self._seconds, ""
        try:
            while line := child.ask(relay.Next(), deadline - time.monotonic()):
                # CK's own logging shares the stream, and need not end its lines.
                with suppress(ValueError):
                    result = json.JSONDecoder().raw_decode(line, line.index('{"idx"'))[0]
                    if result["idx"] == index:
                        return result
                last = last_words([last, line])
                if time.monotonic() > deadline:
                    raise Failure("timeout", "")
        except Failure as failure:
            cause = (
                f"no result in {self._seconds:g} s"
                if failure.kind == "timeout"
                else f"{failure.detail}; {last}"
            )
            raise Failure(failure.kind, cause.removesuffix("; ")) from None
        raise Failure("crash", "the worker ended with no result")

    def _start(self, work: ProblemSpec, names: list[str], verify: bool) -> relay.Start:
        problem: dict[str, Any] = {
            name.upper() if name in GEMM.required else name: v for name, v in work.fields.items()
        }
        problem |= {"direction": work.variant} if work.variant else {}
        items = [
            {
                "so_path": str(self._libraries[n]),
                "problem": problem,
                "kernel_name": n,
                "arch": self.card.arch,
            }
            for n in names
        ]
        given = {
            "items": items,
            "verify": verify,
            "verify_tol": self._checkout.settings.tolerance.get(work.dtype, 0.02),
        }
        # A card's index counts only those that the caller left visible.
        visible = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
        card = visible.split(",")[self.card.index].strip() if visible else str(self.card.index)
        paths = dict.fromkeys(
            ("GEMM_PYPATH", "GCONV_PYPATH"), os.pathsep.join(self._checkout.import_path)
        )
        command = [self._checkout.python, str(self._checkout.root / WORKERS[work.op_type])]
        environment = self._checkout.environment | _TIMING | paths | {"HIP_VISIBLE_DEVICES": card}
        return relay.Start(command, environment, json.dumps(given))


def _fault(result: dict[str, Any], must_be_verified: bool) -> Failure | None:
    if not result.get("ok"):
        error = str(result.get("error"))[:300]
        rejected = result.get("skipped") or re.search(
            r"unsupported|status -[23]\b|no kernel", error
        )
        if rejected:
            return Failure("unsupported", error)
        if re.search(r"(status|code) -1\b", error):
            return Failure("launch", f"a HIP call or the launch failed: {error}")
        return Failure("launch", error)
    if result.get("non_zero") == 0:
        return Failure("wrong result", "the output is all zeros")
    if must_be_verified and result.get("verified") is not True:
        return Failure(
            "wrong result", f"the largest error is {result.get('max_rel')} of the largest value"
        )
    ms = result.get("ms")
    return (
        None
        if isinstance(ms, int | float) and math.isfinite(ms) and ms > 0
        else Failure("launch", f"the time is {ms}")
    )

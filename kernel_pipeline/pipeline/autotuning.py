"""Connects `autotune` to a workspace: loads its models, and writes timings to its inbox.

This runs inside a user's program, so it imports no pandas and never waits for the pipeline.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.measure.local_devices import identify
from kernel_pipeline.measure.messages import DeviceInfo
from kernel_pipeline.runtime.autotune.model_source import (
    Gpu,
    KernelTarget,
    ModelSource,
    TuningResult,
)
from kernel_pipeline.runtime.autotune.triton_config import NOT_LAUNCHED, is_unnamed_key
from kernel_pipeline.runtime.cache import cached_property
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY, KernelOrigin
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey, safe_name
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.drop_writer import write_drop
from kernel_pipeline.workspace.kernel_names import claim_op_type, drop_folder
from kernel_pipeline.workspace.keys import matching_keys
from kernel_pipeline.workspace.workspace import Workspace

_FAILURE = f"failed: {NOT_LAUNCHED}"


class WorkspaceModelSource(ModelSource):
    def __init__(self, model: Any, workspace: str | os.PathLike[str] | None) -> None:
        super().__init__(model)
        self._root = workspace
        self._names: dict[Gpu, list[str]] = {}
        self._unnamed_keys: dict[KernelTarget, bool] = {}

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.at(self._root)

    def stored(self, words: str | None, target: KernelTarget) -> Iterator[Selector]:
        devices = self.device_names(target.gpu)
        if words is None:
            keys = [self._served_key(target, devices)]
        else:
            keys = matching_keys(self.workspace, words)
            keys.sort(key=lambda key: self._device_of(key) not in devices)
        for key in keys:
            yield self.workspace.model(key).load()

    def _device_of(self, key: str) -> str | None:
        model_key = self.workspace.model(key).model_key()
        return model_key.device if model_key else None

    def device_names(self, gpu: Gpu) -> list[str]:
        if gpu not in self._names:
            self._names[gpu] = _parts(gpu, Catalog.load(self.workspace.settings))
        return self._names[gpu]

    def unique_target(
        self, target: KernelTarget, origin: KernelOrigin, *, is_named: bool
    ) -> KernelTarget:
        if not self.keeps_timings:
            return target
        keys = [_key(target, device) for device in self.device_names(target.gpu)]
        return replace(
            target, op_type=claim_op_type(self.workspace, keys, origin, is_named=is_named)
        )

    @property
    def keeps_timings(self) -> bool:
        # A program that brings its own model has not asked for a workspace.
        is_self_contained = not any(model is None or model is False for model in self.choices)
        return not is_self_contained or bool(self._root) or self.workspace.inbox.exists()

    def keep(self, tuned: TuningResult) -> None:
        """Writes one drop."""
        if not self.keeps_timings:
            return
        key = _key(tuned.target, self.device_names(tuned.target.gpu)[0])
        if not self.workspace.overlay:  # else it exists, and opening it would migrate it again
            Workspace.open(self.workspace.location)
        folder = drop_folder(self.workspace, key)
        problem = tuned.by_position if self._has_unnamed_keys(tuned.target) else tuned.problem
        settings = {
            "toolchain": tuned.toolchain,
            "problem_columns": list(problem),
            "absent": tuned.absent,
            "written_by": "autotune",
        }
        fields = [value_text(value) for value in problem.values()]
        rows = (
            [name, *fields, *((f"{ms:.6g}", "") if math.isfinite(ms) else (0, _FAILURE))]
            for name, ms in tuned.latency_ms.items()
        )
        table = csv_text(["kernel", *problem, "latency_ms", "error"], rows)
        write_drop(folder, "", table, Sidecar.model_validate(key.parts() | settings))

    def _has_unnamed_keys(self, target: KernelTarget) -> bool:
        """Returns whether the model began with a cache that has no names. New drops must match."""
        if target not in self._unnamed_keys:
            self._unnamed_keys[target] = False
            with suppress(PipelineError):
                fields = next(self.stored(None, target)).features.problem_columns
                self._unnamed_keys[target] = any(map(is_unnamed_key, fields))
        return self._unnamed_keys[target]

    def _served_key(self, target: KernelTarget, devices: list[str]) -> str:
        """Finds the model that this kernel's drops train. Raises if it has no served version."""
        for key in (str(_key(target, device)) for device in devices):
            store = self.workspace.model(key)
            state = store.state()
            store.require_state(state)
            if state.served_version:
                return key
        start = f"{safe_name(target.op_type)}."
        others = [key for key in self.workspace.model_states() if key.startswith(start)]
        beside = f", only {some_of(others)}" if others else ""
        raise PipelineError(
            f"{self.workspace.location} has no model {_key(target, devices[0])} in service"
            f" yet{beside}. The timings go there, and `kernel-pipeline run` or the sensor"
            " trains one"
        )


def _key(target: KernelTarget, device: str) -> ModelKey:
    return ModelKey(
        op_type=target.op_type, dtype=target.dtype, device=device, family=AUTOTUNE_FAMILY
    )


def _parts(gpu: Gpu, catalog: Catalog) -> list[str]:
    """Names the parts that a GPU may be, the likeliest first."""
    if gpu.is_host:
        return [catalog.named("cpu").name]
    if not gpu.cus:
        named = [part for part in catalog.in_product(gpu.product) if part.fits(gpu.arch)]
        return [(named[0] if named else catalog.assume(gpu.arch, None, lambda _: None)).name]
    return identify(DeviceInfo("", 0, gpu.product, gpu.arch, gpu.cus, 0, 0, "", ""), catalog).names

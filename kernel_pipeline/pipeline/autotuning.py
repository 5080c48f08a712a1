"""Connects autotuned programs to a workspace: lists its models, and makes drops of their timings.

This also runs inside a user's program, so it imports no pandas.
"""

import atexit
import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kernel_pipeline.common.cores import core_count
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.measure.local_devices import identify
from kernel_pipeline.measure.messages import DeviceInfo
from kernel_pipeline.runtime.autotune.journal import Journal, TuningResult
from kernel_pipeline.runtime.autotune.kernel_call import Gpu, KernelTarget
from kernel_pipeline.runtime.autotune.model_source import (
    ModelSource,
    ServedModel,
    ServedModels,
    model_key,
)
from kernel_pipeline.runtime.autotune.options import Options
from kernel_pipeline.runtime.autotune.triton_config import NOT_LAUNCHED, is_unnamed_key
from kernel_pipeline.runtime.cache import cached_property
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.runtime.model_key import DeviceProperties, ModelKey, safe_name
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.drop_writer import write_drop
from kernel_pipeline.workspace.kernel_names import (
    claim_op_type,
    claimed_keys,
    drop_folder,
    read_claims,
)
from kernel_pipeline.workspace.keys import matching_keys
from kernel_pipeline.workspace.models import MODEL_FILE
from kernel_pipeline.workspace.workspace import Workspace

_FAILURE = f"failed: {NOT_LAUNCHED}"
_KEPT_OF_A_NAME = 32  # a model key may cut a longer name short
_TEMPORARY = "kernel-pipeline-served-"
_WAIT_AT_EXIT = 5


def switch_options(
    location: str | os.PathLike[str] | None, warn: Warn, *, frozen: bool, by_size: bool
) -> Options:
    """Prepares a workspace for `exec` or `patch_triton`. No fault of it stops the program."""
    cores = core_count()
    try:
        workspace = Workspace.open(location)
        served = _stored(workspace, served_models(workspace))
    except (PipelineError, OSError) as error:
        if frozen:  # it promises what only a workspace can keep
            raise
        warn(f"no model is used, and nothing is saved: {cause_of(error)}")
        return Options(by_size=by_size, cores=cores)
    return Options(str(workspace.location), served, frozen, by_size, cores)


def _stored(workspace: Workspace, served: ServedModels) -> str | None:
    """Writes the list where the program's processes can read it, and returns its path."""
    if not served.models:
        return None
    text = json.dumps(asdict(served))
    path = workspace.location / "autotune" / "served.json"
    try:
        if not path.is_file() or path.read_bytes() != text.encode():
            write_text(path, text)
    except OSError:  # a workspace that is read-only serves all the same
        path = _temporary_copy(path.name, text)
    return str(path)


def _temporary_copy(name: str, text: str) -> Path:
    """`exec` cannot delete a copy when its program ends, so it reuses this user's earlier one."""
    for path in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY}*/{name}"):
        with suppress(OSError):
            if path.parent.lstat().st_uid == os.getuid() and path.read_bytes() == text.encode():
                return path
    path = Path(tempfile.mkdtemp(prefix=_TEMPORARY), name)
    write_text(path, text)
    return path


def served_models(workspace: Workspace, name: str = "") -> ServedModels:
    """Lists the models of autotuned kernels, or of those whose name begins so. It loads none."""
    start = safe_name(name)[:_KEPT_OF_A_NAME]
    catalog = Catalog.load(workspace.settings)
    models = {}
    devices = {}
    for folder in sorted(workspace.root.glob(f"models/{start}*.{AUTOTUNE_FAMILY}")):
        store = workspace.model(folder.name)
        state, key = store.state(), store.model_key()
        if not (key and (state.served_version or state.is_lost)):
            continue
        try:
            devices[key.device] = catalog.named(key.device).properties(None)
            version = store.choose_version()
            path = (store.version_folder(version.number) / MODEL_FILE).resolve()
            models[store.key] = ServedModel(str(path), store.bars(version, key))
        except PipelineError as error:
            models[store.key] = ServedModel(fault=str(error))
    keys = [key for key in claimed_keys(workspace) if key.startswith(start)] if models else []
    claims = {key: read_claims(workspace, key) for key in sorted(keys)}
    return ServedModels(models, claims, list(devices.values()))


class WorkspaceModelSource(ModelSource):
    """The decorator's workspace, which it reads at a kernel's first call."""

    def __init__(self, model: Any, workspace: str | os.PathLike[str] | None) -> None:
        super().__init__(model)
        self._root = workspace
        self._served: dict[str, ServedModels] = {}
        self._names: dict[Gpu, list[str]] = {}

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.at(self._root or Options.of_process().workspace)

    @cached_property
    def cores(self) -> int:
        return core_count()

    @property
    def journal(self) -> Journal | None:
        # A program that brings its own model has not asked for a workspace.
        is_self_contained = not any(model is None or model is False for model in self.choices)
        is_wanted = not is_self_contained or self._root or self.workspace.inbox.exists()
        return Journal(self.workspace.location) if is_wanted else None

    def before_writing(self) -> None:
        if not self.workspace.overlay:  # else it exists, and opening it would migrate it again
            Workspace.open(self.workspace.location)
            _collect_at_exit(self.workspace.location)

    def served(self, name: str) -> ServedModels:
        if name not in self._served:
            self._served[name] = served_models(self.workspace, name)
        return self._served[name]

    def named(self, words: str, target: KernelTarget) -> Iterator[Selector]:
        stores = map(self.workspace.model, matching_keys(self.workspace, words))
        devices = self._device_names(target.gpu)

        def is_elsewhere(store: Any) -> bool:
            return getattr(store.model_key(), "device", None) not in devices

        return (store.load() for store in sorted(stores, key=is_elsewhere))

    def fits(self, gpu: Gpu, device: DeviceProperties) -> bool:
        return gpu.may_be(device) or device.name in self._device_names(gpu)

    def _device_names(self, gpu: Gpu) -> list[str]:
        if gpu not in self._names:
            self._names[gpu] = _parts(gpu, Catalog.load(self.workspace.settings))
        return self._names[gpu]


@cache
def _collect_at_exit(location: Path) -> None:
    def collect() -> None:
        with suppress(Exception):  # the next `run` does it, and reports the cause
            collect_timings(Workspace.at(location), _WAIT_AT_EXIT)

    atexit.register(collect)


def collect_timings(workspace: Workspace, patience: float = -1) -> None:
    """Moves the journal's timings to the inbox, as a few drops for each kernel."""
    journal = Journal(workspace.location)
    if not (journal.has_timings and workspace.is_writable):
        return
    with workspace.lock("autotune").acquire(patience):
        for path in journal.take_timings():
            _write_drops(workspace, list(_results_in(path)))
            path.unlink()


def _results_in(path: Path) -> Iterator[TuningResult]:
    adapter = TypeAdapter(TuningResult)
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # its writer was killed, or the disk was full
            yield adapter.validate_python(json.loads(line))


def _write_drops(workspace: Workspace, results: list[TuningResult]) -> None:
    catalog = Catalog.load(workspace.settings)

    @cache
    def key_of(target: KernelTarget, origin: Any) -> ModelKey:
        keys = [model_key(target, device) for device in _parts(target.gpu, catalog)]
        op_type = claim_op_type(workspace, keys, origin, is_named=target.is_named)
        return model_key(target, keys[0].device, op_type)

    @cache
    def has_unnamed_keys(key: ModelKey) -> bool:
        """Whether the model began with a cache that has no names. New drops must match."""
        with suppress(PipelineError):
            fields = workspace.model(str(key)).load().features.problem_columns
            return any(map(is_unnamed_key, fields))
        return False

    rows: dict[tuple[Any, ...], list[list[object]]] = {}
    times = {}
    for result in results:
        key = key_of(result.target, result.origin)
        problem = result.by_position if has_unnamed_keys(key) else result.problem
        group = (key, result.toolchain, result.absent, tuple(problem))
        times[group] = datetime.fromtimestamp(result.time, UTC)
        # Of two configurations with one name, which differ in a hook alone, the faster counts.
        slowest_first = sorted(result.timings, key=lambda timing: -timing[1])
        timings = {custom_name(key.op_type, parameters): ms for parameters, ms in slowest_first}
        fields = [value_text(value) for value in problem.values()]
        rows.setdefault(group, []).extend(
            [name, *fields, *((f"{ms:.6g}", "") if math.isfinite(ms) else (0, _FAILURE))]
            for name, ms in sorted(timings.items())
        )
    for group, measured_at in times.items():
        key, toolchain, absent, columns = group
        settings = {
            "toolchain": toolchain,
            "problem_columns": columns,
            "absent": absent,
            "written_by": "autotune",
            "measured_at": measured_at,
        }
        table = csv_text(["kernel", *columns, "latency_ms", "error"], rows[group])
        sidecar = Sidecar.model_validate(key.parts() | settings)
        write_drop(drop_folder(workspace, key), "", table, sidecar)


def _parts(gpu: Gpu, catalog: Catalog) -> list[str]:
    """Names the parts that a GPU may be, the likeliest first."""
    if gpu.is_host:
        return [catalog.named("cpu").name]
    if gpu.cus:
        card = DeviceInfo("", 0, gpu.product, gpu.arch, gpu.cus, 0, 0, "", "")
        return identify(card, catalog).names
    named = [part for part in catalog.in_product(gpu.product) if part.fits(gpu.arch)]
    try:
        return [(named[0] if named else catalog.assume(gpu.arch, None, lambda _: None)).name]
    except PipelineError:  # the inbox refuses such a drop, and says how to describe the device
        return [safe_name(gpu.arch)]

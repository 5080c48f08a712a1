"""A first try of the product: the demo's timings, and the files that the how-tos start from."""

import filecmp
import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.config import shipped
from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import measure_plan
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.problems.synthetic import synthetic_problems
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import Workspace

EXAMPLES = Path(__file__).parents[1] / "examples"
_PROBLEMS = 160


def add_examples(workspace: Workspace) -> list[Path]:
    return [inbox.add(workspace, path, Sidecar()) for path in sorted(EXAMPLES.glob("*.csv.gz"))]


def keys_fed_by(workspace: Workspace, files: Collection[str]) -> set[str]:
    """Returns the keys of the models that these files of the inbox feed."""
    ledger = workspace.drops.ledger()
    drops = (ledger.drops[ledger.files[name].drop] for name in files if name in ledger.files)
    return {key for drop in drops for key in drop.valid_rows}


def sweep_this_machine(workspace: Workspace, observer: Observer) -> Path:
    """Sweeps the GPU if there is one that works, and else the processor."""
    catalog = Catalog.load(workspace.settings)
    gpus = find_gpus(catalog)
    for fault in gpus.faults():
        observer.warn(f"a GPU is not used: {fault}")
    if gpus.usable:
        try:
            return _sweep_gemm(workspace, "triton", gpus.usable[0].device, observer)
        except PipelineError as error:
            observer.warn(f"the GPU is not used: {error}")
    return _sweep_gemm(workspace, "cpu", find_host(catalog).device, observer)


def _sweep_gemm(workspace: Workspace, family: str, device: Device, observer: Observer) -> Path:
    target = choose_target(workspace, family, "gemm")
    sizes = synthetic_problems(target.op_type, on_host=device.is_host, count=_PROBLEMS)
    problems = [target.problem(fields) for fields in sizes]
    request = SweepRequest(family=family)
    plan = SweepPlan.on_device(request, device, target.kernels(device), problems)

    def progress(work: Work, done: int, total: int) -> None:
        doing = f"{work.doing} {family} kernels for {device.name}"
        observer.progress(work._replace(doing=doing), done, total)

    return measure_plan(workspace, plan, replace(observer, progress=progress)).drop


class CopiedExamples(NamedTuple):
    copied: list[Path]
    changed: list[Path]
    """The files that were there already, and differ from the shipped ones."""


def copy_examples(folder: Path) -> CopiedExamples:
    """Copies the examples that the folder lacks."""
    origin = shipped("examples", name_in_wheel="how_to_examples")
    copied = []
    changed = []
    for path in sorted(origin.rglob("*")):
        target = folder / path.relative_to(origin)
        if not path.is_file() or "__pycache__" in path.parts:
            continue
        if not os.path.lexists(target):
            with atomic(target) as draft:
                shutil.copyfile(path, draft)
            copied.append(target)
        elif not (target.is_file() and filecmp.cmp(path, target, shallow=False)):
            changed.append(target)
    return CopiedExamples(copied, changed)

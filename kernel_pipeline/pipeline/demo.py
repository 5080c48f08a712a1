"""What the demo feeds the pipeline."""

from pathlib import Path

from kernel_pipeline.cli.terminal import tell
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.source import Source
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.sweep import sweep
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store import inbox
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline.workloads.synthetic import spread

EXAMPLES = Path(__file__).parents[1] / "examples"
_PROBLEMS = 160


def add_examples(workspace: Workspace) -> list[Path]:
    return [inbox.add(workspace, path, Source()) for path in sorted(EXAMPLES.glob("*.csv.gz"))]


def sweep_this_machine(workspace: Workspace, observer: Observer) -> Path:
    """Sweeps the GPU if there is one that works, and else the processor."""
    catalog = Catalog.load(workspace.settings)
    gpus = find_gpus(catalog)
    for fault in gpus.faults():
        observer.warn(f"a GPU is not used: {fault}")
    if gpus.usable:
        try:
            return _sweep_gemm(workspace, "triton", gpus.of_first_part(), observer)
        except PipelineError as error:
            observer.warn(f"the GPU is not used: {error}")
    return _sweep_gemm(workspace, "cpu", [find_host(catalog)], observer)


def _sweep_gemm(
    workspace: Workspace, family: str, cards: list[LocalDevice], observer: Observer
) -> Path:
    subject, device = BenchmarkTarget.choose(workspace, family, "gemm"), cards[0].device
    subject.check_ready()
    kernels = subject.kernels(device)
    problems = spread(subject.op_type, on_host=subject.family.on_host, count=_PROBLEMS)
    tell(f"Timing {len(kernels)} {family} kernels on {len(problems)} problems on {device.name}")
    tasks = [(subject.work(problem), kernels) for problem in problems]
    return sweep(subject, cards, tasks, observer).drop

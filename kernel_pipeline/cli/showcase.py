"""What the demo feeds the pipeline."""

from pathlib import Path

from kernel_pipeline.cli.terminal import tell
from kernel_pipeline.hardware.devices import Catalog
from kernel_pipeline.ingest.source import Source
from kernel_pipeline.measure.attached import find_gpus, find_host
from kernel_pipeline.measure.session import Observer
from kernel_pipeline.measure.spreads import spread
from kernel_pipeline.measure.subject import Subject
from kernel_pipeline.measure.sweep import sweep
from kernel_pipeline.store import inbox
from kernel_pipeline.store.workspace import Workspace

EXAMPLES = Path(__file__).parents[1] / "examples"
_PROBLEMS = 160


def add_examples(workspace: Workspace) -> list[Path]:
    return [inbox.add(workspace, path, Source()) for path in sorted(EXAMPLES.glob("*.csv.gz"))]


def sweep_this_machine(workspace: Workspace, observer: Observer) -> Path:
    """On the GPU if there is one that can be built for, else on the processor."""
    catalog, subject = Catalog.load(workspace.settings), Subject.choose(workspace, "triton", "gemm")
    gpus = find_gpus(catalog)
    if gpus.usable and not subject.family.missing():
        cards = [each for each in gpus.usable if each.device == gpus.usable[0].device]
    else:
        for cause in subject.family.missing() if gpus.usable else gpus.unprofiled:
            observer.warn(f"the GPU is not used: {cause}")
        subject, cards = Subject.choose(workspace, "cpu", "gemm"), [find_host(catalog)]
    kernels = subject.kernels()
    problems = spread(subject.op_type, on_host=subject.family.on_host, count=_PROBLEMS)
    tell(
        f"Timing {len(kernels)} {subject.family.name} kernels on {len(problems)} problems on"
        f" {cards[0].device.name}"
    )
    return sweep(
        subject, cards, [(subject.work(problem), kernels) for problem in problems], observer
    ).drop

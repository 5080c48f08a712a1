"""The commands for a first try: `demo`, `examples` and `doctor`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.run import catch_up
from kernel_pipeline.cli.terminal import (
    USUAL_WIDTH,
    show,
    show_as_it_is,
    show_table,
    warn,
    width_of,
    wrapped,
)
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import counted

if TYPE_CHECKING:
    from kernel_pipeline.workspace.snapshot import ModelSnapshot

_FOLDER_HELP = "Where to put them. By default, ./examples."
_STORY = """\
The demo timed GEMM kernels on this machine, and read the bundled timings of GEMMs and \
convolutions on an NVIDIA H200. It trained a model on each table, exported each as a C++ header \
and a Python package, and timed the picks again wherever the model's device is attached.
"""
_LEGEND = """
A percentage is the mean speed of the model's pick, as a share of the best kernel's. "Held out" is \
on problems that the model never saw. "Timed here" is on the real device.
"""


def demo(workspace: o.WorkspaceOption = None) -> None:
    """Train on bundled GPU timings, and on a live sweep of this machine."""
    from kernel_pipeline.cli.run_view import show_decisions, show_failures, show_refusals
    from kernel_pipeline.pipeline.demo import add_examples, keys_fed_by, sweep_this_machine
    from kernel_pipeline.pipeline.status import report_path
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.open(workspace)
    with observing() as observer:
        live = sweep_this_machine(opened, observer)
    result = catch_up(opened, [*add_examples(opened), live], show_refusals, validate=True)
    show_decisions(result)
    show_failures(result)
    for verdict in result.verdicts:
        if verdict.status != "passed":
            warn(f"{verdict.key}: {verdict.summary()}")
    keys = keys_fed_by(opened, result.added)
    width = min(width_of(sys.stdout) or USUAL_WIDTH, USUAL_WIDTH)
    show_as_it_is(wrapped(_STORY, width, hanging=""))
    show_table([_row(model) for model in result.snapshot.models if model.key in keys], width)
    show_as_it_is(wrapped(_LEGEND, width, hanging=""))
    show_as_it_is("\n".join(_next_steps(workspace, report_path(opened))))
    raise typer.Exit(0 if result.succeeded else 1)


def _row(model: "ModelSnapshot") -> dict[str, str]:
    from kernel_pipeline.report import status, tables

    return {
        "model": model.key,
        "problems": f"{status.scored_problems(model):,}",
        "kernels": f"{status.candidate_count(model):,}",
        "held out": status.held_out_mean(model),
        "timed here": tables.on_hardware(model.verdict),
        "ship?": status.ship_answer(model).answer,
    }


def _next_steps(workspace: Path | None, report: Path) -> list[str]:
    # After `make demo`, the environment that holds the program is not active.
    program = "kernel-pipeline"
    steps = ["Try next:"]
    activate = Path(sys.prefix, "bin", "activate")
    if not shutil.which(program) and activate.exists():
        steps.append(f"  source {shlex.quote(str(activate))}")
    if workspace:
        program += f" --workspace {shlex.quote(str(workspace))}"
    return [
        *steps,
        f"  {program} select --model gemm.fp16.h200 --problem 512x4096x4096",
        f"  {program} status    # each model's notes, and why one was not run",
        f"  {program} ui        # the pipeline in a browser",
        f"  {program} run YOUR_TIMINGS.csv --device mi300x",
        "",
        "The report has the rest:",
        f"  {report}",
    ]


def examples(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help=_FOLDER_HELP)] = Path("examples"),
) -> None:
    """Copy out the files that the manual's how-tos start from.

    A file that is there already is left as it is.
    """
    from kernel_pipeline.pipeline.demo import copy_examples

    copied, changed = copy_examples(folder)
    if changed:
        warn(f"left alone, though not as shipped: {some_of(changed)}")
    show(f"{counted(len(copied), 'file', 'was')} copied to {folder}")


def doctor(workspace: o.WorkspaceOption = None) -> None:
    """Show what this machine can build and run, and what is missing."""
    from kernel_pipeline.pipeline.doctor import examine
    from kernel_pipeline.workspace.workspace import Workspace

    for finding in examine(Workspace.at(workspace)):
        show(f"{'ok     ' if finding.ok else 'missing'}  {finding.topic}: {finding.detail}")

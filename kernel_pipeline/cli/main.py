"""kernel-pipeline COMMAND [OPTIONS]"""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from kernel_pipeline.cli.commands import JOBS
from kernel_pipeline.cli.convert import convert
from kernel_pipeline.cli.help import ByJob, Plain, epilog
from kernel_pipeline.cli.options import WorkspaceOption
from kernel_pipeline.cli.terminal import tell
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, cause_of

app = typer.Typer(
    name="kernel-pipeline",
    no_args_is_help=True,
    cls=ByJob,
    epilog="New here? Try `kernel-pipeline demo`. `COMMAND --help` gives examples.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for commands in JOBS.values():
    for command, examples in commands.items():
        # As in CK's script, `--merge_with` is followed by any number of files.
        settings = {"allow_extra_args": command is convert}
        app.command(cls=Plain, epilog=epilog(examples), context_settings=settings)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("kernel-pipeline"))
        raise typer.Exit


@app.callback()
def common(
    workspace: WorkspaceOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the release.")
    ] = False,
) -> None:
    """Learn from benchmark timings which GPU kernel to run on each problem."""
    if workspace:
        os.environ["KERNEL_PIPELINE_WORKSPACE"] = str(workspace)


def main() -> None:
    # Arrow's own allocator hands pages back so eagerly that a large file spends longer in faults.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # The collector would otherwise walk every module that pandas loads, again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale has no × or –
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="kernel-pipeline")
    except (PipelineError, OSError) as error:
        tell(f"error: {cause_of(error)}")
        sys.exit(2 if isinstance(error, WrongCall) else 1)

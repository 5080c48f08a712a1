"""The commands that run the pipeline: `run` once, `ui` and `worker` while they are up."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_pipeline.cli import import_with_one_blas_thread
from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import tell, warn
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.run import RunResult
    from kernel_pipeline.timings.sidecar import Sidecar
    from kernel_pipeline.workspace.workspace import Workspace


@o.with_source_flags
def run(
    files: Annotated[
        list[Path] | None,
        # A file that cannot be read is no wrong call: it costs only itself.
        typer.Argument(
            metavar="[FILE]...", readable=False, help="Benchmark files, or folders of them."
        ),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Replace the inbox's files of the same name that these correct."
        ),
    ] = False,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Leave the hardware alone.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Describe each file, validation and model in full.")
    ] = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Sidecar",
) -> None:
    """Read benchmark files, and train, validate and export their models.

    The files are copied into the workspace. With no file, it does whatever is still due there.
    """
    from kernel_pipeline.cli.run_view import show_ingested, show_run
    from kernel_pipeline.pipeline.corrections import namesakes
    from kernel_pipeline.pipeline.run import add_files
    from kernel_pipeline.pipeline.workload import workload_findings
    from kernel_pipeline.workspace.inbox import name_of
    from kernel_pipeline.workspace.workspace import Workspace

    if source.given() and not files:
        raise WrongCall(
            "source flags apply to the files that are named; for a file in the inbox, name it or"
            " write a sidecar"
        )
    if replace and not files:
        raise WrongCall("--replace needs the corrected file: `kernel-pipeline run FILE --replace`")
    opened = Workspace.open(workspace)
    added, errors = add_files(opened, files, source, warn, replace=replace) if files else ([], [])
    for error in errors:
        tell(f"error: {error}")

    def on_ingested(result: "RunResult") -> None:
        show_ingested(result, verbose=verbose)
        settled = {file.name for file in result.files if file.refusal is not None or file.corrects}
        for path, earlier in namesakes(opened, [] if replace else added).items():
            if name_of(opened, path) not in settled:
                warn(
                    as_one_line(
                        f"kept the earlier {path.name}, at {some_of(earlier)}, so both count. If"
                        " this one corrects it, run the command again with --replace"
                    )
                )

    result = catch_up(opened, added, on_ingested, validate=not no_validate, replace=replace)
    show_run(result, verbose=verbose)
    for finding in workload_findings(opened):
        warn(finding)
    raise typer.Exit(0 if result.succeeded and not errors else 1)


def ui(
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="P", help="The port to listen on.")
    ] = 3000,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Start the Dagster UI, which trains on each file put in the inbox.

    It listens on 127.0.0.1, and runs the sensors and the nightly schedules. The address that it
    prints holds the token that lets you in.
    """
    from kernel_pipeline.defs.server import serve
    from kernel_pipeline.workspace.workspace import Workspace

    serve(Workspace.open(workspace), port, tell)


def worker(
    cpu_only: Annotated[bool, typer.Option("--cpu-only", help="Take no measurements.")] = False,
    devices_only: Annotated[
        bool, typer.Option("--devices-only", help="Take only validations and sweeps.")
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Do a cluster's work on this host and its devices."""
    if cpu_only and devices_only:
        raise WrongCall("give either --cpu-only or --devices-only")
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.open(workspace)
    if not opened.settings.cluster.enabled:
        raise PipelineError(
            f"set `enabled: true` in {opened.root}/assets_config/cluster.yaml first"
        )
    from kernel_pipeline.defs.cluster.worker import serve

    serve(opened, tell, cpu_steps=not devices_only, measuring=not cpu_only)


def catch_up(
    workspace: "Workspace",
    added: list[Path],
    on_ingested: Callable[["RunResult"], None],
    **options: Any,
) -> "RunResult":
    """Brings the workspace up to date by Dagster's jobs. With nothing due, it loads no Dagster."""
    from kernel_pipeline.pipeline.ingestion import scan_inbox
    from kernel_pipeline.pipeline.run import bring_up_to_date

    first_scan = scan_inbox(workspace)
    if first_scan.stat_keys:  # files must hold still for a moment, which passes while Dagster loads
        _launcher_module()

    with observing() as observer, ExitStack() as stack:

        @cache
        def launcher() -> Any:
            return stack.enter_context(_launcher_module().open_launcher(workspace, observer))

        return bring_up_to_date(
            workspace,
            lambda stage, tasks: launcher().execute_all(stage, tasks),
            added,
            on_ingested,
            first_scan=first_scan,
            observer=observer,
            **options,
        )


@cache
def _launcher_module() -> ModuleType:
    """Imports Dagster, and keeps the garbage collector from ever walking its modules."""
    gc.disable()
    from kernel_pipeline.defs import launcher

    import_with_one_blas_thread("scipy.special")
    gc.freeze()
    gc.enable()
    return launcher

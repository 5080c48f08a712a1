"""The `sweep` command."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import (
    deliver,
    print_result,
    show_as_it_is,
    tell,
    tell_table,
    warn,
)
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.plurals import counted, out_of

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.sweeps.sweep import ChosenPairs, SweepBuilds, SweepResult
    from kernel_pipeline.runtime.files import Guard

_FAMILY = "triton, cpu, ck, or one of your own in assets_config/families."
_OP = "gemm_universal, batched_gemm or grouped_conv. A family of your own needs none."
_CONFIG = f"A kernel set, or one kernel name a line. By default, the whole family. {o.REPEATS}"
_PROBLEMS = (
    f"A table or a workload, or built-in ones: llm, cnn, general or edge. By default, a mix."
    f" {o.REPEATS}"
)
_PROBLEM = f"One problem, as `select` takes it. {o.REPEATS}"
_SHORTLIST = "Time only the served model's shortlist on each problem. It needs no --family."
_MODEL = "With --shortlist: any part of a model key."
_LIMIT = "At most this many kernels."
_BUILDS = "Search the whole space for each problem's winner, and build at most N configurations."
_MINUTES = "Search as --builds does, and stop after T minutes."
_BUDGET = "Search, and measure only N pairs. Alone, it takes those that teach a model most."
_FROM = "In a search: start from this related model. Any part of its key will do."
_PAIRS = (
    "With --builds, --budget or --shortlist: only write the pairs, as JSON or as a CSV to fill in."
)
_COMMANDS = (
    "With --shortlist: only write the library's own commands, or its tuner's input. `run` reads"
    " what they print."
)
_FIRST = "With --shortlist: only the N problems that are most worth tuning."
_BUILD_ONLY = "Compile for --device, with no GPU, and print each code object's path."


def sweep(
    family: Annotated[str | None, typer.Option(help=_FAMILY)] = None,
    op: Annotated[str | None, typer.Option(help=_OP)] = None,
    variant: o.VariantOption = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    config: Annotated[list[str] | None, typer.Option(metavar="F", help=_CONFIG)] = None,
    device: o.DeviceOption = None,
    problems: Annotated[list[str] | None, typer.Option(metavar="F", help=_PROBLEMS)] = None,
    problem: Annotated[list[str] | None, typer.Option(metavar="P", help=_PROBLEM)] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help=_LIMIT)] = None,
    builds: Annotated[int | None, typer.Option(min=1, metavar="N", help=_BUILDS)] = None,
    minutes: Annotated[float | None, typer.Option(metavar="T", help=_MINUTES)] = None,
    budget: Annotated[int | None, typer.Option(min=1, metavar="N", help=_BUDGET)] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="KEY", help=_FROM, autocompletion=o.model_keys)
    ] = None,
    pairs: Annotated[Path | None, typer.Option(metavar="F.json", help=_PAIRS)] = None,
    commands: Annotated[Path | None, typer.Option(metavar="OUT", help=_COMMANDS)] = None,
    first: Annotated[int | None, typer.Option(min=1, metavar="N", help=_FIRST)] = None,
    build_only: Annotated[bool, typer.Option("--build-only", help=_BUILD_ONLY)] = False,
    shortlist: Annotated[bool, typer.Option("--shortlist", help=_SHORTLIST)] = False,
    model: Annotated[
        str | None, typer.Option(metavar="KEY", help=_MODEL, autocompletion=o.model_keys)
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Time a family of kernels on the attached device, or search it for the fastest.

    The timings go into the workspace's inbox, and `run` then trains on them.
    """
    from kernel_pipeline.defs.sweeping import sweep_anywhere
    from kernel_pipeline.pipeline.sweeps.request import SweepRequest
    from kernel_pipeline.pipeline.sweeps.sweep import SweepBuilds, SweepResult
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    if minutes is not None and not 0 < minutes < math.inf:
        raise WrongCall(f"--minutes must be a number above 0, not {minutes:g}")
    if commands and (pairs or build_only or not shortlist):
        raise WrongCall(
            "--commands needs --shortlist, and goes with neither --pairs nor --build-only"
        )
    request = SweepRequest(
        family=family,
        op=op,
        variant=variant,
        dtype=dtype,
        layout=layout,
        device=device,
        config=tuple(config or ()),
        problems=tuple(problems or ()),
        problem=tuple(problem or ()),
        limit=limit,
        builds=builds,
        minutes=minutes,
        budget=budget,
        start_from=start_from,
        shortlist=shortlist,
        model=model,
        first=first,
        pairs_only=bool(pairs or commands),
        build_only=build_only,
    )
    opened = (Workspace.at if shortlist and request.pairs_only else Workspace.open)(workspace)
    guard = Guard([*request.config, *request.problems], force)
    if commands:
        from kernel_pipeline.pipeline.sweeps.commands import write_commands

        with observing("choosing the shortlists"):
            lines = write_commands(opened, request, commands, guard, print_result, warn)
        for line in lines:  # an indented one is a command, which a break would spoil
            tell(line, wrap=not line.startswith(" "))
        return
    chosen = []
    with observing() as observer:
        for outcome in sweep_anywhere(opened, request, observer):
            if isinstance(outcome, SweepResult):
                _show_result(outcome)
            elif isinstance(outcome, SweepBuilds):
                _show_builds(outcome)
            else:
                chosen.append(outcome)
    if pairs and chosen:
        _write_pairs(chosen, pairs, guard)


def _show_result(result: "SweepResult") -> None:
    if result.search:
        tell_table(result.search.rows())
        for line in result.search.remarks():
            tell(line)
    tell(
        f"{counted(result.rows, 'pair', 'was')} measured on {result.device}, and"
        f" {result.failed_rows:,} failed. `kernel-pipeline run` trains on them"
    )
    show_as_it_is(result.drop)


def _show_builds(builds: "SweepBuilds") -> None:
    for path in builds.code_objects:
        show_as_it_is(path)
    if builds.failed:
        total = builds.failed + len(builds.code_objects)
        raise PipelineError(f"{out_of(builds.failed, total, 'build')} failed")


def _write_pairs(chosen: list["ChosenPairs"], path: Path, guard: "Guard") -> None:
    from kernel_pipeline.pipeline.output_kinds import PAIRS, PAIRS_TO_TIME, plan_sidecar_kind
    from kernel_pipeline.pipeline.sweeps.pairs import as_json, as_table
    from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX

    is_table = path.suffix.lower() == ".csv"
    if is_table:
        table, sidecar = as_table(chosen)
        sidecar_path = path.with_name(path.name + SIDECAR_SUFFIX)
        sidecar_kind = plan_sidecar_kind(sidecar)
        guard.check(sidecar_path, sidecar_kind)
        guard.write(path, table, PAIRS_TO_TIME(table))
        guard.write(sidecar_path, sidecar, sidecar_kind)
    else:
        deliver(as_json(chosen), path, PAIRS, guard)
    pairs = counted(sum(len(kernels) for part in chosen for _, kernels in part.tasks), "pair")
    count = pairs if str(path) == "-" else f"wrote {path}: {pairs}"
    if saving := chosen[0].plan.saving:
        tell(saving)
    if not chosen[0].plan.request.shortlist:
        tell(f"{count}. Measure them, `run` the result, and ask again")
    elif is_table:
        tell(f"{count}. Measure them, and `run` the result")
    else:
        tell(f"{count}. Measure them, and `run` the result with `absent: unlikely` in its sidecar")

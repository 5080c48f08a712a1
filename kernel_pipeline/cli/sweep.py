"""The `sweep` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.completion import model_keys
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, show_as_it_is, tell, warn
from kernel_pipeline.common.text import counted, out_of
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.sweeps.pairs import Plan
    from kernel_pipeline.pipeline.sweeps.spec import SweepSpec
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

_FAMILY = "triton, cpu, ck, or one of your own in assets_config/families."
_OP = "gemm_universal, batched_gemm or grouped_conv. A family of your own needs none."
_CONFIG = f"A kernel set, or one kernel name a line. By default, the whole family. {o.REPEATS}"
_PROBLEMS = (
    f"A table or a workload, or built-in ones: llm, cnn, general or edge. By default, a mix."
    f" {o.REPEATS}"
)
_SHORTLIST = "Time only the served model's shortlist on each problem. It needs no --family."
_MODEL = "With --shortlist: any part of a model key."
_LIMIT = "At most this many kernels."
_BUDGET = "Measure only the N pairs that teach most."
_FROM = "With --budget: plan from this related model. Any part of its key will do."
_PAIRS = "With --budget or --shortlist: only write the pairs, as JSON or as a CSV to fill in."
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
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help=_LIMIT)] = None,
    budget: Annotated[int | None, typer.Option(min=1, metavar="N", help=_BUDGET)] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="KEY", help=_FROM, autocompletion=model_keys)
    ] = None,
    pairs: Annotated[Path | None, typer.Option(metavar="F.json", help=_PAIRS)] = None,
    build_only: Annotated[bool, typer.Option("--build-only", help=_BUILD_ONLY)] = False,
    shortlist: Annotated[bool, typer.Option("--shortlist", help=_SHORTLIST)] = False,
    model: Annotated[
        str | None, typer.Option(metavar="KEY", help=_MODEL, autocompletion=model_keys)
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Time a family of kernels on the attached device.

    The timings go into the workspace's inbox, and `run` then trains on them.
    """
    if budget and shortlist:
        raise WrongCall("give either --budget or --shortlist")
    if pairs and not (budget or shortlist):
        raise WrongCall("--pairs needs --budget or --shortlist")
    if source is not None and not (source and budget and not build_only):
        raise WrongCall("--from needs a model's key and --budget, and is of no use to --build-only")
    if not shortlist and (model or not family):
        raise WrongCall("a sweep needs --family, or else --shortlist, which also takes --model")
    from kernel_pipeline.pipeline.sweeps.spec import plan_sweep
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.open(workspace)
    config, problems = config or [], problems or []
    guard = Guard([*config, *problems], force)
    parts = (op, variant, dtype, layout)
    flags: dict[str, Any] = {"config": config, "device": device, "problems": problems}
    flags |= {"limit": limit, "warn": warn}
    if shortlist:
        from kernel_pipeline.pipeline.sweeps.shortlists import plan_shortlists

        measures = not (pairs or build_only)
        with observing("choosing the shortlists"):
            lists = plan_shortlists(opened, model, family, *parts, **flags, measures=measures)
        if pairs and not build_only:
            if len(lists) > 1:
                keys = some_of(each.selector.key for each in lists)
                raise WrongCall(f"--pairs is for one model; name it with --model: {keys}")
            _write_pairs(lists[0].as_plan(), pairs, guard)
            return
        specs = [each.as_sweep(opened, warn) for each in lists]
    elif pairs and budget and not build_only:
        from kernel_pipeline.pipeline.sweeps.pairs import plan_pairs

        with observing("choosing the pairs"):
            plan = plan_pairs(opened, budget, str(family), *parts, source=source, **flags)
        _write_pairs(plan, pairs, guard)
        return
    else:
        specs = [replace(plan_sweep(opened, str(family), *parts, **flags), source=source)]
    for spec in specs:
        if build_only:
            _build(spec)
        else:
            _measure(opened, spec, budget)


def _build(spec: "SweepSpec") -> None:
    from kernel_pipeline.pipeline.sweeps.sweep import build_sweep

    with observing() as observer:
        builds = build_sweep(spec, observer)
    paths = [str(each) for each in builds if isinstance(each, Path)]
    for path in paths:
        show_as_it_is(path)
    if failed := len(builds) - len(paths):
        raise PipelineError(f"{out_of(failed, len(builds), 'build')} failed")


def _measure(workspace: "Workspace", spec: "SweepSpec", budget: int | None) -> None:
    from kernel_pipeline.defs.sweeping import sweep_where_attached

    with observing(f"sweeping on {spec.device.name}") as observer:
        result = sweep_where_attached(workspace, spec, observer, budget)
    tell(
        f"{counted(result.rows, 'pair', 'was')} measured on {result.device}, and"
        f" {result.failed_rows:,} failed. `kernel-pipeline run` trains on them"
    )
    show_as_it_is(result.drop)


def _write_pairs(plan: "Plan", path: Path, guard: "Guard") -> None:
    from kernel_pipeline.pipeline.output_kinds import PAIRS, PAIRS_TO_TIME, plan_sidecar_kind
    from kernel_pipeline.pipeline.sweeps import pairs as planning
    from kernel_pipeline.timings.sidecars import SIDECAR_SUFFIX

    if path.suffix.lower() == ".csv":
        table, sidecar = planning.as_table(plan)
        beside = path.with_name(path.name + SIDECAR_SUFFIX)
        kind = plan_sidecar_kind(sidecar)
        guard.check(beside, kind)
        guard.write(path, table, PAIRS_TO_TIME(table))
        guard.write(beside, sidecar, kind)
    else:
        deliver(planning.as_json(plan), path, PAIRS, guard)
    count = counted(sum(len(kernels) for _, kernels in plan.tasks), "pair")
    if not plan.is_shortlist:
        tell(f"{count}. Measure them, `run` the result, and ask again")
    elif path.suffix.lower() == ".csv":
        tell(f"{count}. Measure them, and `run` the result")
    else:
        tell(f"{count}. Measure them, and `run` the result with `absent: unlikely` in its sidecar")

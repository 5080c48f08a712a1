"""The `sweep` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, observing, show, tell, warn
from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import PipelineError, WrongCall

if TYPE_CHECKING:
    from kernel_pipeline.store.workspace import Workspace

_FAMILY = "triton, cpu, ck, or one of your own in assets_config/families."
_OP = "gemm_universal, batched_gemm or grouped_conv. A family of your own needs none."
_CONFIG = "A kernel set, or one kernel name a line. By default, the whole family."
_PROBLEMS = "Or built-in problems: llm, cnn, general or edge. By default, a mix."
_LIMIT = "At most this many kernels."
_BUDGET = "Measure only the N pairs that teach most."
_PAIRS = "With --budget: write the next pairs as JSON, or as a CSV to fill in. It measures nothing."
_BUILD_ONLY = "Compile for --device, with no GPU, and print each code object's path."


def sweep(
    family: Annotated[str, typer.Option(help=_FAMILY)],
    op: Annotated[str | None, typer.Option(help=_OP)] = None,
    variant: o.VariantOption = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    config: Annotated[str | None, typer.Option(metavar="F", help=_CONFIG)] = None,
    device: o.DeviceOption = None,
    problems: Annotated[str | None, typer.Option(metavar="F.csv", help=_PROBLEMS)] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help=_LIMIT)] = None,
    budget: Annotated[int | None, typer.Option(min=1, metavar="N", help=_BUDGET)] = None,
    pairs: Annotated[Path | None, typer.Option(metavar="F.json", help=_PAIRS)] = None,
    build_only: Annotated[bool, typer.Option("--build-only", help=_BUILD_ONLY)] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Measure a family of kernels on the attached device, and write a drop."""
    if pairs and not budget:
        raise WrongCall("--pairs needs --budget")
    from kernel_pipeline.defs.sweeping import sweep_where_attached
    from kernel_pipeline.pipeline.sweeps.spec import plan_sweep
    from kernel_pipeline.pipeline.sweeps.sweep import build_sweep
    from kernel_pipeline.store.workspace import Workspace

    opened = Workspace.open(workspace)
    parts = (op, variant, dtype, layout)
    flags: dict[str, Any] = {"config": config, "device": device, "problems": problems}
    flags |= {"limit": limit, "warn": warn}
    if pairs and budget and not build_only:
        _list_pairs(opened, pairs, budget, family, *parts, **flags)
        return
    spec = plan_sweep(opened, family, *parts, **flags)
    if build_only:
        with observing() as observer:
            builds = build_sweep(spec, observer)
        paths = [str(each) for each in builds if isinstance(each, Path)]
        for path in paths:
            show(path)
        if failed := len(builds) - len(paths):
            raise PipelineError(f"{failed} of {len(builds)} builds failed")
    else:
        with observing() as observer:
            result = sweep_where_attached(opened, spec, observer, budget)
        tell(
            f"{result.rows:,} pairs were measured on {result.device}, and {result.failed_rows:,}"
            " failed. `kernel-pipeline run` trains on them"
        )
        show(str(result.drop))


def _list_pairs(workspace: "Workspace", path: Path, budget: int, *parts: Any, **flags: Any) -> None:
    from kernel_pipeline.ingest.sidecars import SIDECAR_SUFFIX
    from kernel_pipeline.pipeline.sweeps import planning

    plan = planning.plan_pairs(workspace, budget, *parts, **flags)
    if path.suffix.lower() == ".csv":
        table, sidecar = planning.as_table(plan)
        deliver(table, path)
        deliver(sidecar, path.with_name(path.name + SIDECAR_SUFFIX))
    else:
        deliver(planning.as_json(plan), path)
    count = counted(sum(len(kernels) for _, kernels in plan.tasks), "pair")
    tell(f"{count}. Measure them, `run` the result, and ask again")

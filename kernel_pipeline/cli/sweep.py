"""The `sweep` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, observing, show, tell, warn
from kernel_pipeline.runtime.errors import PipelineError, WrongCall

_CONFIG = "A kernel set, or one kernel name a line. By default, the whole family."
_PROBLEMS = "Or built-in problems: llm, cnn, general or edge. By default, a mix."
_LIMIT = "At most this many kernels."
_BUDGET = "Measure only the N pairs that teach most."
_PAIRS = "With --budget: write the next pairs for CK's driver, and measure nothing."
_BUILD_ONLY = "Compile for --device, with no GPU, and print each code object's path."


def sweep(
    family: Annotated[str, typer.Option(help="triton, cpu or ck.")],
    op: Annotated[str, typer.Option(help="gemm_universal, batched_gemm or grouped_conv.")],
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
    from kernel_pipeline.pipeline.sweeps.sweep import build_sweep, next_pairs_text
    from kernel_pipeline.store.workspace import Workspace

    opened = Workspace.open(workspace)
    plan = partial(plan_sweep, opened, family, op, variant, dtype, layout)
    spec = plan(config=config, device=device, problems=problems, limit=limit, warn=warn)
    if build_only:
        with observing() as observer:
            builds = build_sweep(spec, observer)
        paths = [str(each) for each in builds if isinstance(each, Path)]
        for path in paths:
            show(path)
        if failed := len(builds) - len(paths):
            raise PipelineError(f"{failed} of {len(builds)} builds failed")
    elif pairs and budget:
        text, count = next_pairs_text(opened, spec, budget)
        deliver(text, pairs)
        tell(f"{count:,} pairs. Measure them, `run` the result, and ask again")
    else:
        with observing() as observer:
            result = sweep_where_attached(opened, spec, observer, budget)
        tell(
            f"{result.rows:,} pairs were measured on {result.device}, and {result.failed_rows:,}"
            " failed. `kernel-pipeline run` trains on them"
        )
        show(str(result.drop))

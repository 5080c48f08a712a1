"""The `sweep` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import observing
from kernel_pipeline.runtime.errors import WrongCall


def sweep(
    family: Annotated[str, typer.Option(help="triton, cpu or ck.")],
    op: Annotated[str, typer.Option(help="gemm_universal, batched_gemm or grouped_conv.")],
    variant: o.VariantOption = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="F",
            help="A kernel set, or one kernel name a line. By default, the whole family.",
        ),
    ] = None,
    device: o.DeviceOption = None,
    problems: Annotated[
        str | None,
        typer.Option(
            metavar="F.csv",
            help="Or a built-in spread: llm, cnn, general or edge. By default, a mix.",
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="At most this many kernels.")
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Measure only the N pairs that teach most."),
    ] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(
            metavar="F.json",
            help="With --budget: write the next pairs for CK's driver, and measure nothing.",
        ),
    ] = None,
    build_only: Annotated[
        bool,
        typer.Option(
            "--build-only",
            help="Compile for --device, with no GPU, and print each code object's path.",
        ),
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Measure a family of kernels on the attached device, and write a drop."""
    if pairs and not budget:
        raise WrongCall("--pairs needs --budget")
    from kernel_pipeline.cli import sweeping
    from kernel_pipeline.store.workspace import Workspace

    place = Workspace.open(workspace)
    order = sweeping.read_order(
        place, family, op, variant, dtype, layout, config, device, problems, limit
    )
    with observing() as observer:
        if build_only:
            sweeping.build(order, observer)
        elif pairs and budget:
            sweeping.write_pairs(order, budget, pairs)
        else:
            sweeping.measure(order, budget, observer)

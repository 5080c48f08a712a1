"""sweep, validate, doctor and worker."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import observing, show, tell
from kernel_pipeline.runtime.errors import PipelineError, WrongCall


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


def validate(
    model: o.ModelOption = None,
    fresh: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Judge the served model on N new problems, against every kernel.",
        ),
    ] = None,
    training: Annotated[
        bool,
        typer.Option(
            "--training", help="Use the served model's picks on problems that it was trained on."
        ),
    ] = False,
    problems: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many recorded problems.  [default: 20]"),
    ] = None,
    version: o.VersionOption = None,
    as_json: o.JsonOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Build the picks and the oracles, and time them on the device. By default, for every model."""
    if fresh and (training or problems):
        raise WrongCall("--fresh goes with neither --training nor --problems")
    import json

    from kernel_pipeline.cli.validating import validate_where_it_can
    from kernel_pipeline.cli.views import show_validation
    from kernel_pipeline.data.validations import Sample
    from kernel_pipeline.pipeline.publish import follow_champion
    from kernel_pipeline.store.registry import matching_keys, one_key
    from kernel_pipeline.store.validations import standing_validation
    from kernel_pipeline.store.workspace import Workspace

    place, results = Workspace.at(workspace), []
    sample: Sample | None = "fresh" if fresh else "training" if training else None
    for key in [one_key(place, model)] if model or version else matching_keys(place, None):
        with observing() as observer:
            result, decision = validate_where_it_can(
                place,
                key,
                observer,
                version=o.version_number(version),
                sample=sample,
                problems=fresh or problems,
            )
        results.append(result)
        if not as_json:
            show_validation(result)
        if decision:
            tell(f"{key}: {decision.describe()}")
        standing = standing_validation(place, key, result.version)
        if standing and standing.time != result.time:
            tell(f"{key}: an earlier verdict stands: {standing.summary()}")
        follow_champion(place, key, observer.warn)
    if as_json:
        print(json.dumps([result.model_dump(mode="json") for result in results], indent=1))
    raise typer.Exit(any(result.status == "failed" for result in results))


def doctor(workspace: o.WorkspaceOption = None) -> None:
    """What this machine can build and run, and what is missing."""
    from kernel_pipeline.pipeline.doctor import examine
    from kernel_pipeline.store.workspace import Workspace

    for finding in examine(Workspace.at(workspace)):
        show(f"{'ok     ' if finding.ok else 'missing'}  {finding.subject}: {finding.detail}")


def worker(
    cpu_only: Annotated[bool, typer.Option("--cpu-only", help="Take no measurements.")] = False,
    devices_only: Annotated[
        bool, typer.Option("--devices-only", help="Take only validations and sweeps.")
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Serve a cluster's CPU steps, and the queues of this host's devices."""
    if cpu_only and devices_only:
        raise WrongCall("give either --cpu-only or --devices-only")
    from kernel_pipeline.store.workspace import Workspace

    place = Workspace.open(workspace)
    if not place.settings.cluster.enabled:
        raise PipelineError(f"set `enabled: true` in {place.root}/assets_config/cluster.yaml first")
    from kernel_pipeline.defs.cluster.worker import serve

    serve(place, tell, cpu_steps=not devices_only, measuring=not cpu_only)

"""The `validate` command."""

from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import observing, tell
from kernel_pipeline.runtime.errors import WrongCall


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

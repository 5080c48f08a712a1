"""The `validate` command."""

from functools import partial
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.runtime.errors import WrongCall


def validate(
    model: o.ModelOption = None,
    fresh: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Judge the served model on N new problems, against all the kernels that it knows.",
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
        typer.Option(
            min=1,
            metavar="N",
            help="How many recorded problems to time.  [default: 20]",
        ),
    ] = None,
    version: o.VersionOption = None,
    as_json: o.JsonOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Time a model's picks against their rivals, on its device.

    By default it does so for every model.
    """
    if fresh and (training or problems):
        raise WrongCall("--fresh goes with neither --training nor --problems")
    import json

    from kernel_pipeline.cli.views import show_validated
    from kernel_pipeline.defs.launcher import validate_and_record
    from kernel_pipeline.workspace.keys import matching_keys, one_key
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.at(workspace)
    sample = None
    if fresh:
        sample = "fresh"
    elif training:
        sample = "training"
    results = []
    keys = [one_key(opened, model)] if model or version else matching_keys(opened, None)
    for number, key in enumerate(keys, 1):
        with observing(f"model {number} of {len(keys)}, validating {key}") as observer:
            result = validate_and_record(
                opened,
                key,
                observer,
                partial(show_validated, with_table=not as_json),
                version=o.version_number(version),
                sample=sample,
                problems=fresh or problems,
            )
        results.append(result)
    if as_json:
        print(json.dumps([result.model_dump(mode="json") for result in results], indent=1))
    raise typer.Exit(any(result.status == "failed" for result in results))

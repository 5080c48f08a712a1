"""The `export` command."""

import inspect
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import print_result, show_table, tell, tell_errors, warn
from kernel_pipeline.exporting import DEFAULT_WITHIN, SHORT_NAMESPACE
from kernel_pipeline.libraries import FORMATS, checked_output, formats_taking

FormatName = StrEnum("FormatName", {name: name for name in FORMATS})  # type: ignore[misc]


def export(
    name: Annotated[
        FormatName,
        typer.Option("--format", metavar="FORMAT", help="One of those listed above."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="For python and tile-engine, a folder. For miopen and vllm, a folder gets the"
            " file under the name that the library looks for.",
        ),
    ] = None,
    into: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help=f"For {formats_taking('into')}: add the picks to this file of yours, and keep its"
            " other rows. With --output, it is left as it is.",
        ),
    ] = None,
    model: o.ModelOrFileOption = None,
    version: o.VersionOption = None,
    candidates: o.CandidatesOption = None,
    namespace: Annotated[str, typer.Option(help="For cpp.")] = SHORT_NAMESPACE,
    top: Annotated[
        int | None,
        typer.Option(
            "--top",
            "--count",
            min=1,
            metavar="N",
            help=f"For {formats_taking('within')}: the best N. For pairs and json: N a problem; by"
            " default, the shortlist and one.",
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help=f"For {formats_taking('within')}: the fewest that keep every problem within"
            f" this share of its oracle.  [default: {DEFAULT_WITHIN}]",
        ),
    ] = None,
    problems: Annotated[
        list[Path] | None,
        typer.Option(metavar="F", help=f"For {formats_taking('problems')}. {o.REPEATS}"),
    ] = None,
    like: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="F",
            help=f"For {formats_taking('like')}: a file that the target's build wrote, for its"
            " name, its header and its version lines. For aiter and vllm, their own tuned files"
            " or a folder of them, whose rows are kept.",
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Export a header that picks much worse, or indices of an unknown build; or write"
            " over an input, measured times or another kind of file.",
        ),
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Write a C++ header, a Python package, or a library's file of picks.

    A version that was exported is never pruned.
    """
    form = FORMATS[name]
    output = checked_output(
        form, output, into, problems=problems, like=like, top=top, within=within
    )
    from kernel_pipeline.pipeline import export as use_case
    from kernel_pipeline.pipeline.select import load_models, narrow_model
    from kernel_pipeline.report.tables import curve_rows
    from kernel_pipeline.workspace.models import record_of
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.at(workspace)
    number = o.version_number(version)
    options = use_case.FormatOptions(namespace, top, within or DEFAULT_WITHIN, like or ())
    request = use_case.ExportRequest(
        form, output, options, candidates or (), problems or (), force, into
    )
    with observing(f"exporting as {name}"):
        is_one = form.input != "picks"
        if is_one and problems:
            model = narrow_model(opened, model, problems)
        selectors = load_models(opened, model, number, warn, only_one=is_one)
        outcome = use_case.export(opened, selectors, request, print_result, warn)
    tell(outcome.describe(output))
    choice = outcome.export.few_kernels
    curve = curve_rows(choice.curve, record_of(outcome.selectors[0])) if choice else []
    if curve and str(output) != "-":
        show_table(curve)
    tell_errors(outcome.errors)
    raise typer.Exit(1 if outcome.errors else 0)


# The backspace keeps the list from being wrapped as a paragraph.
export.__doc__ = f"{inspect.getdoc(export)}\n\n\b\nFormats:\n" + "\n".join(
    f"  {name:<13}{form.about}" for name, form in FORMATS.items()
)

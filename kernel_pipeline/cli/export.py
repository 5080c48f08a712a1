"""The `export` command."""

import inspect
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import print_result, show_table, tell, tell_errors, warn
from kernel_pipeline.export import DEFAULT_WITHIN, SHORT_NAMESPACE
from kernel_pipeline.libraries import FORMATS
from kernel_pipeline.runtime.errors import WrongCall

FormatName = StrEnum("FormatName", {name: name for name in FORMATS})  # type: ignore[misc]


def _taking(option: str) -> str:
    return ", ".join(name for name, form in FORMATS.items() if option in form.options)


def export(
    name: Annotated[
        FormatName,
        typer.Option("--format", metavar="FORMAT", help="One of those listed above."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            metavar="F",
            help="For python and tile-engine, a folder. For miopen and vllm, a folder gets the"
            " file under the name that the library looks for.",
        ),
    ],
    model: o.ModelOption = None,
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
            help=f"For {_taking('within')}: the best N. For pairs and json: N a problem; by"
            " default, the shortlist and one.",
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help=f"For {_taking('within')}: the fewest that keep every problem within this share"
            f" of its oracle.  [default: {DEFAULT_WITHIN}]",
        ),
    ] = None,
    problems: Annotated[
        list[Path] | None, typer.Option(metavar="F", help=f"For {_taking('problems')}. {o.REPEATS}")
    ] = None,
    like: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="F",
            help=f"For {_taking('like')}: a file that the target's build wrote, for its name, its"
            " header and its version lines. For aiter and vllm, their own tuned files or a folder"
            " of them, whose rows are kept.",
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
    takes = form.options
    if ("problems" in takes) != bool(problems):
        raise WrongCall(f"--problems and --format {_taking('problems')} go only together")
    if like and "like" not in takes:
        raise WrongCall(f"--like goes only with --format {_taking('like')}")
    if within is not None and (top or "within" not in takes or not 0 < within <= 1):
        raise WrongCall(
            f"--within takes a share such as 0.95, for {_taking('within')}, without --top"
        )
    if str(output) == "-" and not form.is_text:
        raise WrongCall(f"--format {name} is not text, so --output names a file or a folder")
    if top and "top" not in takes:
        raise WrongCall(
            "to confine a selector to N kernels, export those and pass them as --candidates"
        )
    from kernel_pipeline.api import Selector
    from kernel_pipeline.pipeline import export as use_case
    from kernel_pipeline.pipeline.select import load_models, narrow_model
    from kernel_pipeline.report.tables import curve_rows
    from kernel_pipeline.workspace.models import record_of
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.at(workspace)
    number = o.version_number(version)
    options = use_case.FormatOptions(namespace, top, within or DEFAULT_WITHIN, like or ())
    request = use_case.ExportRequest(form, output, options, candidates or (), problems or (), force)
    with observing(f"exporting as {name}"):
        if form.input == "picks":
            selectors = load_models(opened, model, number, warn, only_one=False)
            outcome = use_case.export_picks(opened, selectors, request, print_result, warn)
        else:
            if problems:
                model = narrow_model(opened, model, problems)
            selector = Selector.load(model, workspace, number)
            outcome = use_case.export(opened, selector, request, print_result, warn)
    origins = "; ".join(f"{used.key}, version {used.version}" for used in outcome.selectors)
    tell(f"wrote {output} from {origins}: {outcome.export.summary}")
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

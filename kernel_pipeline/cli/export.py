"""The `export` command."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, show_table, tell, warn
from kernel_pipeline.runtime.errors import PipelineError, WrongCall


class Format(StrEnum):
    CPP = "cpp"
    KERNEL_SET = "kernel-set"
    DECL = "decl"
    PAIRS = "pairs"
    TILE_ENGINE = "tile-engine"


_OF_FEW_KERNELS = (Format.KERNEL_SET, Format.DECL, Format.TILE_ENGINE)


def export(
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help=(
                "cpp: a header that selects. tile-engine: the few kernels worth compiling, for CK"
                " to build. decl: the same as CK declarations. kernel-set: the same in this"
                " product's own form, which CK does not read. pairs: for CK's GEMM driver."
            ),
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="F", help="For tile-engine, a folder.")],
    model: o.ModelOption = None,
    version: o.VersionOption = None,
    candidates: o.CandidatesOption = None,
    namespace: Annotated[str, typer.Option(help="For cpp.")] = "kernel_selector",
    top: Annotated[
        int | None,
        typer.Option(
            "--top",
            "--count",
            min=1,
            metavar="N",
            help=(
                "For tile-engine, kernel-set and decl: the best N. For pairs: N a problem; by"
                " default, the shortlist."
            ),
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help=(
                "For tile-engine, kernel-set and decl: the fewest that keep every problem within"
                " this share of its oracle.  [default: 0.95]"
            ),
        ),
    ] = None,
    problems: Annotated[Path | None, typer.Option(metavar="F.csv", help="For pairs.")] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Export a version that failed on hardware, or a header that picks much worse.",
        ),
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Write a model's selector, or its best kernels. The version is then never pruned."""
    if (form == Format.PAIRS) != (problems is not None):
        raise WrongCall("--problems and --format pairs go only together")
    if within is not None and (top or form not in _OF_FEW_KERNELS or not 0 < within <= 1):
        raise WrongCall(
            "--within takes a share such as 0.95, for tile-engine, kernel-set or decl, without"
            " --top"
        )
    if form == Format.TILE_ENGINE and str(output) == "-":
        raise WrongCall("--format tile-engine writes one file a kernel, so --output names a folder")
    if top and form == Format.CPP:
        raise WrongCall(
            "to confine a header to N kernels, export those and pass them as --candidates"
        )
    from kernel_pipeline.api import Selector
    from kernel_pipeline.cli.questions import ask_by_file, tell_errors
    from kernel_pipeline.export.cpp.header import check_namespace
    from kernel_pipeline.export.exporter import USUAL_SHARE, Exporter
    from kernel_pipeline.export.pairs import pairs_of
    from kernel_pipeline.kernel_sets.folder import write_folder
    from kernel_pipeline.pipeline.candidates import read_candidates
    from kernel_pipeline.report.tables import curve_rows
    from kernel_pipeline.store.registry import changing_entry
    from kernel_pipeline.store.validations import condemnation
    from kernel_pipeline.store.workspace import Workspace

    check_namespace(namespace)
    place, selector = (
        Workspace.at(workspace),
        Selector.load(model, workspace, o.version_number(version)),
    )
    # A pairs file ships nothing: it asks for more timings.
    failed = condemnation(place, selector.key, selector.version)
    if failed and not force and form != Format.PAIRS:
        raise PipelineError(
            f"version {selector.version} of {selector.key} is not exported: it {failed.summary()}."
            " Name another with --version, or pass --force"
        )
    exporter = Exporter(place, selector, read_candidates(selector, candidates, place, warn))
    curve, warnings, errors = [], list[str](), list[str]()
    if form == Format.CPP:
        if not force:
            exporter.check_header()
        text, student = exporter.header(namespace), exporter.student
        summary = (
            f"it scores {student.shortlist} kernels, and has"
            f" {len(student.names) - student.shortlist} in reserve. Its efficiency:"
            f" {exporter.header_figure.describe()}"
        )
    elif problems:
        asked = ask_by_file(selector.reader, problems)
        places, errors = asked.given.places, asked.errors
        text, unanswered = pairs_of(
            selector, asked.fields, exporter.candidates, top or selector.shortlist_size
        )
        if len(unanswered) == len(places):
            tell_errors(errors)
            raise PipelineError(f"{problems}: no kernel can run any of these problems")
        warnings = [f"{places[row]}no kernel can run it, so it is left out" for row in unanswered]
        summary = f"{len(places) - len(unanswered):,} problems"
    else:
        choice = exporter.choose(top, within or USUAL_SHARE)
        curve, warnings = choice.curve, list(choice.warnings)
        if form == Format.TILE_ENGINE:
            configurations = exporter.tile_engine(choice)
            warnings += configurations.warnings
        elif form == Format.DECL:
            text, caveats = exporter.declarations(choice)
            warnings += caveats
        else:
            text = exporter.kernel_set(choice)
        summary = f"{len(choice.names)} kernels, by {choice.problems:,} problems"
    if caveat := selector.caveat:
        warnings.append(caveat)
    if os.access(place.root, os.W_OK):  # what cannot be written to is not pruned from here either
        with changing_entry(place, selector.key) as entry:
            entry.keep(selector.version)
    if form != Format.TILE_ENGINE:
        deliver(text, output)
    elif stale := write_folder(output, configurations.by_kernel):
        summary += f"; {len(stale):,} files of an earlier export are removed"
    for warning in warnings:
        warn(warning)
    tell(f"wrote {output} from {selector.key}, version {selector.version}: {summary}")
    if curve and str(output) != "-":
        show_table(curve_rows(curve))
    tell_errors(errors)
    raise typer.Exit(1 if errors else 0)

"""The `select` command."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, tell_errors, warn
from kernel_pipeline.runtime.errors import WrongCall

_PROBLEMS = (
    f"A table, or any file that `workload` reads. Each problem goes to its own model. {o.REPEATS}"
)


def select(
    model: o.ModelOrFileOption = None,
    problem: Annotated[
        list[str] | None,
        typer.Option(metavar="m=…,n=…,k=…", help=f"One problem; a GEMM also as MxNxK. {o.REPEATS}"),
    ] = None,
    problems: Annotated[list[Path] | None, typer.Option(metavar="F", help=_PROBLEMS)] = None,
    candidates: o.CandidatesOption = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Kernels for each problem.  [default: 1]")
    ] = None,
    shortlist: Annotated[
        bool,
        typer.Option(
            "--shortlist",
            help="As many kernels as it takes to reach 99% of the oracle on 9 problems in 10.",
        ),
    ] = False,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add a column that says why each kernel beat the next."),
    ] = False,
    max_workspace: Annotated[
        str | None,
        typer.Option(
            "--max-workspace",
            "--workspace-limit",
            metavar="SIZE",
            help="Only MIOpen solvers that fit this scratch memory: bytes, or as in 512MiB.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write the picks here.")
    ] = None,
    version: o.VersionOption = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Print the kernel to run on each problem, as CSV."""
    if bool(problem) == bool(problems):
        raise WrongCall("give either --problem or --problems")
    if shortlist and top:
        raise WrongCall("give either --top or --shortlist")
    most_bytes = None if max_workspace is None else _bytes_in(max_workspace)
    from kernel_pipeline.pipeline import select as use_case
    from kernel_pipeline.pipeline.output_kinds import PICKS
    from kernel_pipeline.problems.tables import read_problem_flags
    from kernel_pipeline.report.tables import cautions
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.models import record_of
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.at(workspace)
    selectors = use_case.load_models(
        opened, model, o.version_number(version), warn, only_one=not problems
    )
    readers = {key: selector.reader for key, selector in selectors.items()}
    if problems:
        from kernel_pipeline.libraries.workloads import read_problem_sets
        from kernel_pipeline.problems.routing import split_by_model

        sets = read_problem_sets(problems, readers.values())
        by_model, errors = split_by_model(readers, sets, warn, every_row=True)
    else:
        ((key, reader),) = readers.items()
        by_model, errors = {key: read_problem_flags(reader, problem or [], warn)}, []
    answers = {}
    unanswered = len(errors)
    for key, model_problems in by_model.items():
        selector = selectors[key]
        for warning in cautions(record_of(selector), shortlist=shortlist):
            warn(f"{key}: {warning}" if len(selectors) > 1 else warning)
        model_candidates = use_case.read_candidates(selector, candidates or (), opened, warn)
        count = selector.shortlist_size if shortlist else top or 1
        scratch = use_case.scratch_for(selector, warn, is_needed=most_bytes is not None)
        with observing(f"asking {key}"):
            answers[key] = use_case.select(
                selector,
                model_problems,
                model_candidates,
                count,
                explain=explain,
                scratch=scratch,
                most_bytes=most_bytes,
            )
        errors += answers[key].errors
        unanswered += answers[key].unanswered
    text = use_case.as_csv(answers, name_models=len(selectors) > 1)
    deliver(text, output, PICKS(text), Guard([*(problems or ()), *(candidates or ())], force))
    tell_errors(errors, unanswered)
    raise typer.Exit(1 if unanswered else 0)


def _bytes_in(size: str) -> float:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    # pydantic reads only as far as it can, and would take 1,5GB for one byte.
    if re.fullmatch(r"[0-9]*\.?[0-9]+ ?[A-Za-z]*", size):
        with suppress(ValidationError):
            return TypeAdapter(ByteSize).validate_python(size)
    raise WrongCall(f"--max-workspace takes bytes, or a size such as 512MiB or 0.6GB, not {size!r}")

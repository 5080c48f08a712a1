"""The `select` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, tell, warn
from kernel_pipeline.runtime.errors import WrongCall

_ERRORS_SHOWN = 20


def select(
    model: o.ModelOption = None,
    problem: Annotated[
        list[str] | None,
        typer.Option(metavar="m=…,n=…,k=…", help="One problem. It may be repeated."),
    ] = None,
    problems: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="One problem a row.")
    ] = None,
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
    output: Annotated[Path | None, typer.Option(metavar="F.csv")] = None,
    version: o.VersionOption = None,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Print the kernels to run, as CSV."""
    if bool(problem) == bool(problems):
        raise WrongCall("give either --problem or --problems")
    if shortlist and top:
        raise WrongCall("give either --top or --shortlist")
    from kernel_pipeline.api import Selector
    from kernel_pipeline.pipeline import questions
    from kernel_pipeline.pipeline import select as use_case
    from kernel_pipeline.store.status import cautions
    from kernel_pipeline.store.workspace import Workspace

    selector = Selector.load(model, workspace, o.version_number(version))
    if problems:
        asked = questions.read_problem_file(selector.reader, problems, warn)
    else:
        asked = questions.read_problem_flags(selector.reader, problem or [], warn)
    for warning in cautions(Workspace.at(workspace), selector.record, shortlist=shortlist):
        warn(warning)
    chosen = questions.read_candidates(selector, candidates, Workspace.at(workspace), warn)
    count = selector.shortlist_size if shortlist else top or 1
    answers = use_case.select(selector, asked, chosen, count, explain=explain)
    deliver(answers.csv, output)
    tell_errors(answers.errors, answers.unanswered)
    raise typer.Exit(1 if answers.unanswered else 0)


def tell_errors(errors: list[str], total: int | None = None) -> None:
    """Prints the first few of `total` errors."""
    for error in errors[:_ERRORS_SHOWN]:
        tell(f"error: {error}")
    if (more := (total or len(errors)) - min(len(errors), _ERRORS_SHOWN)) > 0:
        tell(f"error: and {more:,} more problems have no answer")

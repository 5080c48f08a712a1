"""The `select` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, warn
from kernel_pipeline.runtime.errors import WrongCall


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
    """The kernels to run, as CSV."""
    if bool(problem) == bool(problems):
        raise WrongCall("give either --problem or --problems")
    if shortlist and top:
        raise WrongCall("give either --top or --shortlist")
    from kernel_pipeline.api import Selector
    from kernel_pipeline.cli.questions import answer_table, ask_by_file, ask_by_flag, tell_errors
    from kernel_pipeline.pipeline.candidates import read_candidates
    from kernel_pipeline.runtime.encoding import take
    from kernel_pipeline.runtime.explain import explanations
    from kernel_pipeline.store.status import cautions
    from kernel_pipeline.store.workspace import Workspace

    selector = Selector.load(model, workspace, o.version_number(version))
    asked = (
        ask_by_file(selector.reader, problems)
        if problems
        else ask_by_flag(selector.reader, problem or [])
    )
    fields, places = asked.fields, asked.given.places
    for warning in cautions(Workspace.at(workspace), selector.record, shortlist=shortlist):
        warn(warning)
    chosen = read_candidates(selector, candidates, Workspace.at(workspace), warn)
    count = selector.shortlist_size if shortlist else top or 1
    ranked = selector.rank_fields(fields, chosen, count + explain)
    if explain and len(ranked):
        ranked["explanation"] = explanations(selector.model, fields, chosen, ranked)
        ranked = ranked[ranked["rank"] <= count]
    deliver(answer_table(asked.given, ranked), output)
    unanswered = sorted(set(range(len(places))) - set(ranked["problem"]))
    unfit = [
        places[row] + selector.why_nothing_fits(take(fields, [row]), chosen)
        for row in unanswered[:20]
    ]
    tell_errors(asked.errors + unfit, len(asked.errors) + len(unanswered))
    raise typer.Exit(1 if unanswered or asked.errors else 0)

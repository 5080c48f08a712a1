"""The MIOpenDriver commands that time each problem's shortlist."""

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.miopen.picks import can_name, driver_words, solver_of
from kernel_pipeline.libraries.picks import PicksRequest, Tally, in_order, ranked_problems
from kernel_pipeline.libraries.scripts import is_script as is_replaceable
from kernel_pipeline.libraries.scripts import script_of

__all__ = ["can_name", "is_replaceable", "write"]
# Unlike a Find, the immediate mode of --solution changes none of the user's databases.
_TIMING = ("--time", 1, "--verify", 1, "--iter", 20)


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    commands = []
    for problem in in_order(ranked_problems(request, tally, can_name, top=None)):
        if words := driver_words(problem):
            commands += [
                (*words, "--solution", solver_of(pick), *_TIMING) for pick in problem.ranked
            ]
            tally.written.append(problem)
        else:
            tally.leave_out(problem.place, "MIOpenDriver cannot be given its type or its options")
    return tally.to_time(script_of("Each line times one solver on one problem.", commands))

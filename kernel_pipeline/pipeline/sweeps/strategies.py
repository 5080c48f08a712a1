"""How a sweep chooses pairs. A strategy is one function and one row of `STRATEGIES`.

It yields rounds of tasks, and each round is measured before it is asked for the next. It builds,
times and writes nothing itself.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.runner import Task
from kernel_pipeline.pipeline.sweeps.journal import Results
from kernel_pipeline.pipeline.sweeps.request import SweepPlan
from kernel_pipeline.workspace.workspace import Workspace

Rounds = Generator[list[Task], None, None]


class Strategy(NamedTuple):
    choose: Callable[[Workspace, SweepPlan, Results | None, Observer], Rounds]
    """The results grow between rounds. None means that none will come, as under `--pairs`."""
    absent: str | None = None
    """What it means that the drop has no row for a pair, as its sidecar states it."""
    samples_kernels: bool = False
    """Whether it may leave some of the plan's kernels untimed."""


def _every_candidate(
    workspace: Workspace, plan: SweepPlan, results: Results | None, observer: Observer
) -> Rounds:
    yield plan.tasks


def _within_budget(
    workspace: Workspace, plan: SweepPlan, results: Results | None, observer: Observer
) -> Rounds:
    from kernel_pipeline.pipeline.sweeps.budget import search_space  # a slow import

    budget = plan.request.budget or 0
    space = search_space(workspace, plan)
    if results is None:
        yield space.next_tasks(budget, {})
    else:
        yield from space.rounds(budget, results, observer)


STRATEGIES = {
    "all": Strategy(_every_candidate),
    "shortlist": Strategy(_every_candidate, absent="unlikely"),
    # A budget favours fast kernels, and its drop must not pass for a table of the best few.
    "budget": Strategy(_within_budget, absent="untried", samples_kernels=True),
}

"""Chooses the kernels that a pick is timed against."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernel_pipeline.runtime.rules import EXPECTED_TO_FAIL, WRONG_RESULTS
from kernel_pipeline.runtime.selector import Selector

_FASTEST = 3
_SLOWER = 3


def eligible(selector: Selector, fields: Mapping[str, Any]) -> list[str]:
    """Lists the kernels that may be a problem's oracle, the fastest by prediction first.

    No rule bars them there. A mere guess that a kernel fails is on trial too, so it bars only one
    that never worked.
    """
    candidates = selector.choose(None)
    grid = selector.grid(selector.read_problem(fields), candidates)
    barred = ~np.isin(candidates.positions, selector.model.proven)
    for rule, mask in grid.objections.items():
        if rule != EXPECTED_TO_FAIL:
            barred |= mask[0]
    order = np.argsort(grid.log_ms[0], kind="stable")
    return [candidates.names[column] for column in order[~barred[order]]]


def barred_as_wrong(selector: Selector, fields: Mapping[str, Any]) -> set[str]:
    """Gives the kernels whose output cannot be trusted on a problem."""
    candidates = selector.choose(None)
    objections = selector.grid(selector.read_problem(fields), candidates).objections
    return set(candidates.name_column[objections[WRONG_RESULTS][0]])


def recorded_ms(selector: Selector, identity: int) -> dict[str, float]:
    """Gives the times that the model keeps of one of its problems, by kernel."""
    timings = selector.model.timings
    (place,) = timings.find(np.array([identity]))
    rows = range(*timings.starts[place : place + 2]) if place >= 0 else ()
    names = selector.model.kernels.names
    return {names[timings.kernel[row]]: float(timings.ms[row]) for row in rows}


def some_rivals(
    names: list[str], recorded: Mapping[str, float], uses: Counter[str], seed: int
) -> list[str]:
    """Gives the fastest few by the record, in order, and a few others, as the record may be false.

    The others are those with the fewest `uses`, which it adds to: a sample meets as many as it can.
    """
    ranked = sorted(names, key=lambda name: recorded.get(name, np.inf))
    others = ranked[_FASTEST:]
    shuffled = [others[place] for place in np.random.default_rng(seed).permutation(len(others))]
    slower = sorted(shuffled, key=lambda name: uses[name])[:_SLOWER]
    uses.update(slower)
    return [*ranked[:_FASTEST], *slower]

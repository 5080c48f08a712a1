"""Gives a header the measured winners: those that `select` gives, and those that beat its picks."""

from dataclasses import replace
from functools import partial

import numpy as np

from kernel_pipeline.export.cpp.student import Student
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns, chunks, row_count, take
from kernel_pipeline.runtime.selector import Selector

MOST_WINNERS = 10_000


def with_winners(
    student: Student, selector: Selector, measured: Columns, candidates: Candidates
) -> tuple[Student, int]:
    """Adds a table of the winners that save most time. Also counts those that it leaves out."""
    count = row_count(measured) if len(selector.model.timings.ms) else 0
    found = []
    for rows in chunks(count, len(candidates.names)):
        found += _winners(student, selector, take(measured, rows), candidates)
    kept = sorted(found, reverse=True)[:MOST_WINNERS]
    spare = sorted({name for _, _, name in kept} - set(student.names))
    places = {name: place for place, name in enumerate([*student.names, *spare])}
    table = dict(sorted((key, places[name]) for _, key, name in kept))
    return replace(student, spare=spare, winners=table), len(found) - len(kept)


def _winners(
    student: Student, selector: Selector, fields: Columns, candidates: Candidates
) -> list[tuple[float, tuple[float, ...], str]]:
    """Lists the time saved, the problem's key and the kernel of each that the student misses."""
    grid = selector.grid(fields, candidates)
    columns = {name: column for column, name in enumerate(candidates.names)}
    picks = student.picks(fields)
    full = grid.log_ms.argmin(axis=1)
    own = np.array([columns[name] if name else full[row] for row, name in enumerate(picks)])
    beating = partial(selector.model.timings.winners, grid.ids, candidates.positions, grid.log_ms)
    winners = beating(full) | beating(own)
    keys = student.lookup_keys(fields)
    return [
        (np.exp(each.pick_log_ms) - np.exp(each.log_ms), keys[row], candidates.names[each.column])
        for row, each in winners.items()
        if candidates.names[each.column] != picks[row]
    ]

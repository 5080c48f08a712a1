"""Reads a user's problems and candidates for a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.problems.files import parse_problems, read_problems
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.problems.routing import Share, route
from kernel_pipeline.problems.workload import Kind
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import NothingFits, PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.workspace import Workspace

Lists = Sequence[tuple[str, ProblemList]]
"""Each list, after the words that open a message about it."""


@dataclass(frozen=True)
class Asked:
    """The problems that could be read, as given and as typed fields."""

    given: ProblemList
    fields: dict[str, np.ndarray]
    errors: list[str]
    """One for each problem that could not be read."""
    rows: Sequence[int] = ()
    """The position of each problem among all that were given."""


def read_problem_flags(reader: ProblemReader, texts: list[str], warn: Warn) -> Asked:
    """Reads each `--problem`. Any fault in one is a wrong call."""
    try:
        given = parse_problems(texts, reader.needed)
        question = reader.read(given.columns, len(given.places))
        fields = question.whole(given.places)
    except PipelineError as error:
        kind = NothingFits if isinstance(error, NothingFits) else WrongCall
        raise kind(f"--problem: {error}") from None
    for note in question.notes:
        warn(f"--problem: {note}")
    return Asked(given, fields, [], range(len(given.places)))


def read_problem_files(reader: ProblemReader, paths: Sequence[Path], warn: Warn) -> Asked:
    """Reads one model's problems from files. A fault in a row costs only that row."""
    return read_listed(reader, lists_in(paths, reader.words), warn)


def read_listed(reader: ProblemReader, lists: Lists, warn: Warn) -> Asked:
    found, errors = share_out({"": reader}, lists, warn)
    return replace(found[""], errors=[*errors, *found[""].errors])


def lists_in(paths: Sequence[Path], words: Sequence[str]) -> Lists:
    return [(f"{path}: ", read_problems(path, words)) for path in paths]


def words_of(readers: Mapping[str, ProblemReader]) -> list[str]:
    return list(dict.fromkeys(word for reader in readers.values() for word in reader.words))


def share_out(
    readers: Mapping[str, ProblemReader], lists: Lists, warn: Warn, *, every_row: bool = False
) -> tuple[dict[str, Asked], list[str]]:
    """Gives each model its own problems of the lists. Also gives the errors that are of no model.

    With `every_row`, only a list with counts of calls may have rows that no model is for.
    """
    parts: dict[str, list[Asked]] = {}
    errors: list[str] = []
    unserved: list[str] = []
    start = 0
    for origin, given in lists:
        found, own_errors = _share_one(readers, given, origin, warn, every_row)
        # A program makes many calls that no model is for.
        (errors if found or not given.count_column else unserved).extend(own_errors)
        for key, asked in found.items():
            parts.setdefault(key, []).append(replace(asked, rows=[start + n for n in asked.rows]))
        start += len(given.places)
    if not parts:
        raise PipelineError("; ".join([*errors, *unserved]))
    for cause in unserved:
        warn(cause)
    return {key: own[0] if len(own) == 1 else _joined(own) for key, own in parts.items()}, errors


def _joined(parts: Sequence[Asked]) -> Asked:
    return Asked(
        ProblemList.joined([each.given for each in parts]),
        {name: np.concatenate([each.fields[name] for each in parts]) for name in parts[0].fields},
        [error for each in parts for error in each.errors],
        [row for each in parts for row in each.rows],
    )


def _share_one(
    readers: Mapping[str, ProblemReader],
    given: ProblemList,
    origin: str,
    warn: Warn,
    every_row: bool,
) -> tuple[dict[str, Asked], list[str]]:
    for note in given.notes:
        warn(origin + note)
    for row, fault in list(given.count_faults().items())[:3]:
        warn(origin + given.places[row] + fault)
    errors = [origin + each for each in given.broken]
    with errors_name(origin.removesuffix(": ")):
        routing = route(given, readers)
        is_workload = bool(given.count_column) if every_row else routing.is_workload
        if len(readers) == 1 and given.is_table and not (is_workload and routing.models):
            # All of it is meant for this model, whose reader says what is wrong with each row.
            ((key, reader),) = readers.items()
            rows = range(len(given.places))
            asked = ask(reader, given, rows, given.problem_columns, origin, warn)
            return {key: _without_unserved(asked, routing.unserved)}, errors
        routing.check_is_clear()
        unserved = some_of(routing.unserved, 20)
        if not routing.models:
            return {}, ["; ".join([origin + _why_none(readers, unserved), *given.broken[:5]])]
        if unserved and is_workload:
            warn(f"{origin}left out, with no model here: {unserved}")
        elif unserved:
            errors.append(f"{origin}there is no model for {unserved}")
        for remark in routing.remarks():
            warn(origin + remark)
        # A program makes many calls that no model is for. In any other list, each is an error.
        mixed = bool(given.count_column)
        return {
            key: ask(readers[key], given, *routing.question(key), origin, warn, mixed=mixed)
            for key in routing.models
        }, errors


def _without_unserved(asked: Asked, unserved: Sequence[Share]) -> Asked:
    """Turns each problem of another kind than the model's into an error."""
    kinds = {row: share.kind for share in unserved for row in share.rows}
    errors = {
        n: f"{asked.given.places[n]}there is no model for {kinds[row]}"
        for n, row in enumerate(asked.rows)
        if row in kinds
    }
    if not errors:
        return asked
    kept = [n for n in range(len(asked.rows)) if n not in errors]
    return replace(
        asked,
        given=asked.given.take(kept),
        fields=take(asked.fields, np.array(kept, int)),
        errors=[*asked.errors, *errors.values()],
        rows=[asked.rows[n] for n in kept],
    )


def ask(
    reader: ProblemReader,
    given: ProblemList,
    rows: Sequence[int],
    columns: Mapping[str, Sequence[str]],
    origin: str,
    warn: Warn,
    *,
    mixed: bool = False,
) -> Asked:
    """Reads some `rows` of a list from their `columns`. Each message opens with `origin`.

    In a `mixed` list, a computation that the model never saw is left out, and is no error.
    """
    question = reader.read(columns, len(rows))
    for note in question.notes:
        warn(origin + note)
    faults = {n: given.places[rows[n]] + why for n, why in sorted(question.faults.items())}
    if mixed and (foreign := [faults.pop(n) for n in sorted(question.foreign)]):
        count = counted(len(foreign), "problem")
        warn(f"{origin}left out {count} with no model, such as {foreign[0]}")
    errors = [origin + fault for fault in faults.values()]
    sound = [rows[place] for place in question.rows]
    own = replace(given.take(sound), places=[origin + given.places[row] for row in sound])
    return Asked(own, question.fields, errors, sound)


def own_part(reader: ProblemReader, given: ProblemList, origin: str, warn: Warn) -> Asked | None:
    """Reads the problems of a mixed list that suit one model. None if it has none."""
    with errors_name(origin.removesuffix(": ")):
        routing = route(given, {"": reader})
        if not routing.models:
            return None
        asked = ask(reader, given, *routing.question(""), origin, warn, mixed=True)
        return asked if asked.rows or asked.errors else None


def calls_in(asked: Asked, reader: ProblemReader) -> Calls:
    """Adds up the calls of each problem. A bad row raises, since every total would be wrong."""
    given = asked.given
    faults = [given.places[row] + why for row, why in given.count_faults().items()]
    if errors := [*asked.errors, *faults]:
        raise PipelineError(some_of(errors))
    return Calls.of(asked.fields, given.counts, reader.op)


def _why_none(readers: Mapping[str, ProblemReader], unserved: str) -> str:
    if not unserved:
        return "no problem can be read"
    kinds = dict.fromkeys(str(Kind(**reader.key)) for reader in readers.values())
    return f"none of its problems is of {some_of(kinds)}. It has {unserved}"


def read_candidates(
    selector: Selector, given: Sequence[str], workspace: Workspace, warn: Warn
) -> Candidates:
    """Reads candidates from a user's files or named kernel sets. None gives the model's own."""
    if not given:
        return selector.choose(None)
    key = selector.features.key
    context = context_of(key.op_type, key.dtype, key.layout, selector.features.device.arch)
    chosen = selector.choose(read_kernels(workspace, given, context, warn, selector.proven))
    for reason, passed in chosen.passed_over.items():
        warn(f"{some_of(given)}: not ranked ({reason}): {some_of(passed)}")
    return chosen

"""What a comparison found, in words: for a terminal, a pull request, the checks and the report."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernel_pipeline.common.text import (
    as_code,
    change_text,
    exact_percent,
    figure,
    milliseconds,
    percent,
)
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.timings.comparing.record import (
    BestTimes,
    Changes,
    Failing,
    KernelShift,
    ModelChanges,
    OneSide,
    Shift,
)
from kernel_pipeline.workspace.snapshot import ModelSnapshot
from kernel_pipeline.workspace.speed_history import Night, SpeedHistory

Quote = Callable[[str], str]
"""Sets a user's text apart from ours."""
_MOST_ROWS = 10
_MOST_PROBLEMS = 5
_MOST_CAUSES = 3
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]


class Section(NamedTuple):
    """One model's findings. The first sentence is the answer."""

    sentences: list[str]
    tables: list[Table]
    remarks: list[str]


def section_of(model: ModelChanges, quote: Quote = str) -> Section:
    sentences = [_best_sentence(model)]
    sentences += [_sentence(_cause(shift, quote)) for shift in model.all_kernels]
    if model.pairs and not (model.slower or model.faster):
        beyond = "beyond that" if model.all_kernels else "beyond the noise"
        sentences.append(f"No kernel moved {beyond}, of {model.kernels:,}.")
    tables = [
        _listed("Slower", [_kernel_row(shift, quote) for shift in model.slower]),
        _listed("Faster", [_kernel_row(shift, quote) for shift in model.faster]),
        _listed("Now failing", [_failing_row(failing, quote) for failing in model.now_failing]),
        Table("The best times that moved most", _problem_rows(model, quote)),
    ]
    remarks = [
        *_one_side("old", model.only_old, quote),
        *_one_side("new", model.only_new, quote),
        *map(_sentence, model.notes),
    ]
    if model.now_working:
        remarks.append(f"{counted(model.now_working, 'pair')} that failed before can now run.")
    if model.noise is not None:
        source = "their repeats" if model.noise_from == "repeats" else "their scatter"
        pairs = counted(model.pairs, "pair", "was")
        remarks.append(f"{pairs} matched. By {source}, a pair's noise is {percent(model.noise)}.")
    return Section(sentences, [table for table in tables if table.rows], remarks)


def closing_lines(changes: Changes, quote: Quote = str) -> list[str]:
    """Says what concerns all models, and last whether the limit was passed."""
    lines = [
        f"Only the {side} side has {some_of(map(quote, keys))}."
        for side, keys in (("old", changes.only_old), ("new", changes.only_new))
        if keys
    ]
    if (total := changes.total) and len(changes.models) > 1:
        lines.append(
            f"Over all models the workload takes {milliseconds(total.new_ms)}, and took"
            f" {milliseconds(total.old_ms)}: {change_text(total.ratio)}."
        )
    if changes.limit is None:
        return lines
    limit = exact_percent(changes.limit)
    over = [model for model in changes.models if model.key in changes.over_limit]
    for model in over[:_MOST_ROWS]:
        which = f" in {quote(model.key)}" if len(changes.models) > 1 else ""
        lines.append(f"Over the limit of {limit}{which}: {_causes(model, changes.limit, quote)}.")
    return lines if over else [*lines, f"Within the limit of {limit}."]


def markdown(changes: Changes) -> str:
    """Writes a comment for a pull request, with the models that passed the limit first."""
    if changes.limit is None:
        title = "Kernel timings"
    else:
        title = "Kernels got slower" if changes.over_limit else "No slowdown past the limit"
    blocks = [f"### {title}", f"{as_code(changes.new)} against {as_code(changes.old)}."]
    blocks += closing_lines(changes, as_code)
    models = sorted(changes.models, key=lambda model: model.key not in changes.over_limit)
    for shown, model in enumerate(models):
        sentences, tables, remarks = section_of(model, as_code)
        part = [f"#### {as_code(model.key)}", " ".join(sentences)]
        for table in tables:
            lines = [table.rows[0], ["---"] * len(table.rows[0]), *(r.values() for r in table.rows)]
            cells = ((cell.replace("|", r"\|") for cell in line) for line in lines)
            part += [f"**{table.title}**", "\n".join(f"| {' | '.join(row)} |" for row in cells)]
        part += filter(None, [" ".join(remarks)])
        if sum(map(len, [*blocks, *part])) > _LONGEST_COMMENT:
            blocks.append(f"There is no room for {counted(len(models) - shown, 'more model')}.")
            break
        blocks += part
    return "\n\n".join(blocks) + "\n"


# A workspace's drops


def slowdown_line(history: SpeedHistory, night: Night) -> str:
    assert night.changes
    first = history.nights[night.began or 0]
    since = "" if first is night else f", starting with {first.name}"
    only_fails = all(isinstance(cause, Failing) for cause in night.changes.over(history.limit))
    causes = _causes(night.changes, history.limit)
    return f"{_label(night)} is {'worse' if only_fails else 'slower'} than before{since}: {causes}"


def _standing_line(history: SpeedHistory, night: Night) -> str:
    line = slowdown_line(history, night)
    if night.standing_pairs == night.slowed_pairs:
        return line
    pairs = out_of(night.standing_pairs, night.slowed_pairs, "slow pair", "was")
    return f"{line}. {pairs} not timed since"


def speed_line(model: ModelSnapshot) -> str | None:
    """Answers "did anything get slower?" for a model, if it has drops to compare."""
    history = model.speed_history
    if history and history.slowdowns:
        worst_first = sorted(history.slowdowns, key=lambda night: -(night.ratio or 1))
        lines = [_standing_line(history, night) for night in worst_first[:_MOST_CAUSES]]
        if rest := [night.name for night in worst_first[_MOST_CAUSES:]]:
            lines.append(f"{some_of(rest, 3)} also got worse")
        return ". ".join(lines)
    if not (history and model.is_speed_current and (night := history.last_compared)):
        return None
    assert night.changes
    if acceptance := model.state.accepted.get(night.drop):
        what = (
            slowdown_line(history, night)
            if night.slowed_pairs
            else f"{_label(night)} is still slower"
        )
        return f"{what}. That is accepted: {acceptance.reason}"
    changes, best = night.changes, night.changes.best
    found = []
    if best:
        problems = counted(changes.problems, "problem")
        found.append(f"{_best_words(best)} on {problems}")
    found += [_cause(shift, str) for shift in changes.slower[:1]]
    found += [_cause(failing, str) for failing in changes.now_failing[:1]]
    limit = exact_percent(history.limit)
    return f"{_label(night)} has no slowdown past {limit}{': ' * bool(found)}{'; '.join(found)}"


def night_rows(model: ModelSnapshot) -> list[dict[str, str]]:
    """Lists the drops that were compared with earlier ones, newest first."""
    rows = []
    for night in reversed(model.speed_history.nights if model.speed_history else []):
        verdict = "slower" if night.stands else "slower then" if night.slowed_pairs else ""
        if acceptance := model.state.accepted.get(night.drop):
            verdict = f"accepted on {acceptance.time:%Y-%m-%d}: {acceptance.reason}"
        if night.ratio or verdict:
            rows.append(
                {
                    "file": night.name,
                    "measured": f"{night.time:%Y-%m-%d %H:%M}",
                    "toolchain": night.toolchain or "–",
                    "best times, new / old": f"{night.ratio:.3f}×" if night.ratio else "–",
                    "past the limit": verdict or "no",
                }
            )
    return rows


def _label(night: Night) -> str:
    return night.name + (f" ({night.toolchain})" if night.toolchain else "")


# Parts of sentences


def _causes(model: ModelChanges, limit: float, quote: Quote = str) -> str:
    causes = [_cause(cause, quote) for cause in model.over(limit)]
    more = len(causes) - _MOST_CAUSES
    return "; ".join(causes[:_MOST_CAUSES]) + (f"; and {more:,} more" if more > 0 else "")


def _cause(cause: BestTimes | Shift | Failing, quote: Quote) -> str:
    if isinstance(cause, BestTimes):
        return _best_words(cause)
    if isinstance(cause, Failing):
        what = "is now wrong" if cause.wrong == cause.problems else "now fails"
        return f"{quote(cause.kernel)} {what} on {counted(cause.problems, 'problem')}"
    who = (
        f"{quote(cause.kernel)} is" if isinstance(cause, KernelShift) else "nearly all kernels are"
    )
    extent = f" on {_extent(cause, quote)}" if cause.problems < cause.of_problems else ""
    return f"{who} {change_text(cause.ratio)}{extent}"


def _best_words(best: BestTimes) -> str:
    subject = "the workload is" if best.calls else "the best times are"
    if abs(best.ratio - 1) < 0.0005:
        return f"{subject} unchanged"
    is_noise = best.interval and best.interval[0] <= 1 <= best.interval[1]
    return f"{subject} {change_text(best.ratio)}{' (within the noise)' if is_noise else ''}"


def _best_sentence(model: ModelChanges) -> str:
    if (best := model.best) is None:
        return "No problem has a time on both sides."
    details = [f"{best.ratio:.3f}×"]
    if best.interval:
        details[0] += " (95% interval {:.3f} to {:.3f})".format(*best.interval)
    if best.old_ms and best.new_ms:
        details.append(f"from {figure(best.old_ms)} to {milliseconds(best.new_ms)}")
    if best.calls:
        details.append(f"in total over {percent(best.calls)} of its calls")
    else:
        details.append(f"as the geometric mean of {counted(model.problems, 'problem')}")
    return _sentence(f"{_best_words(best)}: {', '.join(details)}")


def _extent(shift: Shift, quote: Quote) -> str:
    if shift.problems == shift.of_problems:
        return counted(shift.problems, "problem")
    where = f", where {quote(shift.where)}" if shift.where else ""
    return f"{shift.problems:,} of {shift.of_problems:,} problems{where}"


def _kernel_row(shift: KernelShift, quote: Quote) -> dict[str, str]:
    return {
        "kernel": quote(shift.kernel),
        "new / old": f"{shift.ratio:.2f}×",
        "on": _extent(shift, quote),
        "was best on": f"{shift.wins:,}",
    }


def _failing_row(failing: Failing, quote: Quote) -> dict[str, str]:
    return {
        "kernel": quote(failing.kernel),
        "problems": f"{failing.problems:,}",
        "wrong results": f"{failing.wrong:,}",
        "such as": quote(failing.example),
        "was best on": f"{failing.wins:,}",
    }


def _problem_rows(model: ModelChanges, quote: Quote) -> list[dict[str, str]]:
    slower = [change for change in model.changed_problems if change.ratio > 1]
    faster = [change for change in model.changed_problems if change.ratio < 1]
    shown = [*slower[:_MOST_PROBLEMS], *faster[:_MOST_PROBLEMS]]
    if model.all_kernels and all(
        abs(c.ratio / model.all_kernels[0].ratio - 1) < 0.05 for c in shown
    ):
        return []  # they only repeat what all kernels did
    rows = []
    for change in shown:
        is_same = change.new_kernel == change.old_kernel
        row = {
            "problem": quote(change.problem),
            "old ms": figure(change.old_ms),
            "new ms": figure(change.new_ms),
            "new / old": f"{change.ratio:.2f}×",
            "fastest now": "the same" if is_same else quote(change.new_kernel),
        }
        if not all(other.confirmed for other in shown):
            row["confirmed"] = "yes" if change.confirmed else "no: time it again"
        rows.append(row)
    return rows


def _listed(title: str, rows: Sequence[dict[str, str]]) -> Table:
    first = f", the first {_MOST_ROWS} of {len(rows):,} kernels" if len(rows) > _MOST_ROWS else ""
    return Table(title + first, list(rows[:_MOST_ROWS]))


def _one_side(name: str, side: OneSide, quote: Quote) -> list[str]:
    parts = [counted(side.pairs, "pair")]
    if side.problems:
        parts.append(counted(side.problems, "problem"))
    if side.kernels:
        names = some_of(map(quote, side.kernels), 3)
        parts.append(f"{counted(len(side.kernels), 'kernel')} ({names})")
    return [f"On the {name} side only: {', '.join(parts)}."] if side.pairs else []


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."

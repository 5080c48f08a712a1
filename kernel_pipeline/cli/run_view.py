"""What `run` prints: what changed, each thing once, and what to do next."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from kernel_pipeline.cli import views
from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.report.status import unused_baselines
from kernel_pipeline.report.tables import validation_remarks
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.run import RunResult
    from kernel_pipeline.timings.summary import Summary

_MOST_FILES = 3
_MOST_MODELS = 9
_MOST_LINES = 5
_MOST_REMARKS = 8
_MOST_ALARMS = 15
# So that each of several models takes one line of 80 columns.
_FEW_COLUMNS = ("model", "problems", "held-out mean", "on hardware")
_NUMBER = re.compile(r"(?<!\w)\d[\d,.]*")
# Each of these is said in full, and no lesser remark takes its place.
_ALARMS = ["damaged", "do_not_ship", "wrong_results", "slowdown", "export_failed"]
_ALARMS += ["exports_incomplete", "comparison_failed"]
# These ask nothing of the user, or were said while the model was trained.
_LEFT_TO_STATUS = {"header", "fixed_ranking", "fixed_first", "nearest_first", "no_source"}
_LEFT_TO_STATUS |= {"one_kernel", "shortlisted_problems", "unscored_problems", "winners_only"}
_LEFT_TO_STATUS |= {"last_decision", "unknown_source", "unchecked_lead", "unused_drop"}
_LEFT_TO_STATUS |= {"inferred_tiling"}


def show_ingested(result: "RunResult", *, verbose: bool = False) -> None:
    for replacement in result.replacements:
        for name, copy in replacement.removed.items():
            tell(f"replaced the earlier {name}; {copy} keeps a copy")
        for name in replacement.linked:
            tell(f"the earlier {name} counts no more; it lies behind a link, so it is not deleted")
        for name, why in replacement.kept.items():
            warn(f"kept the earlier {name}: {why}")
    files = result.files
    read = [(file.name, file.summary) for file in files if file.summary]
    if verbose or len(read) <= _MOST_FILES:
        for name, summary in read:
            show(f"{name}: " + "\n  ".join(summary.lines(brief=not verbose)))
    else:
        rows = counted(sum(summary.rows for _, summary in read), "row")
        valid = sum(summary.valid_rows for _, summary in read)
        show(f"{counted(len(read), 'file')}: {rows}, {valid:,} valid")
        _show_invalid_rows(read)

    copies = [(file.name, f"the same drop as {file.same_as}") for file in files if file.same_as]
    corrections = [
        (file.name, f"corrects {some_of(file.corrects)}, which is left out")
        for file in files
        if file.corrects
    ]
    warnings = [(name, text) for name, summary in read for text in summary.warnings]
    for write, said in ((show, copies), (show, corrections), (warn, warnings)):
        _say_once(write, said, "file", verbose=verbose)
    show_refusals(result, verbose=verbose)


def _show_invalid_rows(read: Sequence[tuple[str, "Summary"]]) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, summary in read:
        for cause, count in summary.failures.items():
            counts[cause][name] = count
    commonest = sorted(counts, key=lambda cause: -counts[cause].total())
    for cause in commonest[:_MOST_LINES]:
        files = some_of((name for name, _ in counts[cause].most_common()), _MOST_FILES)
        show(f"  not valid: {counts[cause].total():,} × {cause}, in {files}")
    if rest := commonest[_MOST_LINES:]:
        show(f"  and {counted(len(rest), 'rarer cause')}")


def show_refusals(result: "RunResult", *, verbose: bool = False) -> None:
    refused = [file for file in result.files if file.refusal is not None]
    for file in refused[: None if verbose else _MOST_ALARMS]:
        tell(f"error: {file.name} is refused: {file.refusal}")
    if not verbose and (more := len(refused) - _MOST_ALARMS) > 0:
        tell(
            f"error: {counted(more, 'more file', 'is')} refused; `kernel-pipeline status` says why"
        )


def show_run(result: "RunResult", *, verbose: bool) -> None:
    snapshot = result.snapshot
    models = [model for model in snapshot.models if model.key in result.touched]
    remarked: list[str] = []
    is_alone = len(result.verdicts) == 1  # of several, the table of models has the figures
    for verdict in result.verdicts:
        if verbose or (is_alone and verdict.status != "passed" and not verdict.decides_nothing):
            views.show_validation(verdict, brief=not verbose)
            remarked += validation_remarks(verdict)
        elif is_alone:
            show(verdict.summary())
    show_decisions(result, verbose=verbose)
    if verbose or not snapshot.models:
        views.show_models(snapshot)
    else:
        for note in unused_baselines(snapshot):
            warn(note)
        _show_briefly(models, remarked)
    if any(map(views.has_slowdown, models)):
        which = " --model KEY" if sum(map(views.has_slowdown, snapshot.models)) > 1 else ""
        show(f'If a change is meant, say so: `kernel-pipeline accept{which} --reason "…"`')
    if models:
        show("`kernel-pipeline status` and `kernel-pipeline report` say more.")
    elif snapshot.models and result.succeeded:
        show(f"{counted(len(snapshot.models), 'model', 'is')} up to date.")
        _show_what_still_waits(snapshot)
    show_failures(result)


def _show_what_still_waits(snapshot: Snapshot) -> None:
    states = Counter(drop.status for drop in snapshot.drops)
    waiting = [
        f"{counted(count, 'file', 'is')} {state}"
        for state, count in states.items()
        if state in ("refused", "quarantined")
    ]
    if slow := sum(map(views.has_slowdown, snapshot.models)):
        waiting.append(f"{counted(slow, 'model', 'has')} a slowdown")
    if waiting:
        show(f"But {', and '.join(waiting)}: see `kernel-pipeline status`.")


def show_decisions(result: "RunResult", *, verbose: bool = False) -> None:
    for write, is_refusal in ((tell, False), (warn, True)):
        said = (
            (key, decision.describe())
            for key, decision in result.decisions
            if (decision.action == "refused") == is_refusal
        )
        _say_once(write, said, "model", most=_MOST_ALARMS, verbose=verbose)
    news = {*result.added, *(file.name for file in result.files)}
    if paths := [path for path in result.quarantined if verbose or path in news]:
        names = some_of(paths, len(paths) if verbose else _MOST_FILES)
        warn(f"{names} {agreeing(len(paths), 'is')} in quarantine until `kernel-pipeline release`")


def show_failures(result: "RunResult") -> None:
    for failure in dict.fromkeys(result.failures):
        tell(f"error: {failure}")


def _show_briefly(models: Sequence[ModelSnapshot], remarked: Sequence[str]) -> None:
    if not models:
        return
    largest = sorted(models, key=lambda model: -model.served.pairs if model.served else 0)
    shown = {model.key for model in largest[:_MOST_MODELS]}
    show()
    rows = [views.model_row(model) for model in models if model.key in shown]
    show_table([{name: row[name] for name in _FEW_COLUMNS} for row in rows] if rows[1:] else rows)
    more = len(models) - len(shown)
    show(f"and {counted(more, 'smaller model')}" if more else "")
    lines = [
        (model.key, kind, text)
        for model in models
        for kind, text in views.model_lines(model)
        if kind not in _LEFT_TO_STATUS and text not in remarked
    ]
    is_one = len(models) == 1
    alarms = [(key, text) for alarm in _ALARMS for key, kind, text in lines if kind == alarm]
    for key, text in alarms[:_MOST_ALARMS]:
        show(f"- {text}" if is_one else f"- {key}: {text}")
    if rest := [key for key, _ in alarms[_MOST_ALARMS:]]:
        warn(f"{counted(len(rest), 'more fault')}, of {some_of(dict.fromkeys(rest))}: see `status`")
    # Of several models, the table has each verdict already.
    lines.sort(key=lambda line: (line[1] == "ship") != is_one)
    said = [(key, text) for key, kind, text in lines if kind not in _ALARMS]
    most = _MOST_REMARKS if is_one else _MOST_LINES
    _say_once(lambda text: show(f"- {text}"), said, "model", everyone=len(models), most=most)


def _say_once(
    write: Callable[[str], None],
    said: Iterable[tuple[str, str]],
    noun: str,
    *,
    everyone: int = 0,
    most: int = _MOST_LINES,
    verbose: bool = False,
) -> None:
    """Writes what is said of files or models, with one line for texts that differ only in numbers.

    What holds alike for `everyone` names nobody.
    """
    groups: dict[object, list[tuple[str, str]]] = {}
    for place, (name, text) in enumerate(said):
        key: object = place if verbose else _NUMBER.sub("", text)
        if any(name == other for other, _ in groups.get(key, [])[-1:]):
            key = place  # two facts of one subject
        groups.setdefault(key, []).append((name, text))
    for group in list(groups.values())[: None if verbose else most]:
        (name, text), *others = group
        more = counted(len(others), f"more {noun}")
        if any(other != text for _, other in others):
            write(f"{name}: {text} (and {more}, with other figures)")
        elif len(group) == everyone:
            write(text)
        else:
            write(f"{name}{f' and {more}' if others else ''}: {text}")
    if not verbose and len(groups) > most:
        write(f"and {counted(len(groups) - most, 'more remark')}")

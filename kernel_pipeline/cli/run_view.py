"""What `run` prints: what changed, each thing once, and what to do next."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from kernel_pipeline.cli import views
from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.report.status import unused_baselines
from kernel_pipeline.report.tables import validation_remarks
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.workspace.snapshot import ModelSnapshot

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.run import FileResult, RunResult

_MOST_FILES = 3
_MOST_MODELS = 9
_MOST_LINES = 5
_MOST_REMARKS = 8
_MOST_REFUSALS = 15
# So that each of several models takes one line of 80 columns.
_FEW_COLUMNS = ("model", "problems", "held-out mean", "on hardware")
_NUMBER = re.compile(r"(?<!\w)\d[\d,.]*")
_FIRST = ["damaged", "do_not_ship", "slowdown", "export_failed", "exports_incomplete"]
_FIRST += ["comparison_failed", "ship", "speed", "workload"]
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

    def say(write: Callable[[str], None], texts: Callable[["FileResult"], Iterable[str]]) -> None:
        said = ((file.name, text) for file in files for text in texts(file))
        _say_once(write, said, "file", verbose=verbose)

    say(show, lambda file: [f"the same drop as {file.same_as}"] * bool(file.same_as))
    say(show, lambda f: [f"corrects {some_of(f.corrects)}, which is left out"] * bool(f.corrects))
    say(warn, lambda file: file.summary.warnings if file.summary else ())
    show_refusals(result, verbose=verbose)


def show_refusals(result: "RunResult", *, verbose: bool = False) -> None:
    refused = [file for file in result.files if file.refusal is not None]
    for file in refused[: None if verbose else _MOST_REFUSALS]:
        tell(f"error: {file.name} is refused: {file.refusal}")
    if not verbose and (more := len(refused) - _MOST_REFUSALS) > 0:
        tell(
            f"error: {counted(more, 'more file', 'is')} refused; `kernel-pipeline status` says why"
        )


def show_run(result: "RunResult", *, verbose: bool) -> None:
    snapshot = result.snapshot
    models = [model for model in snapshot.models if model.key in result.touched]
    remarked: list[str] = []
    for verdict in result.verdicts:
        is_alone = len(result.verdicts) == 1  # of several, the table of models has the figures
        if verbose or (is_alone and verdict.status != "passed"):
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
        show('If a slowdown is meant, say so: `kernel-pipeline accept --reason "…"`')
    if models:
        show("`kernel-pipeline status` and `kernel-pipeline report` say more.")
    elif snapshot.models and result.succeeded:
        show(f"{counted(len(snapshot.models), 'model', 'is')} up to date.")
    show_failures(result)


def show_decisions(result: "RunResult", *, verbose: bool = False) -> None:
    for write, is_refusal in ((tell, False), (warn, True)):
        said = (
            (key, decision.describe())
            for key, decision in result.decisions
            if (decision.action == "refused") == is_refusal
        )
        _say_once(write, said, "model", verbose=verbose)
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
    lines.sort(key=lambda line: _FIRST.index(line[1]) if line[1] in _FIRST else len(_FIRST))
    said = [(key, text) for key, _, text in lines]
    most = _MOST_REMARKS if len(models) == 1 else _MOST_LINES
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
            write(f"{name}: {text} (likewise for {more})")
        elif len(group) == everyone:
            write(text)
        else:
            write(f"{name}{f' and {more}' if others else ''}: {text}")
    if not verbose and len(groups) > most:
        write(f"and {counted(len(groups) - most, 'more remark')}, which --verbose shows")

"""Compares each new drop with the times before it, and keeps each model's history of them.

A history is a cache entry. It also holds its state before the last drop, so that a further drop,
or a decision about the last one, costs the same however long the history is.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.pipeline.compare import calls_to
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.pipeline.workload import workspace_workload
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.report.changes import slowdown_line
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.timings.comparing.compare import Calls
from kernel_pipeline.timings.comparing.record import ModelChanges
from kernel_pipeline.timings.comparing.reference import SLOWED_IN, NewNight, first_reference
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.drop_tables import FEW_ROWS, DropTables
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.keys import matching_keys
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.speed_history import (
    PICTURE_FILE,
    RECORD_FILE,
    HistoryInputs,
    Night,
    Point,
    SpeedHistory,
    Step,
    history_inputs,
    last_history,
)
from kernel_pipeline.workspace.state import Acceptance
from kernel_pipeline.workspace.training_sets import (
    gather,
    read_training_set,
    without_profile,
    write_training_set,
)
from kernel_pipeline.workspace.workspace import Workspace

_RESUME = "resume"
_BEST_TIMES = "best_times.parquet"
_MOST_PROBLEMS = 1000
_ONE_NIGHT = timedelta(hours=12)


def update_histories(workspace: Workspace, observer: Observer = SILENT) -> dict[str, str]:
    """Builds each history that is not current, and tells the webhook of each new slowdown.

    Returns a message by key where that failed. One model's failure must not stop the report.
    """
    failures = {}
    ledger = workspace.drops.ledger()
    for key in ledger.feeding():
        if not (inputs := history_inputs(workspace, ledger, workspace.model(key).state())):
            continue
        try:
            entry = inputs.entry()
            entry.get(partial(_build, inputs, observer))
        except PipelineError as error:
            failures[key] = f"{key}: its drops cannot be compared: {error}"
            continue
        if history := last_history(entry):
            for night in history.slowdowns:
                first = history.nights[night.began or 0]
                text = f"{key}: {slowdown_line(history, first)}"
                notify(workspace, "slowdown", text, occasion=first.drop)
    return failures


def accept(workspace: Workspace, model: str | None, reason: str) -> list[str]:
    """Accepts the slowdowns of the models that `model` names. Returns them in words."""
    if not reason.strip():
        raise WrongCall("give the reason for accepting the slowdown")
    keys = matching_keys(workspace, model) if model else list(workspace.drops.ledger().feeding())
    if failures := [text for key, text in update_histories(workspace).items() if key in keys]:
        raise PipelineError(some_of(failures))
    ledger = workspace.drops.ledger()
    accepted = []
    for key in keys:
        inputs = history_inputs(workspace, ledger, workspace.model(key).state())
        if inputs and (history := last_history(inputs.entry())) and history.slowdowns:
            starts = {night.began for night in history.slowdowns}
            acceptance = Acceptance(time=datetime.now(UTC), reason=reason)
            with workspace.model(key).changing_state() as state:
                state.accepted |= {n.drop: acceptance for n in history.nights if n.began in starts}
            accepted += [f"{key}: {slowdown_line(history, night)}" for night in history.slowdowns]
    if not accepted:
        raise PipelineError(
            f"there is no slowdown to accept{f' in {some_of(keys)}' if model else ''}"
        )
    update_histories(workspace)
    return accepted


@dataclass
class _Progress:
    """A history while it is built."""

    history: SpeedHistory
    best_times: list[pd.DataFrame]
    """`night`, `problem` and `ms`, for a sample of each night's problems."""
    reference: TrainingSet | None = None

    @classmethod
    def resumed(cls, inputs: HistoryInputs) -> "_Progress":
        entry = inputs.entry()
        folder, manifest = entry.folder / _RESUME, entry.manifest()
        history = read_if_intact(SpeedHistory, folder / RECORD_FILE)
        if history and manifest and len(history.nights) < len(inputs.steps):
            is_start = history.inputs_digest == inputs.entry(len(history.nights)).inputs_digest
            if is_start and all(map(entry.has_intact, manifest.files)):
                best_times = pd.read_parquet(folder / _BEST_TIMES)
                return cls(history, [best_times], read_training_set(folder))
        return cls(SpeedHistory(limit=inputs.workspace.settings.upkeep.slowdown_limit), [])

    def save(self, inputs: HistoryInputs, folder: Path) -> None:
        if self.reference:
            self.history.inputs_digest = inputs.entry(len(self.history.nights)).inputs_digest
            write_record(folder / RECORD_FILE, self.history)
            write_training_set(self.reference, folder)
            pd.concat(self.best_times, ignore_index=True).to_parquet(folder / _BEST_TIMES)

    def add(self, run: list[Step], timings: TrainingSet, calls: Calls | None) -> None:
        nights, step = self.history.nights, run[-1]
        for drop, *_ in run:
            night = Night(drop=drop.id, name=drop.name, time=drop.time, toolchain=drop.toolchain)
            nights.append(night)
        if not len(timings.pairs):
            return
        is_shown = timings.timed_count > 0
        if self.reference and self.reference.about.has_times == timings.about.has_times:
            new = NewNight(self.reference, timings, calls, self.history.limit)
            if compared := new.compared:
                night.changes = compared.changes
                night.ratio = night.changes.best.ratio if night.changes.best else None
                night.slowed_pairs = int(new.slowed.sum())
                night.began = self._beginning(night.changes, new) if night.slowed_pairs else None
            # Where a drop lacks the fastest kernel, its best time would look like a slowdown.
            is_shown &= ~timings.problems.index.isin(self.reference.problems.index)
            is_shown[compared.winners.problem if compared else []] = True
            self.reference = new.next_reference(
                len(nights) - 1, accepted=step.is_accepted, trusted=step.is_trusted
            )
            self._note_what_stands(self.reference)
        elif step.is_trusted:
            self.reference = first_reference(timings)
        shown = np.flatnonzero(is_shown & timings.about.has_times)[: _MOST_PROBLEMS * len(run)]
        numbers = np.zeros(len(timings.problems), int)
        numbers[timings.problem] = timings.pairs["drop"] + (len(nights) - len(run))
        columns = {"problem": timings.problems.index[shown], "ms": timings.best_ms()[shown]}
        self.best_times.append(pd.DataFrame(columns).assign(night=numbers[shown]))

    def _beginning(self, changes: ModelChanges, new: NewNight) -> int:
        """Finds the night since which these pairs have been this slow."""
        nights, limit = self.history.nights, self.history.limit
        marks = new.reference.pairs[SLOWED_IN].to_numpy()[new.slowed]
        if (last := int(np.median(marks))) >= 0 and (began := nights[last].began) is not None:
            first = nights[began].changes
            if first and not changes.is_worse_than(first, limit):
                return began
        return len(nights) - 1

    def _note_what_stands(self, reference: TrainingSet) -> None:
        nights = self.history.nights
        marked = np.bincount(reference.pairs[SLOWED_IN] + 1, minlength=len(nights) + 1)[1:]
        for night, count in zip(nights, marked.tolist(), strict=True):
            night.standing_pairs = count
        newest = self.history.last_compared
        needed = {night.began for night in nights if night.stands}
        for number, night in enumerate(nights):
            if night.changes and not (night.stands or night is newest or number in needed):
                night.changes = None


def _build(inputs: HistoryInputs, observer: Observer, draft: Path) -> None:
    from kernel_pipeline.report.change_charts import speed_history_image  # a slow import

    workspace = inputs.workspace
    key, retired = workspace.drops.ledger().keys[inputs.key], retired_kernels(workspace)
    workload = _workload(workspace)
    progress = _Progress.resumed(inputs)
    steps = inputs.steps[len(progress.history.nights) :]
    runs = _runs(inputs, steps, progress.reference, key.op_type)
    for run in observer.following(Work(f"comparing {key}", "drop"), runs, len(runs)):
        if run is runs[-1]:
            progress.save(inputs, draft / _RESUME)
        drops = [step.drop for step in run]
        timings = gather(
            workspace, key, without_profile(key.device), drops, retired, estimates=False
        )
        calls = None
        with suppress(PipelineError):  # the workload's own check reports it
            calls = calls_to(timings, workload, strict=False)
        progress.add(run, timings, calls)
    history = progress.history
    history.inputs_digest = inputs.entry().inputs_digest
    if progress.best_times:
        history.points, history.problems = _points(history.nights, pd.concat(progress.best_times))
    if len(history.points) > 1:
        (draft / PICTURE_FILE).write_bytes(speed_history_image(history))
    write_record(draft / RECORD_FILE, history)


def _runs(
    inputs: HistoryInputs, steps: list[Step], reference: TrainingSet | None, op_type: str
) -> list[list[Step]]:
    """Joins neighbouring small drops that have only new problems, and so nothing to compare."""
    if sum(step.drop.valid_rows <= FEW_ROWS for step in steps) < 3:
        return [[step] for step in steps]
    tables = DropTables(inputs.workspace, inputs.key, [step.drop for step in steps])
    problems = tables.problems(op_type)
    seen = set(reference.problems.index) if reference else set()
    runs: list[list[Step]] = []
    joined_under: tuple[str | None] | None = None
    for position, step in enumerate(steps):
        ids = problems.get(position, set())
        is_new = step.is_trusted and 0 < step.drop.valid_rows <= FEW_ROWS and seen.isdisjoint(ids)
        # The last stands alone, since the state before it is what a later build resumes from.
        if is_new and joined_under == (step.drop.toolchain,) and step is not steps[-1]:
            runs[-1].append(step)
        else:
            runs.append([step])
        joined_under = (step.drop.toolchain,) if is_new else None
        seen |= ids
    return runs


def _workload(workspace: Workspace) -> list[ProblemSet]:
    with suppress(PipelineError):
        return list(filter(None, [workspace_workload(workspace)]))
    return []


def _points(nights: list[Night], best_times: pd.DataFrame) -> tuple[list[Point], int]:
    """Averages the nights' best times over the problems that they share, and counts those."""
    groups = _by_night(nights, best_times)
    counts = best_times["problem"].value_counts()
    usual = set(counts.index[(counts > 1) & (2 * counts >= counts.max())])
    shared: set[int] = set()
    chosen = []
    for number, times in reversed(groups.items()):
        # A small night would leave the others too few problems, and so is left out.
        if 2 * len(common := (shared or usual) & times.keys()) >= max(len(usual), 1):
            shared = common
            chosen.append(number)
    points = []
    for number in reversed(chosen):
        night = nights[number]
        ms = np.exp(np.log([groups[number][problem] for problem in shared]).mean())
        about = night.model_dump(include={"name", "time", "toolchain"})
        points.append(Point(ms=ms, is_slow=night.slowed_pairs > 0, **about))
    return points, len(shared)


def _by_night(nights: list[Night], best_times: pd.DataFrame) -> dict[int, dict[int, float]]:
    """Joins the files of one night, which share out its problems. The last one stands for it."""
    groups: dict[int, dict[int, float]] = {}
    problems, ms = best_times["problem"].to_numpy(), best_times["ms"].to_numpy()
    for number, rows in best_times.groupby("night").indices.items():
        times = dict(zip(problems[rows].tolist(), ms[rows].tolist(), strict=True))
        if groups:
            last = next(reversed(groups))
            before, night = nights[last], nights[number]
            is_near = abs(night.time - before.time) < _ONE_NIGHT
            if is_near and night.toolchain == before.toolchain and not times.keys() & groups[last]:
                groups[last].update(times)
                times = groups.pop(last)
        groups[number] = times
    return groups

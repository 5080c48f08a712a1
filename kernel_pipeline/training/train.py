"""Trains one version, with its held-out figures and its notes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.runtime.expressions import parsed
from kernel_pipeline.runtime.model import MeasuredPairs, MeasuredTimes, Model
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.timings.figures import (
    BARRED_ORACLES,
    CUT_PICKS,
    FEW_PROBLEMS,
    LEAST_NOISE,
    TOO_LITTLE_DATA,
    Metrics,
    Note,
    has_figure,
    is_partial,
    is_rough,
)
from kernel_pipeline.timings.frames import chunks
from kernel_pipeline.timings.scoring import folds_of, untried_counts
from kernel_pipeline.timings.training_set import CUT_SLOWDOWN, TrainingSet
from kernel_pipeline.training.cross_validation import (
    METHODS,
    Fold,
    fit_folds,
    grids,
    has_partial_oracles,
    held_out_masks,
    method_to_serve,
    metrics_of,
    most_problems,
    out_of_fold_picks,
    scored_problems,
)
from kernel_pipeline.training.features import declared_tiling, usable_conditions
from kernel_pipeline.training.fit import Trainer, warm_started
from kernel_pipeline.training.warm_start import RelatedVersion, WarmStart

_PREDICTOR_NOTES = {
    "fixed": "one fixed ranking is as good as the model here, so the fixed ranking is served",
    "fixed_first": "one kernel beats the model's first pick here, so it comes first, and the model"
    " orders the rest",
    "nearest_first": "the nearest problem's winner beats the model's first pick here, so it comes"
    " first, and the model orders the rest",
}
_LEAST_COMPANY = 3
_MOST_STORED = 500_000
_LEAST_STORED_PER_PROBLEM = 4


@dataclass(frozen=True)
class Trained:
    model: Model
    predictor: str
    held_out: pd.DataFrame
    shortlisted: pd.DataFrame
    """Held-out picks that are in no figure, since only a shortlist was timed on their problems."""
    figures: Metrics | None
    baselines: dict[str, Metrics]
    picks_timed: float | None
    partial: bool
    warm_start: WarmStart | None
    """None unless the served predictor draws on a related model."""
    notes: list[Note]


def train(
    data: TrainingSet,
    settings: TrainingSettings,
    progress: Callable[[int, int], None] = lambda *_: None,
    related: Sequence[RelatedVersion] = (),
) -> Trained:
    """Cross-validates every predictor, and fits the one to serve to all the data.

    It starts from one of the `related` models, as far as that helps.
    """
    trainer = warm_started(Trainer(data, settings), related)
    shortlisted = data.shortlisted(settings.min_candidates)
    scored = scored_problems(trainer) | shortlisted
    masks = [*held_out_masks(data, folds_of(data, settings.folds), scored), np.zeros_like(scored)]
    folds = []
    progress(0, len(masks))
    for fold in fit_folds(trainer, masks):
        folds.append(fold)
        progress(len(folds), len(masks))
    final = folds.pop()
    picks = out_of_fold_picks(data, folds, scored)
    shortlisted_ids = data.problems.index[shortlisted]
    tables = {name: table.drop(shortlisted_ids, errors="ignore") for name, table in picks.items()}
    served = method_to_serve(tables)
    tables = {name: tables[name] for name in (*METHODS, served)}
    figures = {
        name: metrics_of(table, predicts_speed=name != "nearest") for name, table in tables.items()
    }
    model = with_measured_pairs(trainer, final.models[served])
    model = replace(model, timings=timings_of(data))

    held_out = tables[served].assign(
        **{f"efficiency_{n}": t["best_of_1"] for n, t in tables.items()}
    )
    warm_start = None if served == "fixed" else trainer.start
    return Trained(
        model,
        served,
        held_out,
        picks[served].drop(held_out.index),
        figures[served],
        {name: metrics for name, metrics in figures.items() if metrics and name != served},
        float(held_out["pick_ms"].notna().mean()) if len(held_out) else None,
        has_partial_oracles(held_out) if len(held_out) else _has_untried_pairs(data),
        warm_start,
        _notes(trainer, held_out, figures[served], model, served)
        + _tiling_notes(trainer, folds, figures[served])
        + _warm_start_notes(warm_start, related),
    )


def _warm_start_notes(start: WarmStart | None, related: Sequence[RelatedVersion]) -> list[Note]:
    if start:
        text = (
            f"it starts from version {start.related.number} of {start.related.key}, which gives"
            f" {start.share:.0%} of each prediction"
        )
        return [Note("source", text)]
    if related:
        others = ", or from others like it" if len(related) > 1 else ""
        text = f"held-out problems show no gain in starting from {related[0].key}{others}"
        return [Note("no_source", text)]
    return []


def _tiling_notes(trainer: Trainer, folds: Sequence[Fold], figures: Metrics | None) -> list[Note]:
    """Names an inferred tiling only where the data tells it from others that would fit as well.

    That takes many problems, two fields (one alone fits any axis), and the same tiles in each fold.
    """
    tiling = trainer.features.tiling
    if not (tiling and tiling.is_inferred and figures and not is_rough(figures.problems)):
        return []
    names = {name for text in tiling.expressions.values() for name in parsed(text).names}
    guesses = {_tiled_axes(fitted) for fitted in (trainer, *(fold.trainer for fold in folds))}
    if len(names & set(trainer.data.problems)) < 2 or len(guesses) > 1:
        return []
    return [
        Note(
            "inferred_tiling",
            f"the timings suggest this tiling, which the model uses: as_gemm: {tiling}",
        )
    ]


def _tiled_axes(trainer: Trainer) -> frozenset[tuple[str, str]]:
    """Pairs each axis that a kernel parameter tiles with that parameter."""
    tiling = trainer.features.tiling
    parts = tiling.expressions.items() if tiling else ()
    return frozenset((part, text) for part, text in parts if text in trainer.data.kernels)


def _has_untried_pairs(data: TrainingSet) -> bool:
    untried = untried_counts(data, len(data.kernels))[data.timed_count > 0]
    return is_partial(untried.sum(), len(data.kernels) * len(untried))


def with_measured_pairs(trainer: Trainer, model: Model) -> Model:
    """Adds to a model the pairs that were measured to be otherwise than it expects."""
    data = trainer.data
    wrong = [np.empty(0, int)]
    for rows in chunks(np.arange(len(data.pairs))):
        excluded = model.excluded(trainer.pairs(data.problem[rows], data.kernel[rows]))
        wrong.append(rows[excluded == data.works[rows]])
    # With a caller's list the learned guess is off, so these failures need naming too.
    if data.about.lists_all_that_apply:
        wrong.append(np.flatnonzero(~data.works))
    rows = np.unique(np.concatenate(wrong))
    problems = [data.problem[rows]]
    kernels = [data.kernel[rows]]
    complete = np.flatnonzero(data.absent_means("unsupported") & (data.timed_count > 0))
    for grid in grids(data, complete[: most_problems(data)]):
        p, k = grid.pairs
        absent = np.isnan(grid.recorded_ms()).ravel() & np.isinf(data.implied_ms(p, k))
        if absent.any():
            offered = ~model.excluded(trainer.pairs(p[absent], k[absent]))
            problems.append(p[absent][offered])
            kernels.append(k[absent][offered])
    ids = data.problems.index.to_numpy()[np.concatenate(problems)]
    works = np.pad(data.works[rows], (0, len(ids) - len(rows)))
    absent = np.arange(len(ids)) >= len(rows)
    measured = MeasuredPairs.sorted(ids, np.concatenate(kernels), works, absent)
    return replace(model, measured=measured)


def _notes(
    trainer: Trainer, held_out: pd.DataFrame, figures: Metrics | None, model: Model, served: str
) -> list[Note]:
    data = trainer.data
    least = trainer.settings.min_candidates
    notes = []

    def note(name: str, text: str) -> None:
        notes.append(Note(name, text))

    if figures is None:
        note(
            TOO_LITTLE_DATA,
            "too little data: no problem could be held out and scored, so this model is unproven",
        )
    elif not has_figure(figures.problems):
        note(
            TOO_LITTLE_DATA,
            f"too little data: {counted(figures.problems, 'scored problem', 'gives')} no figure, so"
            f" this model is unproven; measure at least {FEW_PROBLEMS}",
        )
    elif is_rough(figures.problems):
        note(
            TOO_LITTLE_DATA,
            f"too little data: {counted(figures.problems, 'problem', 'gives')} only a rough figure;"
            f" measure at least {FEW_PROBLEMS}",
        )
    if is_partial(barred := data.about.quality.barred_oracles, len(data.problems)):
        note(
            BARRED_ORACLES,
            f"on {counted(barred, 'problem')} a barred kernel is the fastest, and the figures are"
            " against the best of the others",
        )
    if len(data.kernels) == 1:
        note("one_kernel", "there is only one kernel, so there is nothing to choose")
    if shortlisted := int(data.shortlisted(least).sum()):
        note(
            "shortlisted_problems",
            f"on {counted(shortlisted, 'problem')} only a shortlist was timed: the fastest of it is"
            " served, and the held-out figures leave them out",
        )
    if thin := int((~data.scorable(least)).sum()) - shortlisted:
        note(
            "unscored_problems",
            f"{out_of(thin, len(data.problems), 'problem', 'is')} not scored: fewer than {least}"
            " kernels were timed on each",
        )
    if figures and figures.unscored:
        untimed = out_of(figures.unscored, len(held_out), "held-out pick", "has")
        text = f"{untimed} no timing, and the figures leave such picks out"
        if has_figure(len(held_out)):
            mean = efficiency_text(
                held_out["first_known_efficiency"].mean(), has_partial_oracles(held_out)
            )
            text += f". With the next timed kernel in their place, the mean is {mean}"
        note("untimed_picks", text)
    assumed = held_out.loc[held_out["pick_ms"].isna(), "best_of_1"]
    if cut := int((assumed > 0).sum()):
        note(
            CUT_PICKS,
            f"{out_of(cut, len(held_out), 'held-out pick', 'was')} among the kernels cut for"
            f" being slow. Each is assumed to take {CUT_SLOWDOWN} times as long as the slowest one"
            " kept",
        )
    if unsupported := int((assumed == 0).sum()):
        note(
            "unsupported_picks",
            f"{out_of(unsupported, len(held_out), 'held-out pick', 'counts')} 0: the data lists"
            " every kernel that applies, and not these",
        )
    if data.is_winners_only and not data.scorable(least).any():
        note(
            "winners_only",
            "each problem's one kernel is taken as its winner, and all others as slower",
        )
    restricted = Counter[str]()
    for restriction in model.constraints.restrictions:
        restricted[restriction.field] += len(restriction.kernels)
    for name, count in restricted.items():
        note(
            "restricted_kernels",
            f"{counted(count, 'kernel', 'is')} proposed only for the {name} values that each was"
            " seen with",
        )
    try:
        declared_tiling(data)
    except ValueError as error:
        note("unused_as_gemm", f"as_gemm is not used, since it does not fit the data: {error}")
    for text in sorted(set(data.about.conditions) - set(usable_conditions(data))):
        note("unused_where", f"a pick may break `{text}`: the data lacks what it speaks of")
    if served in _PREDICTOR_NOTES:
        note("fixed_ranking" if served == "fixed" else served, _PREDICTOR_NOTES[served])
    quality = data.about.quality
    for text in quality.remarks():
        note("wrong_results" if text in quality.restrictions else "data_quality", text)
    return notes


def timings_of(data: TrainingSet) -> MeasuredTimes:
    """Returns the timings that a model keeps, fastest first. A huge table keeps only the best."""
    latency = np.fmin(data.pairs["latency_ms"], data.pairs.get("checked_ms", np.inf))
    latency = latency.mask(data.pairs["estimated"], np.inf)
    data = replace(data, pairs=data.pairs.assign(latency_ms=latency))
    timed = data.with_pairs(data.works)
    ms = timed.pairs["latency_ms"].to_numpy()
    retimed = np.asarray(timed.pairs.get("retimed", np.zeros(len(ms))), bool)
    order = np.lexsort((~retimed, ms, timed.problem))
    counts = data.timed_count
    firsts = np.cumsum(counts) - counts
    most = len(ms)
    if most > _MOST_STORED:
        most = max(_LEAST_STORED_PER_PROBLEM, _MOST_STORED // len(counts))
    stored = order[np.arange(len(order)) - np.repeat(firsts, counts) < most]
    rest_is_slower = (counts > most) | data.absent_means("slow") | data.absent_means("unlikely")
    if data.is_winners_only:
        rest_is_slower |= (counts == 1) | data.has_only_winners
    is_confirmed = np.zeros(len(counts), bool)
    is_confirmed[counts > 0] = retimed[order[firsts[counts > 0]]]
    return MeasuredTimes(
        problem_id=data.problems.index.to_numpy(),
        starts=np.append(0, np.cumsum(np.minimum(counts, most))),
        noise=np.where(is_confirmed, 0, np.log1p(_noise(timed))).astype(np.float32),
        rest_is_slower=rest_is_slower,
        later_kernels=np.flatnonzero(data.kernels.index.isin(data.about.later_kernels)),
        kernel=timed.kernel[stored].astype(np.min_scalar_type(len(data.kernels))),
        ms=ms[stored].astype(np.float32),
    )


def _noise(timed: TrainingSet) -> np.ndarray:
    """Estimates each problem's noise, as a share: by its repeats, else by those of the others."""
    count = len(timed.problems)
    repeated = timed.pairs[timed.pairs["repeats"] > 1]
    if repeated.empty:
        return np.full(count, LEAST_NOISE)
    # A slower day moves all of a problem's kernels alike, and changes no winner.
    by_problem = repeated.groupby("problem")["spread"]
    has_company = by_problem.transform("size") >= _LEAST_COMPANY
    shared = by_problem.transform("median").where(has_company, repeated["spread"].median())
    excess = repeated["spread"] - shared
    usual = excess[has_company].abs().groupby(repeated["problem"]).median()
    noise = 3 * usual.reindex(range(count)).fillna(excess.abs().median()).to_numpy(np.float64)
    # A winner whose own repeats disagree may owe its place to one of them.
    won = timed.efficiency()[repeated.index] == 1
    np.maximum.at(noise, repeated["problem"].to_numpy()[won], excess.to_numpy()[won] / 2)
    return np.maximum(noise, LEAST_NOISE)

"""Trains and judges one candidate for service. It writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.data.frames import chunks
from kernel_pipeline.data.training_set import CUT_SLOWDOWN, TrainingSet
from kernel_pipeline.data.versions import FEW_PROBLEMS, Metrics
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.model import Policy
from kernel_pipeline.runtime.ops import GENERIC, op_for
from kernel_pipeline.runtime.probe import Probe
from kernel_pipeline.store.models import Model, Scope
from kernel_pipeline.training.cross_validation import cross_validate, folds_of, grids, most_problems
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.metrics import is_partial, metrics_of

_AS_GOOD = 0.0005


@dataclass(frozen=True)
class Trained:
    model: Model
    held_out: pd.DataFrame
    figures: Metrics | None
    baselines: dict[str, Metrics]
    picks_timed: float | None
    partial: bool
    notes: list[str]


def train(
    data: TrainingSet,
    settings: TrainingSettings,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Trained:
    trainer = Trainer(data, settings)
    tables = cross_validate(
        trainer,
        folds_of(data, settings.folds),
        lambda done, total: progress(done, settings.folds + 1),
    )
    figures = {
        name: metrics_of(table, predicts_speed=name != "nearest") for name, table in tables.items()
    }
    served = method_to_serve(tables)
    policy = trainer.fit()
    policy = policy.as_fixed() if served == "fixed" else policy
    progress(settings.folds + 1, settings.folds + 1)

    held_out = tables[served].assign(
        **{f"efficiency_{n}": t["best_of_1"] for n, t in tables.items()}
    )
    return Trained(
        as_model(trainer, policy),
        held_out,
        figures[served],
        {name: each for name, each in figures.items() if each and name != served},
        float(held_out["pick_ms"].notna().mean()) if len(held_out) else None,
        is_partial(held_out) if len(held_out) else _has_untried_pairs(data),
        _notes(trainer, held_out, figures[served], policy),
    )


def method_to_serve(tables: dict[str, pd.DataFrame]) -> str:
    """The fixed ranking where it is as good as the model on the same problems, else the model."""
    model, fixed = (tables[name]["first_known_efficiency"].mean() for name in ("model", "fixed"))
    return "fixed" if fixed >= model - _AS_GOOD else "model"


def _has_untried_pairs(data: TrainingSet) -> bool:
    tried = np.bincount(data.problem, minlength=len(data.problems))
    return bool(
        ((tried < len(data.kernels)) & data.absent_means("untried"))[data.timed_count > 0].any()
    )


def as_model(trainer: Trainer, policy: Policy) -> Model:
    data, op = trainer.data, trainer.features.op
    scope = Scope(
        domain=Domain.of(take(trainer.problems.fields, data.timed_count > 0), op),
        kernel_patterns=data.about.kernel_patterns,
        counts_flops=op_for(data.about.key.op_type, op.required) is not GENERIC,
        probe=Probe.of(trainer.features, trainer.problems.fields, data.kernels),
    )
    return Model(policy, scope, data.kernels, _exceptions(trainer, policy))


def _exceptions(trainer: Trainer, policy: Policy) -> pd.DataFrame:
    data, wrong = trainer.data, [np.empty(0, int)]
    for rows in chunks(np.arange(len(data.pairs))):
        p, k = data.problem[rows], data.kernel[rows]
        wrong.append(
            rows[policy.excluded(trainer.problems, trainer.kernels, p, k) == data.works[rows]]
        )
    # With a caller's list the learned guess is off, so these failures need naming too.
    if data.about.lists_all_that_apply:
        wrong.append(np.flatnonzero(~data.works))
    rows = np.unique(np.concatenate(wrong))
    found = [_named(data, data.problem[rows], data.kernel[rows], data.works[rows], absent=False)]
    complete = np.flatnonzero(data.absent_means("unsupported") & (data.timed_count > 0))
    for grid in grids(data, complete[: most_problems(data)]):
        p, k = grid.pairs
        absent = np.isnan(grid.recorded_ms()).ravel() & np.isinf(data.implied_ms(p, k))
        if absent.any():
            p, k = p[absent], k[absent]
            offered = ~policy.excluded(trainer.problems, trainer.kernels, p, k)
            found.append(_named(data, p[offered], k[offered], False, absent=True))
    return pd.concat(found, ignore_index=True)


def _named(
    data: TrainingSet, p: np.ndarray, k: np.ndarray, works: np.ndarray | bool, *, absent: bool
) -> pd.DataFrame:
    ids = data.problems.index.to_numpy()[p]
    return pd.DataFrame({"problem_id": ids, "kernel": k, "works": works, "absent": absent})


def _notes(
    trainer: Trainer, held_out: pd.DataFrame, figures: Metrics | None, policy: Policy
) -> list[str]:
    data, least, notes = trainer.data, trainer.settings.min_candidates, []
    if figures is None:
        notes.append(
            "too little data: no problem could be held out and scored, so this model is unproven"
        )
    elif figures.problems < FEW_PROBLEMS:
        notes.append(
            f"too little data: {figures.problems} problems give only a rough figure; measure at"
            f" least {FEW_PROBLEMS}"
        )
    if len(data.kernels) == 1:
        notes.append("there is only one kernel, so there is nothing to choose")
    if thin := int((~data.scorable(least)).sum()):
        notes.append(
            f"{thin:,} of {len(data.problems):,} problems are not scored: fewer than {least}"
            " kernels were timed on each"
        )
    if figures and figures.unscored:
        notes.append(
            f"{figures.unscored:,} of {len(held_out):,} held-out picks have no"
            " timing, and are not in the figures. With the next timed kernel in their place, the"
            f" mean is {held_out['first_known_efficiency'].mean():.1%}"
        )
    assumed = held_out.loc[held_out["pick_ms"].isna(), "best_of_1"]
    if cut := int((assumed > 0).sum()):
        notes.append(
            f"{cut:,} of {len(held_out):,} held-out picks were among the kernels cut for being"
            f" slow. Each is assumed to take {CUT_SLOWDOWN} times as long as the slowest one kept"
        )
    if unsupported := int((assumed == 0).sum()):
        notes.append(
            f"{unsupported:,} of {len(held_out):,} held-out picks count 0: the data lists every"
            " kernel that applies, and not these"
        )
    if data.is_winners_only and not data.scorable(least).any():
        notes.append("each problem's one kernel is taken as its winner, and all others as slower")
    for name in dict.fromkeys(each.field for each in policy.terms.restrictions):
        count = sum(len(each.kernels) for each in policy.terms.restrictions if each.field == name)
        notes.append(
            f"{count:,} kernels are proposed only for the {name} values that they were seen with"
        )
    if policy.terms.fixed:
        notes.append(
            "one fixed ranking is as good as the model here, so the fixed ranking is served"
        )
    return notes + data.about.quality.remarks()

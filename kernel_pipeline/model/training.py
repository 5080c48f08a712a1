"""Trains and judges one candidate for service. It writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.model.domain import Domain
from kernel_pipeline.model.encoding import take
from kernel_pipeline.model.evaluation import (
    Ranking,
    chunks,
    cross_validate,
    folds_of,
    held_out_table,
)
from kernel_pipeline.model.figures import figures_of
from kernel_pipeline.model.fitting import Trainer
from kernel_pipeline.model.policy import Policy
from kernel_pipeline.model.stored import Model, Scope
from kernel_pipeline.model.training_set import TrainingSet
from kernel_pipeline.ops import GENERIC, op_for
from kernel_pipeline.settings import TrainingSettings
from kernel_pipeline.store.versions import FEW_PROBLEMS, Figures

_AS_GOOD = 0.0005


@dataclass(frozen=True)
class Trained:
    model: Model
    ranking: Ranking
    held_out: pd.DataFrame
    figures: Figures | None
    baselines: dict[str, Figures]
    notes: list[str]


def train(
    data: TrainingSet,
    settings: TrainingSettings,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Trained:
    trainer = Trainer(data, settings)
    rankings = cross_validate(
        trainer, folds_of(data, settings.folds), lambda done, total: progress(done, total + 1)
    )
    tables = {name: held_out_table(data, ranking) for name, ranking in rankings.items()}
    figures = {
        name: figures_of(table, predicts_speed=name != "nearest") for name, table in tables.items()
    }
    learned, fixed = figures["model"], figures["fixed"]
    served = "fixed" if learned and fixed and fixed.mean >= learned.mean - _AS_GOOD else "model"
    policy = trainer.fit()
    policy = policy.as_fixed() if served == "fixed" else policy
    progress(settings.folds + 1, settings.folds + 1)

    return Trained(
        as_model(trainer, policy),
        rankings[served],
        tables[served].assign(**{f"efficiency_{n}": t["best_of_1"] for n, t in tables.items()}),
        figures[served],
        {name: each for name, each in figures.items() if each and name != served},
        _notes(trainer, figures[served], policy),
    )


def as_model(trainer: Trainer, policy: Policy) -> Model:
    data, op = trainer.data, trainer.features.op
    scope = Scope(
        domain=Domain.of(take(trainer.problems.fields, data.timed_count > 0), op),
        kernel_patterns=data.about.kernel_patterns,
        counts_flops=op_for(data.about.key.op_type, op.required) is not GENERIC,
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
    ids = data.problems.index.to_numpy()[data.problem[rows]]
    return pd.DataFrame({"problem_id": ids, "kernel": data.kernel[rows], "works": data.works[rows]})


def _notes(trainer: Trainer, figures: Figures | None, policy: Policy) -> list[str]:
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
    if policy.terms.fixed:
        notes.append(
            "one fixed ranking is as good as the model here, so the fixed ranking is served"
        )
    return notes + data.about.quality.remarks()

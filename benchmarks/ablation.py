"""What each part of the recipe adds: the first pick's mean efficiency without it, on five folds.

A fold is fitted once, and its parts are then recombined. Where a pick has no timing, the next that
has one counts.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from common import FILES, LARGE, POOLS, UNKNOWN_OPS, options, training_sets

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.predictors import Ensemble
from kernel_pipeline.timings.scoring import PairGrid, folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import (
    Fold,
    fit_folds,
    held_out_masks,
    picks_table,
    scored_problems,
)
from kernel_pipeline.training.ensemble import TrainingSample, feature_matrix, fit_trees
from kernel_pipeline.training.fit import Trainer

SETTINGS = Settings().training


def ranking_trees(sample: TrainingSample, matrix: np.ndarray) -> xgboost.Booster:
    """Fits the same trees to NDCG, with 32 grades of the same power of efficiency."""
    rows = sample.data.works
    grades = (31 * sample.efficiency[rows] ** 4).round()
    options = {"objective": "rank:ndcg", "ndcg_exp_gain": False, "nthread": 1, "max_bin": 128}
    options |= {"max_depth": SETTINGS.max_depth, "eta": SETTINGS.learning_rate}
    options |= {"subsample": SETTINGS.row_share, "colsample_bytree": SETTINGS.column_share}
    table = xgboost.DMatrix(matrix[rows], grades, qid=sample.data.problem[rows])
    return xgboost.train(options, table, SETTINGS.trees)


def variants(fold: Fold, grid: PairGrid) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each variant's cost of the grid's pairs."""
    fitted = fold.models["model"].predictor
    trainer = fold.trainer
    data = trainer.data.with_pairs(~fold.held_out[trainer.data.problem])
    sample = TrainingSample.of(data, trainer.pairs(data.problem, data.kernel), SETTINGS)
    learned = feature_matrix(sample.pairs)[0]
    pairs = trainer.pairs(*grid.pairs)
    held_out = feature_matrix(pairs)[0]

    def cost(ensemble: Ensemble = fitted, **constants: float) -> np.ndarray:
        changed = replace(ensemble, blend=replace(fitted.blend, **constants))
        return changed.predict(trainer.pairs(*grid.pairs)).log_ms

    yield "blend", cost()
    yield "trees alone", -fitted.trees.predict(held_out)
    yield "ranking trees", -ranking_trees(sample, learned).inplace_predict(held_out)
    yield "networks alone", cost(replace(fitted, trees=None))
    yield "one network in the blend", cost(replace(fitted, networks=fitted.networks[:1]))
    yield "power 1", cost(replace(fitted, trees=fit_trees(sample, learned, power=1)), power=1)
    yield "tree_share 0.2", cost(tree_share=0.2)
    yield "tree_share 0.5", cost(tree_share=0.5)
    yield "no far_behind", cost(far_behind=9)
    yield "no contender", cost(contender=0)
    yield "no discount for failures", cost(least_discounted=2, caution=0)
    yield "one anchor", cost(replace(fitted, anchors=fitted.anchors[:1]))


def picks(data: TrainingSet) -> Iterator[pd.DataFrame]:
    trainer = Trainer(data, SETTINGS)
    scored = scored_problems(trainer)
    for fold in fit_folds(trainer, held_out_masks(data, folds_of(data, 5), scored)):
        grid = PairGrid(data, np.flatnonzero(fold.held_out & scored))
        excluded = fold.models["model"].excluded(fold.trainer.pairs(*grid.pairs))
        for name, cost in variants(fold, grid):
            table = picks_table(grid, cost.reshape(grid.shape), excluded.reshape(grid.shape))
            yield table[["first_known_efficiency", "best_of_3"]].assign(variant=name)


def ablate(shared: Path, name: str) -> pd.DataFrame:
    sets = training_sets(shared, name)
    if name in LARGE:  # one of its large models is enough to wait for
        sets = [data for data in sets if ".forward.fp16.nchw." in str(data.about.key)]
    tables = pd.concat(table for data in sets for table in picks(data))
    return tables.groupby("variant", sort=False).mean()


if __name__ == "__main__":
    arguments = options(__doc__, [*FILES, *UNKNOWN_OPS, *POOLS, *LARGE])
    for name in arguments.only:
        means = ablate(arguments.shared, name).set_axis(["first pick", "best of 3"], axis=1)
        print(name, means.round(4).to_string(), sep="\n", flush=True)

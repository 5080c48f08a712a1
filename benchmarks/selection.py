"""How well and how fast the selector picks, beside CK's recipe. Needs the benchmarks extra.

Each figure is the first pick's mean efficiency on problems held out whole, with P10 in brackets.
Our picks are those of `select`, among all kernels, and a failure counts 0. The recipe's among those that ran.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import ck_recipe
import numpy as np
from common import FILES, POOLS, options, trained, training_sets
from sklearn.cluster import KMeans

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.problems.synthetic import synthetic_problems
from kernel_pipeline.timings.scoring import first_pick_efficiency, folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import cross_validate, method_to_serve, metrics_of
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.stand_ins.replay import replay_budget_sweep

SETTINGS = Settings().training
TILED = ("h200 GEMM", "h200 conv", "CK conv")


def cell(*efficiencies: np.ndarray) -> str:
    joined = np.concatenate(efficiencies)
    joined = joined[~np.isnan(joined)]
    return f"{joined.mean():.4f} ({np.quantile(joined, 0.1):.3f})"


def compare(
    title: str, sets: list[TrainingSet], split: Callable[[TrainingSet], np.ndarray], *, recipe: bool
) -> None:
    validated = [cross_validate(Trainer(data, SETTINGS), split(data)) for data in sets]
    scores = {
        name: [tables[name]["best_of_1"].to_numpy() for tables in validated]
        for name in validated[0]
    }
    if recipe:
        scores["CK's recipe"] = [by_recipe(data, split(data)) for data in sets]
    figures = metrics_of(validated[0]["model"])
    more = ""
    if len(sets) == 1:
        more = f"; shortlist {figures.shortlist}, speed error {figures.speed_error_median:.1%}"
    cells = "; ".join(f"{name} {cell(*efficiencies)}" for name, efficiencies in scores.items())
    print(f"{title}, {sum(map(len, scores['model']))} problems: {cells}{more}", flush=True)


def by_recipe(data: TrainingSet, folds: np.ndarray) -> np.ndarray:
    cost = np.full(len(data.pairs), np.nan)
    fold = folds[data.problem]
    for held in np.unique(folds[folds >= 0]):
        scored = np.flatnonzero(data.works & (fold == held))
        booster = ck_recipe.fit(data, np.flatnonzero(data.works & (fold != held)), scored)
        cost[scored] = -booster.predict(ck_recipe.features(data, scored))
    return first_pick_efficiency(data, cost)


def by_training_on(data: TrainingSet, choose: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns each pair's out-of-fold cost.

    `choose` takes a mask of the training problems, and returns one of the pairs to learn from.
    """
    trainer = Trainer(data, SETTINGS)
    folds = folds_of(data, 5)
    cost = np.full(len(data.pairs), np.nan)
    for fold in range(5):
        rows = np.flatnonzero((folds == fold)[data.problem])
        model = trainer.fit(choose(folds != fold))["model"]
        assessment = model.assess(trainer.pairs(data.problem[rows], data.kernel[rows]))
        cost[rows] = np.where(assessment.excluded, np.inf, assessment.log_ms)
    return cost


def folds(shared: Path) -> None:
    for name in FILES:
        compare(
            f"{name}, 5 folds",
            training_sets(shared, name),
            lambda data: folds_of(data, 5),
            recipe=name in TILED,
        )


def pools(shared: Path) -> None:
    """Trains on each Tensile table whole. Where a pick has no timing, the next that has one counts."""
    for name in POOLS:
        (data,) = training_sets(shared, name)
        trainer = Trainer(data, SETTINGS)
        tables = cross_validate(trainer, folds_of(data, 5))
        cells = [
            f"{method} {cell(table['first_known_efficiency'].to_numpy())},"
            f" {table['tries_to_near_oracle'].quantile(0.9, interpolation='higher')} tries"
            for method, table in tables.items()
        ]
        print(f"{name}: {'; '.join(cells)}; served: {method_to_serve(tables)}", flush=True)


def larger(shared: Path) -> None:
    for name in (*TILED[:2], "bundled GEMM", "bundled conv"):
        compare(
            f"{name}, largest quarter",
            training_sets(shared, name),
            lambda data: np.where(data.gflop > np.quantile(data.gflop, 0.75), 0, -1),
            recipe=name in TILED,
        )


def clusters(shared: Path) -> None:
    def split(data: TrainingSet) -> np.ndarray:
        return (
            KMeans(25, random_state=0, n_init=5).fit_predict(
                np.log1p(data.problems.to_numpy(float))
            )
            % 5
        )

    for name in TILED:
        compare(
            f"{name}, 25 clusters held out in 5 folds",
            training_sets(shared, name),
            split,
            recipe=False,
        )


def kernels(shared: Path) -> None:
    for name in TILED:
        (data,) = training_sets(shared, name)
        unseen = (np.random.default_rng(0).permutation(len(data.kernels)) % 4 == 0)[data.kernel]
        cost = by_training_on(data, lambda known: known[data.problem] & ~unseen)
        alone = first_pick_efficiency(data.with_pairs(unseen), cost[unseen])
        print(
            f"{name}, a quarter of the kernels never measured: among all"
            f" {cell(first_pick_efficiency(data, cost))}; among those alone {cell(alone)}",
            flush=True,
        )


def budget(shared: Path) -> None:
    """Replays recorded tables: a strategy sees a timing only once it has chosen that pair."""
    for name in TILED[:2]:
        (data,) = training_sets(shared, name)
        cells = [
            f"{title}"
            f" {cell(first_pick_efficiency(data, by_training_on(data, partial(strategy, data))))}"
            for title, strategy in (
                ("chosen", _chosen),
                ("whole problems", _by_problem),
                ("random pairs", _random),
            )
        ]
        print(f"{name}, 10% of the training pairs: {'; '.join(cells)}", flush=True)


def _chosen(data: TrainingSet, known: np.ndarray) -> np.ndarray:
    return replay_budget_sweep(data, known, known[data.problem].sum() // 10, Settings())


def _by_problem(data: TrainingSet, known: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(known))
    return np.isin(data.problem, shuffled[: -(-len(shuffled) // 10)])


def _random(data: TrainingSet, known: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(known[data.problem]))
    return np.isin(np.arange(len(data.pairs)), shuffled[: len(shuffled) // 10])


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return median(samples)


def speed(shared: Path) -> None:
    for name in TILED[:2]:
        (data,) = training_sets(shared, name)
        boosters = []
        recipe_s = seconds(lambda: boosters.append(ck_recipe.fit(data, np.flatnonzero(data.works))))
        our_s = seconds(lambda: Trainer(data, SETTINGS).fit(), 3)
        print(
            f"{name}, one fit: {our_s:.1f} s against {recipe_s:.1f} s, {recipe_s / our_s:.1f} times"
            " faster"
        )
        with tempfile.TemporaryDirectory() as folder:
            selector = trained(Workspace.open(folder), shared, name)
        # Each is asked once, since a repeated one comes from the cache.
        problems = iter(data.problems.to_dict("records"))
        rows = np.flatnonzero(data.problem == 7)
        recipe_s = seconds(lambda: boosters[0].predict(ck_recipe.features(data, rows)), 50)
        our_s = seconds(lambda: selector.best(next(problems)), len(data.problems))
        print(
            f"{name}, best of {len(rows)}: {1e3 * our_s:.2f} ms against {1e3 * recipe_s:.1f} ms,"
            f" {recipe_s / our_s:.1f} times faster"
        )
        many = synthetic_problems(data.about.key.op_type, on_host=False, count=10_000)
        print(
            f"{name}, 10,000 problems in one call:"
            f" {seconds(partial(selector.rank_many, many)):.1f} s",
            flush=True,
        )


PARTS = {part.__name__: part for part in (speed, folds, pools, larger, clusters, kernels, budget)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    for part in arguments.only:
        PARTS[part](arguments.shared)

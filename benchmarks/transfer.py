"""How well a new device is served from a few timings: with a related model, and from nothing.

Each third of the target's problems is held out in turn, from the source too. A sweep is replayed on
the rest: it sees a timing only once it has chosen that pair. A figure is the first pick's mean
efficiency on the held-out problems, among the kernels that the sweep timed. To save time, the
source is not fitted again for each of the folds that decide its share, as it is in a workspace.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import options, seeded, training_sets

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.timings.scoring import PairGrid, folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import picks_table
from kernel_pipeline.training.fit import Trainer, warm_started
from kernel_pipeline.training.warm_start import RelatedVersion
from kernel_pipeline_tests.stand_ins.replay import replay_budget_sweep

SETTINGS = Settings()
BUDGETS = (100, 300, 1000)
SPLITS = 3
SEEDS = 4


def related_to(source: TrainingSet, unseen: np.ndarray) -> RelatedVersion:
    """Fits the source without the problems that have these ids."""
    data = source.with_pairs(~source.problems.index.isin(unseen)[source.problem])
    model = Trainer(data, SETTINGS.training).fit()["model"]
    return RelatedVersion(str(data.about.key), 1, model)


def shuffled(data: TrainingSet) -> TrainingSet:
    """Returns each kernel another's timings, which makes a useless source."""
    other = np.random.default_rng(0).permutation(len(data.kernels))
    pairs = data.pairs.assign(kernel=other[data.kernel].astype(np.int32))
    return replace(data, pairs=pairs.sort_values(["problem", "kernel"], ignore_index=True))


def as_dropped(data: TrainingSet, timed: np.ndarray) -> TrainingSet:
    """Keeps what a file of these pairs alone would give."""
    part = data.with_pairs(timed)
    part = part.without_kernels(part.kernels.index.delete(np.unique(part.kernel)))
    timed_problems, problem = np.unique(part.problem, return_inverse=True)
    origins = part.origins.iloc[timed_problems].reset_index(drop=True).assign(absent="untried")
    pairs = part.pairs.assign(problem=problem.astype(np.int32))
    return replace(part, problems=part.problems.iloc[timed_problems], origins=origins, pairs=pairs)


def planned_at_once(
    data: TrainingSet, known: np.ndarray, budget: int, related: RelatedVersion | None
) -> np.ndarray:
    """Marks the pairs that one `sweep --budget --pairs` asks for."""
    return replay_budget_sweep(data, known, budget, SETTINGS, related, rounds_ahead=np.inf)


def efficiency(
    data: TrainingSet, held_out: np.ndarray, timed: np.ndarray, related: RelatedVersion | None
) -> np.ndarray:
    swept = as_dropped(data, timed)
    model = warm_started(Trainer(swept, SETTINGS.training), [related] if related else []).fit()[
        "model"
    ]
    trainer = Trainer(replace(data, kernels=swept.kernels), SETTINGS.training, model.features)
    problems = np.flatnonzero(held_out)
    assessment = model.assess(trainer.pairs(*PairGrid(trainer.data, problems).pairs))
    log_ms = np.full((len(problems), len(data.kernels)), np.inf)
    cost = np.where(assessment.excluded, np.inf, assessment.log_ms)
    log_ms[:, data.find_kernels(swept.kernels.index)] = cost.reshape(len(problems), -1)
    return first_picks(PairGrid(data, problems), log_ms)


def as_it_is(data: TrainingSet, held_out: np.ndarray, related: RelatedVersion) -> np.ndarray:
    grid = PairGrid(data, np.flatnonzero(held_out))
    log_ms, failure, *_ = related.source().score(
        Trainer(data, SETTINGS.training).pairs(*grid.pairs)
    )
    return first_picks(grid, np.where(failure > 0.5, np.inf, log_ms).reshape(grid.shape))


def first_picks(grid: PairGrid, log_ms: np.ndarray) -> np.ndarray:
    """Scores the first picks. As MIOpen does, it passes over a solver that does not apply."""
    excluded = np.isinf(log_ms) | np.isnan(grid.recorded_ms())
    return picks_table(grid, log_ms, excluded)["best_of_1"].to_numpy()


def one_split(
    source: TrainingSet, data: TrainingSet, held_out: np.ndarray, *, is_sweepable: bool
) -> Iterator[tuple[str, np.ndarray]]:
    unseen = data.problems.index[held_out]
    starts = {"from nothing": None, "from the source": related_to(source, unseen)}
    yield "the source as it is", as_it_is(data, held_out, starts["from the source"])
    if is_sweepable:
        starts["from a shuffled source"] = related_to(shuffled(source), unseen)
    for budget in BUDGETS:
        for title, related in starts.items():
            if not is_sweepable:
                # A find-db times every solver of a problem, so its timings come in whole problems.
                rows = np.flatnonzero(~held_out[data.problem])
                timed = ~held_out[data.problem] & (data.problem < data.problem[rows[budget]])
            elif "shuffled" in title and budget not in (300, 1000):
                continue
            else:
                timed = replay_budget_sweep(data, ~held_out, budget, SETTINGS, related)
            yield f"{budget} timings {title}", efficiency(data, held_out, timed, related)
            if is_sweepable and budget == 300:
                timed = planned_at_once(data, ~held_out, budget, related)
                yield (
                    f"{budget} timings {title}, planned at once",
                    efficiency(data, held_out, timed, related),
                )


def curve(title: str, pairs: list[tuple[TrainingSet, TrainingSet]], *, is_sweepable: bool) -> None:
    curves: dict[str, list[np.ndarray]] = {}
    for source, data in pairs:
        for split in range(SPLITS):
            held_out = folds_of(data, SPLITS) == split
            for name, efficiencies in one_split(source, data, held_out, is_sweepable=is_sweepable):
                curves.setdefault(name, []).append(efficiencies)
    for name, parts in curves.items():
        means = [part.mean() for part in parts]
        print(
            f"{title}, {name}: {np.concatenate(parts).mean():.4f} (splits {min(means):.3f} to {max(means):.3f})",
            flush=True,
        )


def repeated(source: TrainingSet | None, data: TrainingSet, budget: int, title: str) -> None:
    """Repeats a sweep with other seeds, which move its figure by up to a point."""
    efficiencies = np.zeros((SEEDS, len(data.problems)))
    for split in range(SPLITS):
        held_out = folds_of(data, SPLITS) == split
        related = source and related_to(source, data.problems.index[held_out])
        for seed in range(SEEDS):
            timed = replay_budget_sweep(data, ~held_out, budget, seeded(seed), related)
            efficiencies[seed, held_out] = efficiency(data, held_out, timed, related)
    by_seed = efficiencies.mean(axis=1).round(4)
    print(f"{budget} timings {title}: {efficiencies.mean():.4f}; by seed {by_seed}", flush=True)


def miopen(shared: Path) -> list[tuple[TrainingSet, TrainingSet]]:
    """Pairs gfx942's large fp16 tables with gfx90a's of the same direction and layout."""
    sources = {replace(d.about.key, device=""): d for d in training_sets(shared, "MIOpen gfx90a")}
    targets = [
        d
        for d in training_sets(shared, "MIOpen")
        if len(d.problems) > 1000 and d.about.key.dtype == "fp16"
    ]
    return [(sources[replace(data.about.key, device="")], data) for data in targets]


if __name__ == "__main__":
    arguments = options(
        __doc__, ["h100 fp16 rcr", "h100 bf16 rrr", "MIOpen", "seeds", "seeds, shuffled"]
    )
    for name in arguments.only:
        if name == "MIOpen":
            curve("MIOpen, gfx90a to gfx942", miopen(arguments.shared), is_sweepable=False)
        elif name.startswith("seeds"):
            source, data = (
                training_sets(arguments.shared, n)[0] for n in ("bundled GEMM", "h100 bf16 rrr")
            )
            if name == "seeds":
                repeated(source, data, 1000, "from the source")
            else:
                repeated(None, data, 300, "from nothing")
                repeated(shuffled(source), data, 300, "from a shuffled source")
        else:
            tables = [training_sets(arguments.shared, n)[0] for n in ("bundled GEMM", name)]
            curve(name, [(tables[0], tables[1])], is_sweepable=True)

"""What a model of a sparse or pruned table claims, beside the truth of the whole table.

It learns from three fifths of the H200 GEMM problems. The truth is the efficiency of its picks on
the others, against all their kernels.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from common import options, training_sets

from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.gate.contest import predict
from kernel_pipeline.pipeline.tables import merged, read_file, read_frame
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.scoring import first_pick_efficiency
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.train import train, with_measured_pairs
from kernel_pipeline_tests.stand_ins.replay import replay_budget_sweep

SETTINGS = Settings().training
EXAMPLE = Path(__file__).parents[1] / "examples" / "timings.csv"
SPLITS = range(100, 105)


def part_of(full: TrainingSet, keep: np.ndarray, absent: str) -> TrainingSet:
    """Returns the table as a user would have it, with no trace of the kernels that it lacks."""
    part = replace(full.with_pairs(keep), origins=full.origins.assign(absent=absent))
    return part.without_kernels(np.delete(full.kernels.index, np.unique(part.kernel)))


def known_problems(full: TrainingSet, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(full.problems)) < 0.6 * len(full.problems)


def truth(full: TrainingSet, known: np.ndarray, model: Model) -> float:
    others = full.with_pairs(~known[full.problem])
    return np.nan_to_num(
        first_pick_efficiency(others, predict(model, others).log_ms)[~known]
    ).mean()


def claims(title: str, full: TrainingSet, known: np.ndarray, part: TrainingSet) -> None:
    trained = train(part, SETTINGS)
    print(
        f"{title}: true {truth(full, known, trained.model):.4f}; it says {trained.figures.mean:.4f} on"
        f" {trained.figures.problems} problems, picks_timed {trained.picks_timed:.2f}, partial"
        f" {trained.partial}, shortlist {trained.figures.shortlist}",
        flush=True,
    )


def cut(full: TrainingSet) -> None:
    is_best = full.pairs.groupby("problem")["latency_ms"].rank(method="first").to_numpy() <= 5
    for absent in ("untried", "slow"):
        truths = []
        for seed in SPLITS:
            known = known_problems(full, seed)
            trainer = Trainer(part_of(full, is_best & known[full.problem], absent), SETTINGS)
            truths.append(truth(full, known, with_measured_pairs(trainer, trainer.fit()["model"])))
        print(
            f"best 5, absent: {absent}: true {np.mean(truths):.4f}, by split {np.round(truths, 4)}"
        )
        claims("  the last split", full, known, trainer.data)


def recognised(full: TrainingSet) -> None:
    """Trains on files with no sidecar: the best 5 of this table, and of the example's."""
    example = read_file(EXAMPLE, Sidecar(device="h200"), Settings(), print)
    for title, table in (("H200 GEMM", full), ("examples/timings.csv", one_model(example))):
        ranks = table.pairs.groupby("problem")["latency_ms"].rank(method="first").to_numpy()
        for seed in SPLITS:
            known = known_problems(table, seed)
            keep = (ranks <= 5) & known[table.problem]
            claims(f"best 5 of {title}, split {seed}", table, known, as_read(table, keep))


def as_read(full: TrainingSet, keep: np.ndarray) -> TrainingSet:
    """Returns some pairs with the meaning that the reader finds for the missing ones."""
    rows = full.problems.iloc[full.problem[keep]].reset_index(drop=True)
    rows["kernel"] = full.kernels.index[full.kernel[keep]]
    rows["latency_ms"] = full.pairs["latency_ms"].to_numpy()[keep]
    sidecar = Sidecar(device="h200", op_type="gemm_universal")
    table = read_frame(rows, sidecar, Settings(), lambda _: None)
    return part_of(full, keep, table.absent or "untried")


def one_model(table: Normalized) -> TrainingSet:
    ((key, rows),) = table.by_key()
    return merged(key, rows, Settings(), "the table")


def budget(full: TrainingSet) -> None:
    known = known_problems(full, SPLITS[-1])
    measured = replay_budget_sweep(full, known, 300, Settings())
    claims("300 pairs", full, known, part_of(full, measured, "untried"))


PARTS = {part.__name__: part for part in (cut, recognised, budget)}

if __name__ == "__main__":
    arguments = options(__doc__, list(PARTS))
    (table,) = training_sets(arguments.shared, "h200 GEMM")
    for part in arguments.only:
        PARTS[part](table)

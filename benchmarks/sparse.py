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
from kernel_pipeline.pipeline.sweeps.replay import replay_budget_sweep
from kernel_pipeline.pipeline.tables import merged, read_file, read_frame
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.scoring import first_pick_efficiency
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.fit import Trainer
from kernel_pipeline.training.train import train, with_measured_pairs

SETTINGS = Settings().training
EXAMPLE = Path(__file__).parents[1] / "examples" / "timings.csv"
SPLITS = range(100, 105)


def part_of(whole: TrainingSet, keep: np.ndarray, absent: str) -> TrainingSet:
    """Gives the table as a user would have it, with no trace of the kernels that it lacks."""
    part = replace(whole.with_pairs(keep), origins=whole.origins.assign(absent=absent))
    return part.without_kernels(np.delete(whole.kernels.index, np.unique(part.kernel)))


def known_problems(whole: TrainingSet, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(whole.problems)) < 0.6 * len(whole.problems)


def truth(whole: TrainingSet, known: np.ndarray, model: Model) -> float:
    others = whole.with_pairs(~known[whole.problem])
    return np.nan_to_num(
        first_pick_efficiency(others, predict(model, others).log_ms)[~known]
    ).mean()


def claims(title: str, whole: TrainingSet, known: np.ndarray, part: TrainingSet) -> None:
    found = train(part, SETTINGS)
    print(
        f"{title}: true {truth(whole, known, found.model):.4f}; it says {found.figures.mean:.4f} on"
        f" {found.figures.problems} problems, picks_timed {found.picks_timed:.2f}, partial"
        f" {found.partial}, shortlist {found.figures.shortlist}",
        flush=True,
    )


def cut(whole: TrainingSet) -> None:
    kept = whole.pairs.groupby("problem")["latency_ms"].rank(method="first").to_numpy() <= 5
    for absent in ("untried", "slow"):
        found = []
        for seed in SPLITS:
            known = known_problems(whole, seed)
            trainer = Trainer(part_of(whole, kept & known[whole.problem], absent), SETTINGS)
            found.append(truth(whole, known, with_measured_pairs(trainer, trainer.fit()["model"])))
        print(f"best 5, absent: {absent}: true {np.mean(found):.4f}, by split {np.round(found, 4)}")
        claims("  the last split", whole, known, trainer.data)


def recognised(whole: TrainingSet) -> None:
    """Trains on files with no sidecar: the best 5 of this table, and of the example's."""
    example = read_file(EXAMPLE, Sidecar(device="h200"), Settings(), print)
    for title, table in (("H200 GEMM", whole), ("examples/timings.csv", one_model(example))):
        ranks = table.pairs.groupby("problem")["latency_ms"].rank(method="first").to_numpy()
        for seed in SPLITS:
            known = known_problems(table, seed)
            keep = (ranks <= 5) & known[table.problem]
            claims(f"best 5 of {title}, split {seed}", table, known, as_read(table, keep))


def as_read(whole: TrainingSet, keep: np.ndarray) -> TrainingSet:
    """Gives some pairs with the meaning that the reader finds for the missing ones."""
    rows = whole.problems.iloc[whole.problem[keep]].reset_index(drop=True)
    rows["kernel"] = whole.kernels.index[whole.kernel[keep]]
    rows["latency_ms"] = whole.pairs["latency_ms"].to_numpy()[keep]
    source = Sidecar(device="h200", op_type="gemm_universal")
    table = read_frame(rows, source, Settings(), lambda _: None)
    return part_of(whole, keep, table.absent or "untried")


def one_model(table: Normalized) -> TrainingSet:
    ((key, rows),) = table.by_key()
    return merged(key, rows, Settings(), "the table")


def budget(whole: TrainingSet) -> None:
    known = known_problems(whole, SPLITS[-1])
    measured = replay_budget_sweep(whole, known, 300, Settings())
    claims("300 pairs", whole, known, part_of(whole, measured, "untried"))


PARTS = {part.__name__: part for part in (cut, recognised, budget)}

if __name__ == "__main__":
    asked = options(__doc__, list(PARTS))
    (table,) = training_sets(asked.shared, "h200 GEMM")
    for part in asked.only:
        PARTS[part](table)

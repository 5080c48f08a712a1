"""A table of each problem's best few is told from other tables with gaps, on real timings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.timings.summarize import summarize
from kernel_pipeline_tests.support import normalize, two_stages

EXAMPLES = Path(__file__).parents[2] / "examples"
FULL = pd.read_csv(EXAMPLES / "timings.csv")
PROBLEM = FULL.groupby(list("mnk")).ngroup()
RANK = FULL["latency_ms"].groupby(PROBLEM).rank(method="first")
SLOWDOWN = FULL["latency_ms"] / FULL["latency_ms"].groupby(PROBLEM).transform("min")
TILE = FULL["kernel"].str.extract(r"_([0-9]+)x([0-9]+)x([0-9]+)_").astype(int)


def read(tmp_path, table, **source):
    shuffled = table.sample(frac=1, random_state=0)
    return normalize(tmp_path, shuffled.to_csv(index=False), device="h200", **source)


@pytest.mark.parametrize(
    "is_listed",
    [
        RANK.le(2),
        RANK.le(5),
        RANK.le(10),
        RANK.le(5) & PROBLEM.lt(40),
        RANK.le(np.random.default_rng(0).integers(2, 9, 120)[PROBLEM]),
        SLOWDOWN.le(1.1),
    ],
    ids=["2", "5", "10", "few problems", "ragged", "within a tenth"],
)
def test_the_missing_kernels_of_the_best_few_are_slow(tmp_path, is_listed):
    table = read(tmp_path, FULL[is_listed])
    assert table.absent == "slow"
    assert any("absent: slow" in line for line in summarize(table).lines())
    assert read(tmp_path, FULL[is_listed], absent="untried").absent == "untried"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("exponent", [1, 0.1], ids=["real", "kernels nearly alike"])
def test_a_random_sample_is_not_the_best_few(tmp_path, seed, exponent):
    table = FULL.assign(latency_ms=FULL["latency_ms"] ** exponent)
    sample = table.groupby(PROBLEM).sample(2 + seed, random_state=seed)
    assert read(tmp_path, sample).absent is None


@pytest.mark.parametrize(
    "table",
    [
        FULL,
        FULL[RANK == 1],
        pd.read_csv(EXAMPLES / "h100_300_timings.csv"),
        FULL[(FULL["m"] % TILE[0] == 0) & (FULL["n"] % TILE[1] == 0)],
        FULL[(TILE[0] <= 2 * FULL["m"]) & (8 * TILE[0] >= FULL["m"].clip(upper=1024))],
        two_stages(),
        FULL[RANK <= 5].assign(rep=0, ok=True, problem_idx=PROBLEM),
    ],
    ids=["whole", "winners", "budget", "aligned", "by size", "stages", "CK's repeats"],
)
def test_other_gaps_are_not_taken_for_slow_kernels(tmp_path, table):
    assert read(tmp_path, table).absent is None

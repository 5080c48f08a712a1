"""A table of each problem's best few is told from other tables with gaps, on real timings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline.timings.summary import summarize
from kernel_pipeline_tests.support import normalize, two_stages

EXAMPLES = Path(__file__).parents[2] / "examples"
WHOLE = pd.read_csv(EXAMPLES / "timings.csv")
PROBLEM = WHOLE.groupby(list("mnk")).ngroup()
RANK = WHOLE["latency_ms"].groupby(PROBLEM).rank(method="first")
SLOWDOWN = WHOLE["latency_ms"] / WHOLE["latency_ms"].groupby(PROBLEM).transform("min")
TILE = WHOLE["kernel"].str.extract(r"_([0-9]+)x([0-9]+)x([0-9]+)_").astype(int)


def read(tmp_path, table, **source):
    shuffled = table.sample(frac=1, random_state=0)
    return normalize(tmp_path, shuffled.to_csv(index=False), device="h200", **source)


@pytest.mark.parametrize(
    "kept",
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
def test_the_missing_kernels_of_the_best_few_are_slow(tmp_path, kept):
    table = read(tmp_path, WHOLE[kept])
    assert table.absent == "slow"
    assert any("absent: slow" in line for line in summarize(table).lines())
    assert read(tmp_path, WHOLE[kept], absent="untried").absent == "untried"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("exponent", [1, 0.1], ids=["real", "kernels nearly alike"])
def test_a_random_sample_is_not_the_best_few(tmp_path, seed, exponent):
    table = WHOLE.assign(latency_ms=WHOLE["latency_ms"] ** exponent)
    sample = table.groupby(PROBLEM).sample(2 + seed, random_state=seed)
    assert read(tmp_path, sample).absent is None


@pytest.mark.parametrize(
    "table",
    [
        WHOLE,
        WHOLE[RANK == 1],
        pd.read_csv(EXAMPLES / "h100_300_timings.csv"),
        WHOLE[(WHOLE["m"] % TILE[0] == 0) & (WHOLE["n"] % TILE[1] == 0)],
        WHOLE[(TILE[0] <= 2 * WHOLE["m"]) & (8 * TILE[0] >= WHOLE["m"].clip(upper=1024))],
        two_stages(),
        WHOLE[RANK <= 5].assign(rep=0, ok=True, problem_idx=PROBLEM),
    ],
    ids=["whole", "winners", "budget", "aligned", "by size", "stages", "CK's repeats"],
)
def test_other_gaps_are_not_taken_for_slow_kernels(tmp_path, table):
    assert read(tmp_path, table).absent is None

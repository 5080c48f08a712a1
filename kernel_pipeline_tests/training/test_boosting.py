import numpy as np
import pytest

from kernel_pipeline.training.boosting import boost

OPTIONS = {"max_bin": 16, "eta": 1, "lambda": 0, "max_depth": 4}


@pytest.mark.parametrize("rare", [0, 3, 9])
def test_one_row_in_many_keeps_its_own_bin(rare):
    levels = [level for level in range(10) if level != rare]
    column = np.append(np.resize(levels, 50_000), rare).astype(np.float32)
    booster = boost(column[:, None], column == rare, 2, OPTIONS)
    assert booster.inplace_predict(np.arange(10)[:, None]).round().tolist() == [
        level == rare for level in range(10)
    ]


def test_bins_follow_a_skewed_column_with_gaps_beside_an_empty_one():
    sizes = np.random.default_rng(0).lognormal(0, 5, 20_000).astype(np.float32)
    sizes[::7] = np.nan
    matrix = np.column_stack([sizes, np.full_like(sizes, np.nan)])
    target = (sizes > 0.01) & (sizes < 1)
    predicted = boost(matrix, target, 2, OPTIONS).inplace_predict(matrix).round()
    assert (predicted == target).mean() > 1 - 1 / OPTIONS["max_bin"]

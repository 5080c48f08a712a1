import numpy as np
import pytest

from kernel_pipeline.common import intervals


def population(kind):
    random = np.random.default_rng(0)
    share = random.random(5000)
    return {
        "mostly the oracle, with a long tail": np.where(
            share < 0.5, 1, 1 - random.exponential(0.04, 5000)
        ),
        "now and then 80%": np.where(share < 0.15, 0.8, 1),
        "one pick in twenty at half speed": np.where(share < 0.05, 0.5, 0.995),
        "poor throughout": random.uniform(0.4, 1, 5000),
    }[kind]


@pytest.mark.parametrize("count", [6, 20, 60])
@pytest.mark.parametrize(
    "kind",
    [
        "mostly the oracle, with a long tail",
        "now and then 80%",
        "one pick in twenty at half speed",
        "poor throughout",
    ],
)
def test_the_interval_holds_the_true_mean_about_95_times_in_100(monkeypatch, kind, count):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)
    everything = population(kind)
    random = np.random.default_rng(count)
    poor = np.quantile(everything, 0.02)  # as a validation takes it from the held-out picks
    low, high = np.array(
        [
            intervals.interval_of_mean(random.choice(everything, count), poor=poor)
            for _ in range(200)
        ]
    ).T
    assert ((low <= everything.mean()) & (everything.mean() <= high)).mean() >= 0.92
    # It is not merely wide: a normal interval would be 3.9 standard errors across.
    if count == 60:
        assert np.median(high - low) < 6 * everything.std() / np.sqrt(count)


def test_one_perfect_problem_says_next_to_nothing():
    low, high = intervals.interval_of_mean(np.ones(1))
    assert low < 0.1
    assert high == 1

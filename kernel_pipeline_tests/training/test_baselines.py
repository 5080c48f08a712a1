from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.runtime.predictors.baselines import FixedFirst
from kernel_pipeline.training.cross_validation import method_to_serve
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, call, catch_up, configure, drop, timings


def with_twins():
    """Each shape has a winner that no law explains, and two twins that share it."""
    table = timings(40)
    lucky = np.random.default_rng(0).integers(18, size=40)[table.index // 18]
    fastest = table.groupby(list("mnk"))["latency_ms"].transform("min")
    table["latency_ms"] = table["latency_ms"].mask(table.index % 18 == lucky, 0.8 * fastest)
    return pd.concat([table.assign(k=table["k"] + more) for more in (0, 1, 2)])


@pytest.fixture(scope="module")
def led(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("led")))
    drop(workspace, "a.csv", with_twins())
    catch_up(workspace)
    return workspace


def test_the_nearest_problem_gives_the_first_pick_where_it_beats_the_model(led):
    selector = Selector.load(workspace=led.root)
    record = selector.record
    assert record.predictor == "nearest_first"
    assert record.figures.mean == pytest.approx(record.baselines["nearest"].mean)
    assert record.figures.mean > record.baselines["model"].mean + 0.02
    table = with_twins().head(18 * 10)
    winners = table.loc[table.groupby(list("mnk"))["latency_ms"].idxmin()]
    problems = winners[list("mnk")].assign(k=winners["k"] + 3)
    assert list(selector.rank_many(problems)["kernel"]) == list(winners["kernel"])
    assert call("report", "--workspace", led.root).code == 0


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 9000)] * 3), st.integers(0, 17), st.permutations(KERNELS))
@example((324, 4299, 174), 0, KERNELS)
def test_the_rest_follow_in_the_models_order_among_any_candidates(led, sizes, leader, shuffled):
    file = Selector.load(workspace=led.root).file
    model = file.model.predictor.for_times()

    def ranking(predictor, candidates=None):
        changed = replace(file, model=replace(file.model, predictor=predictor))
        picks = Selector(changed).rank(dict(zip("mnk", sizes, strict=True)), candidates)
        return {pick.kernel: pick.predicted_ms for pick in picks}

    first = file.model.kernels.names[leader]
    with_leader = list(ranking(FixedFirst(model, leader)))
    by_model = ranking(model)
    assert (with_leader[0], set(with_leader)) == (first, set(by_model))
    # Behind a leader the gaps shrink, so that a near tie can become one.
    assert np.diff(np.log([by_model[name] for name in with_leader[1:]])).min() > -1e-3
    assert list(ranking(FixedFirst(model, leader), shuffled[:5])) == [
        n for n in with_leader if n in shuffled[:5]
    ]


def picks(first, three, timed=1.0, tries=5):
    best = np.where(np.arange(100) < 100 * timed, first, np.nan)
    table = pd.DataFrame({"first_known_efficiency": first, "best_of_1": best, "best_of_3": three})
    return table.assign(tries_to_near_oracle=tries)


@pytest.mark.parametrize(
    ("tables", "served"),
    [
        ({"fixed": picks(0.98, 0.99)}, "fixed"),
        ({"fixed": picks(0.98, 0.985)}, "model"),
        ({"fixed": picks(0.98, 0.991, tries=16)}, "model"),
        ({"fixed": picks(0.985, 0.986), "fixed_first": picks(0.985, 0.99)}, "fixed_first"),
        ({"fixed": picks(0.99, 0.995, timed=0.5)}, "model"),
    ],
)
def test_a_baseline_is_served_only_for_what_it_was_seen_to_do_as_well(tables, served):
    assert method_to_serve({"model": picks(0.98, 0.99)} | tables) == served

"""On a problem that was measured, a clear winner outranks the model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector, train
from kernel_pipeline.exporting.cpp import student
from kernel_pipeline.exporting.cpp.header import header_picks
from kernel_pipeline.runtime.model import MeasuredTimes
from kernel_pipeline_tests.support import KERNELS, best_of, call, catch_up, drop, timings

FIELDS = list("mnk")
ODD = KERNELS[0]


def upset():
    """A kernel wins five scattered problems where it should be slow. It fails on others."""
    table = timings()
    best = table.groupby(FIELDS)["latency_ms"].transform("min")
    is_odd = table["kernel"] == ODD
    won = (table["latency_ms"] / best)[is_odd].nlargest(25).index[::5]
    table.loc[won, "latency_ms"] = 0.9 * best[won]
    table["is_valid"] = ~table.index.isin(best[is_odd].drop(won).nsmallest(20).index)
    return table, table.loc[won].reset_index(drop=True)


def unaided(selector):
    return Selector(replace(selector.file, model=replace(selector.model, timings=MeasuredTimes())))


def picked(selector, table, candidates=None):
    problems = table[FIELDS].drop_duplicates(ignore_index=True)
    picks = problems.assign(kernel=selector.rank_many(problems, candidates)["kernel"])
    return picks.merge(table, how="left")


def test_select_and_every_export_give_the_winner(workspace, tmp_path, monkeypatch):
    table, won = upset()
    drop(workspace, "a.csv", table)
    catch_up(workspace)
    selector = Selector.load()
    assert (picked(unaided(selector), won)["kernel"] != ODD).any()
    ranking = selector.rank(won.loc[0, FIELDS].to_dict())
    assert ranking[0].predicted_ms == pytest.approx(won["latency_ms"][0])
    assert [pick.predicted_ms for pick in ranking] == sorted(pick.predicted_ms for pick in ranking)
    assert selector.figures["worst"] <= 0.9  # held out, nothing knew of them

    won[FIELDS].to_csv(tmp_path / "p.csv", index=False)
    assert set(call("select", "--problems", tmp_path / "p.csv").table["kernel"]) == {ODD}
    why = call("select", "--problems", tmp_path / "p.csv", "--explain").table["explanation"]
    assert why.str.startswith("Measured fastest").equals(
        picked(unaided(selector), won)["kernel"] != ODD
    )
    call("export", "--format", "model", "--output", tmp_path / "model")
    assert set(picked(Selector.from_file(tmp_path / "model"), won)["kernel"]) == {ODD}

    problems = table[FIELDS].drop_duplicates(ignore_index=True)
    call("export", "--format", "cpp", "--output", tmp_path / "s.hpp", "--force")
    names, _ = header_picks(
        tmp_path / "s.hpp", selector.read_problems(problems), selector.features.op
    )
    times = problems.assign(kernel=names).merge(table[table["is_valid"]], how="left")
    best = table[table["is_valid"]].groupby(FIELDS)["latency_ms"].min().to_numpy()
    assert (times["latency_ms"] <= 1.0151 * best).all()

    monkeypatch.setattr(student, "MOST_WINNERS", 2)
    assert "leaves out" in call("export", "--format", "cpp", "--output", "-", "--force").err


def test_the_pick_changes_only_for_a_lead_beyond_noise_among_any_candidates(workspace):
    table = timings()
    table["latency_ms"] *= np.random.default_rng(0).lognormal(0, 0.02, len(table))
    selector = train(table, device="mi300x")
    for candidates in (KERNELS, KERNELS[3::4]):
        rows = table[table["kernel"].isin(candidates)]
        best = rows.groupby(FIELDS)["latency_ms"].min().to_numpy()
        before, after = (picked(s, rows, candidates) for s in (unaided(selector), selector))
        beaten = before["latency_ms"] > 1.015 * best
        assert beaten.any()
        assert (after["latency_ms"] == np.where(beaten, best, before["latency_ms"])).all()
    assert (~beaten & (before["latency_ms"] > best)).any()


def test_repeats_that_disagree_widen_the_noise_and_a_slower_day_does_not(workspace):
    table, won = upset()
    slower = table.assign(latency_ms=table["latency_ms"] * 1.3)
    assert set(picked(train(pd.concat([table, slower]), device="mi300x"), won)["kernel"]) == {ODD}
    jitter = np.random.default_rng(0).uniform(1, 4, len(table))
    selector = train(
        pd.concat([table, table.assign(latency_ms=table["latency_ms"] * jitter)]), device="mi300x"
    )
    kernels = picked(selector, won)["kernel"]
    assert (kernels != ODD).any()
    assert kernels.equals(picked(unaided(selector), won)["kernel"])


def test_the_best_of_a_few_random_timings_is_no_winner(workspace):
    table = timings()
    thin = timings(40, seed=1).groupby(FIELDS).sample(2, random_state=0)
    selector = train(pd.concat([table, thin]), device="mi300x")
    truth = timings(40, seed=1)
    best = truth.groupby(FIELDS)["latency_ms"].min().to_numpy()
    assert (best / picked(selector, truth)["latency_ms"]).mean() > 0.95
    assert (best / thin.groupby(FIELDS)["latency_ms"].min()).mean() < 0.85


def test_a_table_of_winners_gives_them_back(workspace):
    table = best_of(upset()[0].query("is_valid"), 1).reset_index(drop=True)
    with pytest.warns(UserWarning, match="winners only|too little"):
        selector = train(table, device="mi300x")
    assert picked(selector, table)["kernel"].equals(table["kernel"])

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import NothingFits, PipelineError, Selector
from kernel_pipeline.runtime.predictors.ensemble import Forest
from kernel_pipeline.training.constraints import _most_shared_bytes
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    TILES,
    call,
    catch_up,
    ck_gemm,
    configure,
    drop,
    model_status,
    note_texts,
    timings,
    train_versions,
)

PROBLEM = {"m": 1000, "n": 2048, "k": 512}
sizes = st.integers(1, 20000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    drop(workspace, "a.csv", timings(80))
    catch_up(workspace)
    return workspace


@pytest.fixture(scope="module")
def selector(trained):
    return Selector.load(workspace=trained.root)


def test_it_beats_both_baselines_and_predicts_speed(selector):
    figures = selector.record.figures
    baselines = selector.record.baselines
    assert figures.mean > max(0.97, *(baseline.mean for baseline in baselines.values()))
    assert figures.problems == 80
    assert figures.candidates == 18
    assert sum(s.problems for s in figures.slices) == 80
    unseen = timings(40, seed=5)
    ranked = selector.rank_many(unseen[list("mnk")].drop_duplicates(), top=None)
    truth = unseen.assign(problem=unseen.index // 18).merge(ranked, on=["problem", "kernel"])
    assert np.median(abs(truth["predicted_ms"] / truth["latency_ms"] - 1)) < 0.15
    near = truth["latency_ms"] <= truth.groupby("problem")["latency_ms"].transform("min") / 0.99
    assert (
        near[truth["rank"] <= selector.shortlist_size].groupby(truth["problem"]).any().mean() >= 0.8
    )


def test_noise_scores_as_noise_so_nothing_held_out_leaks(workspace):
    table = timings(60)
    drop(
        workspace,
        "a.csv",
        table.assign(latency_ms=np.random.default_rng(0).uniform(1, 4, len(table))),
    )
    catch_up(workspace)
    assert model_status()["efficiency_mean"] < 0.65


@settings(max_examples=40, deadline=None, derandomize=True)
@given(sizes, sizes, sizes, st.permutations(KERNELS), st.integers(1, 18))
def test_a_kernels_score_depends_on_no_company(selector, m, n, k, shuffled, count):
    problem = {"m": m, "n": n, "k": k}
    some = shuffled[:count]
    ranking = [(p.kernel, p.predicted_tflops) for p in selector.rank(problem)]
    assert [(p.kernel, p.predicted_tflops) for p in selector.rank(problem, some)] == [
        pick for pick in ranking if pick[0] in some
    ]
    assert [speed for _, speed in ranking] == sorted((speed for _, speed in ranking), reverse=True)
    batch = selector.rank_many([PROBLEM, problem], top=None)
    rows = batch[batch["problem"] == 1]
    assert list(zip(rows["kernel"], rows["predicted_tflops"], strict=True)) == ranking


def test_the_same_data_in_any_order_gives_the_same_model_in_another_process(selector, workspace):
    drop(workspace, "shuffled.csv", timings(80).sample(frac=1, random_state=1))
    catch_up(workspace)
    code = f"import sys, kernel_pipeline as k; print(k.Selector.load().rank({PROBLEM}), 'dagster' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip()
        == f"{selector.rank(PROBLEM)} False"
    )


def test_range_and_mistakes(selector):
    assert selector.best({"M": "1024", "N": 1024.0, "K": 1024}).in_range
    assert not selector.best(PROBLEM | {"m": 10**6}).in_range
    assert not selector.best(PROBLEM | {"split_k": 2}).in_range
    for change, cause in (
        ({"k": 0}, "at least 1"),
        ({"k": "x"}, "whole number"),
        ({"k": 1.5}, "whole number"),
        ({"k": None}, "empty"),
    ):
        with pytest.raises(PipelineError, match=cause):
            selector.best(PROBLEM | change)


def test_unmeasured_kernels_are_scored_unless_they_cannot_run(selector):
    fresh = "triton_gemm_fp16_rcr_96x96x32_w4_s2"
    assert selector.best(PROBLEM, [fresh]).kernel == fresh
    with pytest.raises(NothingFits, match="shared memory"):
        selector.best(PROBLEM, ["triton_gemm_fp16_rcr_256x256x64_w4_s4"])
    with (
        pytest.warns(UserWarning),
        pytest.raises(NothingFits, match=r"another dtype.*no parameters"),
    ):
        selector.best(PROBLEM, [fresh.replace("fp16", "bf16"), "typo"])


@pytest.mark.parametrize(
    ("working", "failing", "most"),
    [([90], [], 64), ([80, 90], [], 80), ([80, 90, 96], [85], 64), ([70, 80, 90], [120], 80)],
)
def test_only_several_kernels_below_any_failure_raise_the_limit_on_shared_memory(
    working, failing, most
):
    sizes = np.array([32, np.nan, *working, *failing], float)
    successes = np.where(np.isin(sizes, failing), 0, 9)
    assert _most_shared_bytes(64, sizes, successes, np.full(len(sizes), 9)) == most


@pytest.mark.parametrize(
    ("problems", "odd", "fit"), [(2, 1, False), (1, 0, True), (5, 1, True)], ids=str
)
def test_a_few_unaligned_timings_do_not_show_that_a_kernels_stages_fit(
    workspace, problems, odd, fit
):
    table = timings(20)
    table["k"] += odd
    large = [f"triton_gemm_fp16_rcr_128x128x64_w4_s{stages}" for stages in (4, 5)]
    timed = table[table["kernel"] == KERNELS[-1]].head(problems)
    drop(workspace, "a.csv", pd.concat([table, *(timed.assign(kernel=name) for name in large)]))
    catch_up(workspace)
    selector = Selector.load()
    assert len(selector.rank(timed[list("mnk")].iloc[0].to_dict(), large)) == 2
    assert len(selector.rank(PROBLEM, large)) == (2 if fit else 0)


def test_failures_are_learned(workspace):
    table = timings(80)
    fails = table["kernel"].str.contains("_128x") & (table["k"] < 700)
    drop(workspace, "a.csv", table.assign(is_valid=~fails))
    catch_up(workspace)
    selector = Selector.load()
    offered = [
        {p.kernel for p in selector.rank({"m": 4000, "n": 4000, "k": k}) if "_128x" in p.kernel}
        for k in (200, 3000)
    ]
    assert [len(kernels) for kernels in offered] == [0, 6]
    failed = table[fails].groupby(list("mnk"))["kernel"].agg(set)
    assert not any(
        names & {p.kernel for p in selector.rank(dict(zip("mnk", size, strict=True)))}
        for size, names in failed.items()
    )


def test_a_chance_of_failure_lowers_the_rank_and_not_the_speed(workspace):
    table = timings(150)
    is_flaky = table["kernel"].str.contains("_128x")
    fails = is_flaky & (np.random.default_rng(0).random(len(table)) < 0.35)
    drop(workspace, "a.csv", table.assign(is_valid=~fails))
    catch_up(workspace)
    unseen = timings(40, seed=5)
    unseen[list("mnk")].drop_duplicates().to_csv(asked := workspace.root / "p.csv", index=False)
    picks = call("select", "--problems", asked, "--top", 18, "--explain").table
    truth = picks.astype(dict.fromkeys("mnk", int)).merge(unseen)
    ms = truth["predicted_ms"].astype(float)
    is_flaky = truth["kernel"].str.contains("_128x")
    assert (ms / truth["latency_ms"])[is_flaky].median() == pytest.approx(1, abs=0.15)
    passed_over = truth["explanation"].str.contains("less reliable").shift(fill_value=False)
    assert passed_over.any()
    assert (is_flaky & (ms < ms.shift()))[passed_over].all()


def test_cks_rules_bar_a_kernel_until_it_is_measured_to_work(workspace):
    names = [ck_gemm(f"{m}x{n}x{k}", padded=k == 32) for m, n, k in TILES]
    table = timings(40, kernels=names)
    table = table[
        ~table["kernel"].str.contains("False_False_False_False_.*x128x") | (table["n"] % 128 == 0)
    ]
    odd = pd.DataFrame([{"kernel": names[1], "m": 64, "n": 72, "k": 64, "latency_ms": 0.01}])
    drop(workspace, "a.csv", pd.concat([table, odd]))
    catch_up(workspace)
    selector = Selector.load()
    assert len(selector.rank({"m": 1, "n": 256, "k": 256})) == 18
    assert {p.kernel for p in selector.rank({"m": 256, "n": 200, "k": 256})} == {
        *names[::2],
        names[1],
    }
    assert selector.best(PROBLEM, [ck_gemm(pipeline="never_seen")]).predicted_tflops > 0
    with pytest.raises(NothingFits, match="vector width"):
        selector.best({"m": 256, "n": 1, "k": 256})


def test_retired_kernels_leave_picks_at_once_and_oracles_at_the_next_training(stored):
    workspace = stored(train_versions)
    best = Selector.load().best(PROBLEM).kernel
    (workspace.root / "retired_kernels.txt").write_text("# none of this model's\nother\n")
    assert catch_up(workspace) == []
    (workspace.root / "retired_kernels.txt").write_text(best)
    assert Selector.load().best(PROBLEM).kernel != best
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert Selector.load().record.figures.candidates == 17


def test_a_fixed_ranking_is_served_where_it_is_as_good(workspace):
    table = timings(40)
    drop(workspace, "a.csv", table.assign(latency_ms=table["m"] * (1 + table.index % 18)))
    catch_up(workspace)
    assert note_texts(workspace, "fixed_ranking")
    assert [pick.kernel for pick in Selector.load().rank(PROBLEM)] == KERNELS


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [timings(1), timings(4), timings(20).iloc[::19], timings(9).iloc[::18]],
    ids=["one problem", "four", "one timing each", "one kernel"],
)
@pytest.mark.renders
def test_too_little_data_still_answers_and_says_so(workspace, table):
    drop(workspace, "a.csv", table)
    assert call("run").code == 0
    assert note_texts(workspace, "too_little_data")
    assert Selector.load(KEY).best(PROBLEM).kernel in KERNELS


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_our_forest_gives_xgboosts_predictions(objective):
    random = np.random.default_rng(0)
    rows = np.where(
        random.random((500, 6)) < 0.2, np.nan, random.integers(5, size=(500, 6))
    ).astype(np.float32)
    booster = xgboost.train(
        {"objective": objective, "nthread": 1},
        xgboost.DMatrix(rows, np.nansum(rows, axis=1) > 11),
        20,
    )
    assert np.allclose(
        Forest.from_xgboost(bytes(booster.save_raw("json"))).predict(rows),
        booster.inplace_predict(rows),
        atol=1e-5,
    )


def test_select_prints_the_columns_as_given_and_explains(trained, tmp_path):
    (tmp_path / "p.csv").write_text(
        "\ufefflayer;M;N;K\r\n=cmd();512;512;512\r\n\r\nbig;9e5;64;64\r\n"
    )
    table = call(
        "select",
        "--workspace",
        trained.root,
        "--model",
        "mi300x",
        "--problems",
        tmp_path / "p.csv",
        "--top",
        2,
        "--explain",
    ).table
    assert list(table)[:8] == [
        "layer",
        "M",
        "N",
        "K",
        "rank",
        "kernel",
        "predicted_tflops",
        "in_range",
    ]
    assert table[["layer", "rank", "in_range"]].to_numpy().tolist() == [
        ["'=cmd()", 1, True],
        ["'=cmd()", 2, True],
        ["big", 1, False],
        ["big", 2, False],
    ]
    assert all(
        words in table["explanation"][0]
        for words in (table["kernel"][1], "tile waste", "last round's fill", "shared memory")
    )


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([], 2, "either"),
        (["--problem", "m=1,n=2"], 2, "lacks k"),
        (["--problem", "m=1,n=2,k=3,splitk=2"], 2, "no field splitk"),
        (["--problem", "m=1,n=2,k=3", "--model", "conv"], 1, "no model matches"),
        (["--problem", "m=1,n=2,k=3", "--version", "7"], 1, "no version 7"),
        (["--problem", "m=1,n=2,k=3", "--candidates", "sample"], 1, "no kernel can run"),
        (["--problems", "absent.csv"], 1, "absent.csv: no such file"),
    ],
)
def test_select_names_each_mistake(trained, arguments, code, cause):
    result = call("select", "--workspace", trained.root, *arguments)
    assert result.code == code
    assert cause in result.err

"""Kernels that gave wrong results, or are implausibly fast, are not proposed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import NothingFits, PipelineError, Selector, train
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.tables import merged
from kernel_pipeline.runtime.constraints import is_unsafe
from kernel_pipeline.timings.suspects import find_suspects, without_suspects
from kernel_pipeline_tests.exporting.test_header import compiled
from kernel_pipeline_tests.support import (
    KERNELS,
    call,
    catch_up,
    drop,
    model_status,
    normalize,
    timings,
    true_efficiency,
)

BAD = KERNELS[8]
NEW = timings(80, seed=5)[list("mnk")].drop_duplicates().reset_index(drop=True)


def fast(table, wrong=None, kernel=BAD):
    """Makes one kernel three times as fast. With `wrong`, every row says whether it was right."""
    is_bad = table["kernel"] == kernel
    table = table.assign(latency_ms=table["latency_ms"] / np.where(is_bad, 3, 1))
    return table if wrong is None else table.assign(correct=~(is_bad & wrong))


def at_random(table, count, seed=0):
    problem = table.index // 18
    return np.isin(problem, np.random.default_rng(seed).permutation(problem.max() + 1)[:count])


def large():
    """Returns problems whose output takes from a few MB to 13 GB."""
    table = timings(80)
    return table.assign(m=table["m"] * 16, n=table["n"] * 16, latency_ms=table["latency_ms"] * 256)


def proposed(selector, problems=NEW):
    """Marks the problems for which BAD is anywhere in the ranking."""
    ranked = selector.rank_many(problems, top=None)
    return problems.reset_index().index.isin(ranked["problem"][ranked["kernel"] == BAD])


def data_of(tmp_path, table):
    ((key, rows),) = normalize(tmp_path, table.to_csv(index=False)).by_key()
    return merged(key, rows, Settings(), "the table")


def header_picks(tmp_path, problems):
    result = call("export", "--format", "cpp", "--namespace", "s", "--output", tmp_path / "s.hpp")
    assert result.code == 0, result.err
    body = (
        'long long m, n, k; while (std::scanf("%lld %lld %lld", &m, &n, &k) == 3)'
        " std::puts(s::select(m, n, k));"
    )
    stdin = problems.to_csv(sep=" ", index=False, header=False)
    return pd.Series(compiled(tmp_path, body, stdin).split())


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 4])
def test_a_kernel_with_a_wrong_result_serves_only_where_it_was_checked(workspace, tmp_path, count):
    table = fast(timings(40), at_random(timings(40), count))
    drop(workspace, "a.csv", table)
    catch_up(workspace)
    selector = Selector.load()
    selector.save(tmp_path / "saved")
    bad_rows = table[table["kernel"] == BAD]
    for loaded in (selector, Selector.from_file(tmp_path / "saved")):
        assert not proposed(loaded).any()
        assert list(proposed(loaded, bad_rows[list("mnk")])) == list(bad_rows["correct"])
    picks = selector.rank_many(bad_rows[list("mnk")])["kernel"]
    assert (picks == BAD).sum() > 30
    assert list(header_picks(tmp_path, bad_rows[list("mnk")]) == BAD) == list(picks == BAD)
    assert BAD not in set(header_picks(tmp_path, NEW))
    # Its figures are against the kernels that may be proposed.
    assert model_status()["efficiency_mean"] > 0.95
    assert model_status()["at_most"]
    with pytest.raises(NothingFits, match="wrong results"):
        selector.best(NEW.iloc[0], [BAD])


def test_a_kernel_that_is_wrong_only_above_2_gb_is_still_picked_below(workspace, tmp_path):
    table = large()
    drop(workspace, "a.csv", fast(table, 2 * table["m"] * table["n"] > 2**31))
    catch_up(workspace)
    new_problems = NEW * [16, 16, 1]
    size = 2 * new_problems["m"] * new_problems["n"]
    assert (size > 2**31).sum() > 5
    for picks in (
        Selector.load().rank_many(new_problems)["kernel"],
        header_picks(tmp_path, new_problems),
    ):
        assert BAD not in set(picks[size > 2**31])
        assert (picks[size < 2**30] == BAD).mean() > 0.9
    assert any("or where m * n <=" in note for note in model_status()["notes"])


RULES = {
    "an input over 2 GB": lambda t: 2 * np.maximum(t["m"], t["n"]) * t["k"] > 2**28,
    "a ragged k": lambda t: t["k"] % 128 != 0,
    "a fast path": lambda t: t["n"] % 4096 == 0,
    "a small m": lambda t: t["m"] < 4000,
}


@pytest.mark.parametrize("rule", RULES)
def test_a_simple_rule_is_found_and_holds_on_new_problems(tmp_path, rule):
    table = large()
    suspects = find_suspects(data_of(tmp_path, fast(table, RULES[rule](table))), 1.4)
    new_problems = timings(300, seed=9)[list("mnk")].drop_duplicates() * [16, 16, 1]
    barred = is_unsafe(
        suspects.safe_where[BAD], {name: new_problems[name].to_numpy() for name in "mnk"}
    )
    wrong = RULES[rule](new_problems).to_numpy()
    assert barred[wrong].all()
    assert barred[~wrong].mean() < 0.15


def test_one_failure_is_enough_for_a_threshold_only_at_an_overflow(tmp_path):
    table = large()
    size = table["m"] * table["n"]
    over = table[(size < 2**30) | (size == size.max())]
    suspects = find_suspects(data_of(tmp_path, fast(over, size[over.index] == size.max())), 1.4)
    assert suspects.safe_where[BAD]
    small = timings(40)
    size = small["m"] * small["n"]
    assert find_suspects(data_of(tmp_path, fast(small, size == size.max())), 1.4).safe_where == {
        BAD: []
    }


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0.001, 0.05))
def test_no_rule_is_made_of_chance_and_no_wrong_pair_is_left(tmp_path_factory, seed, share):
    table = timings(40)
    table["correct"] = np.random.default_rng(seed).random(len(table)) > share
    data = data_of(tmp_path_factory.getbasetemp(), table)
    suspects = find_suspects(data, 1.4)
    assert suspects.safe_where == {name: [] for name in table["kernel"][~table["correct"]]}
    left = without_suspects(data, suspects)
    assert not set(left.kernels.index[left.kernel[left.works]]) & set(suspects.safe_where)


@pytest.mark.parametrize("kernels", [KERNELS, KERNELS[6:9]], ids=len)
def test_a_problem_on_which_every_kernel_is_wrong_bars_only_that_problem(workspace, kernels):
    table = timings(40)
    table["correct"] = table.index // 18 != 20
    selector = train(table[table["kernel"].isin(kernels)], device="mi300x")
    assert proposed(selector).all()
    assert selector.rank(table.iloc[20 * 18][list("mnk")]) == []


def test_with_no_kernel_left_there_is_no_model(workspace):
    table = timings(40)
    with pytest.raises(PipelineError, match="every kernel of the table has given wrong results"):
        train(table.assign(correct=table.index % 19 > 0), device="mi300x")


def test_a_split_whose_every_row_is_wrong_is_barred_for_any_kernel(workspace, tmp_path):
    """In a table of winners, each kernel has only a row or two."""
    rows = ["gfx,cu_num,M,N,K,kernelId,splitK,us,kernelName,tflops,bw,errRatio"]
    names = [f"a8w8_rowwise_256x{16 * 2**n}x64x128_intrawave_v3" for n in range(5)]
    for place, (m, n, k) in enumerate(NEW.head(30).to_numpy()):
        split, error = (1 + place % 2, 0.13) if place < 4 else (0, 0.0)
        time = 5 + m * n * k / 2e8
        rows.append(
            f"gfx942,304,{m},{n},{k},{place % 5},{split},{time},{names[place % 5]},1,1,{error}"
        )
    (tmp_path / "tuned.csv").write_text("\n".join(rows) + "\n")
    with pytest.warns(UserWarning):
        selector = train(tmp_path / "tuned.csv")
    candidates = [f"{name}|splitK={split}" for name in names for split in (1, 2, 3)] + names
    assert set(selector.rank_many(NEW, candidates, top=None)["kernel"]) == set(names)


def test_no_pick_from_aiters_own_table_is_split(workspace, shared_data, tmp_path):
    folder = shared_data / "formats" / "aiter"
    drop_file = workspace.inbox / "tuned.csv"
    drop_file.write_bytes((folder / "a8w8_tuned_gemm.csv").read_bytes())
    catch_up(workspace)
    flags = ["--problems", folder / "a8w8_untuned_gemm.csv", "--output", "-"]
    table = call("export", "--format", "aiter", "--model", "fp8.mi355x", *flags).table
    assert len(table) > 20
    assert not table["splitK"].any()


def train_on_checked_rows(workspace):
    drop(workspace, "a.csv", timings().assign(correct=True))
    catch_up(workspace)


@pytest.mark.parametrize("how", ["pinned", "quarantined"])
def test_a_wrong_result_binds_the_served_version_whatever_the_gate_says(stored, how):
    workspace = stored(train_on_checked_rows)
    assert proposed(Selector.load()).all()
    later = timings(night=1)
    later["correct"] = (later["kernel"] != BAD) | ~at_random(later, 2)
    if how == "pinned":
        assert call("promote", "--pin").code == 0
    else:
        later["is_valid"] = later.index < 800
    drop(workspace, "b.csv", later)
    assert catch_up(workspace)[0].action == {"pinned": "held", "quarantined": "refused"}[how]
    assert not proposed(Selector.load()).any()
    assert not proposed(Selector.load(version=1)).any()


@pytest.mark.parametrize("toolchain", ["rocm 7.0", "rocm 7.1"])
def test_only_a_check_clears_a_wrong_result(workspace, toolchain):
    table = timings(30)
    wrong = (table["kernel"] == BAD) & at_random(table, 2)
    drop(workspace, "a.csv", table.assign(correct=~wrong), toolchain="rocm 7.0")
    drop(workspace, "b.csv", timings(30, night=1), toolchain=toolchain)
    catch_up(workspace)
    assert not proposed(Selector.load()).any()
    drop(workspace, "c.csv", timings(30, night=2).assign(correct=True), toolchain=toolchain)
    catch_up(workspace)
    assert proposed(Selector.load()).all()


@pytest.mark.parametrize("how", ["column deleted", "checked again"])
def test_a_correction_clears_a_wrong_result_only_by_a_check(workspace, how):
    table = timings(30)
    drop(
        workspace, "1/a.csv", table.assign(correct=(table["kernel"] != BAD) | ~at_random(table, 3))
    )
    drop(workspace, "2/a.csv", table if how == "column deleted" else table.assign(correct=True))
    catch_up(workspace)
    assert [ref.name for ref in Selector.load().record.drops] == ["mi300x/2/a.csv"]
    assert proposed(Selector.load()).any() == (how == "checked again")


def test_the_variants_of_a_broken_tile_do_not_shield_each_other(tmp_path):
    table = fast(fast(timings()), kernel=KERNELS[9])
    assert set(find_suspects(data_of(tmp_path, table), 1.4).unchecked_leads) == {BAD, KERNELS[9]}


def test_the_only_kernel_that_splits_k_may_lead(tmp_path):
    table = fast(timings()).replace({BAD: f"{BAD}_sk8"})
    assert not find_suspects(data_of(tmp_path, table), 1.4)


def run_on_a_lead(workspace):
    drop(workspace, "a.csv", fast(timings()))
    stderr = call("run", "--no-validate").err
    assert f"not proposed: {BAD}" in stderr
    assert "release mi300x/a.csv" in stderr


@pytest.mark.parametrize("how", ["released", "checked"])
@pytest.mark.usefixtures("without_jobs")
def test_a_lead_in_a_first_drop_counts_once_it_is_released_or_checked(stored, how):
    workspace = stored(run_on_a_lead)
    assert not proposed(Selector.load()).any()
    assert true_efficiency(timings()) > 0.97
    if how == "released":
        assert call("release", "a.csv").code == 0
    else:
        drop(workspace, "b.csv", fast(timings(night=1), False).head(10 * 18))
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert (Selector.load().rank_many(NEW)["kernel"] == BAD).mean() > 0.9


def test_python_withholds_a_lead_too_and_a_second_one_behind_it(workspace):
    table = fast(fast(fast(timings()), kernel=KERNELS[17]), kernel=KERNELS[17])
    with pytest.warns(UserWarning, match="not proposed"):
        selector = train(table, device="mi300x")
    assert {BAD, KERNELS[17]}.isdisjoint(selector.rank_many(NEW, top=None)["kernel"])


def test_autotune_keeps_the_winner_that_triton_would_launch(tmp_path):
    assert not find_suspects(data_of(tmp_path, fast(timings()).assign(family="autotune")), 1.4)


LAWS = {
    "linear": lambda place: 1 + place,
    "geometric": lambda place: 1.6**place,
    "a gentle bowl": lambda place: 1 + 0.1 * np.abs(place - 8),
}


@pytest.mark.parametrize("law", LAWS)
def test_a_lead_that_follows_the_trend_is_no_suspect(tmp_path, law):
    table = timings(30)
    table["latency_ms"] = table["m"] * LAWS[law](table.index % 18)
    assert not find_suspects(data_of(tmp_path, table), 1.4)

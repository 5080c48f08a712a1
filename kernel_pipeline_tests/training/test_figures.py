"""Figures describe what `select` serves, and say so where they cannot."""

import re

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import NothingFits, Selector
from kernel_pipeline.defs.metadata import model_view
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.status import read_snapshot, report_path
from kernel_pipeline.runtime.ops import GENERIC
from kernel_pipeline.training.constraints import learn_restrictions
from kernel_pipeline.workspace.records import read_record, write_record
from kernel_pipeline.workspace.version import Version
from kernel_pipeline_tests.support import (
    KERNELS,
    best_of,
    call,
    catch_up,
    drop,
    model_status,
    timings,
    true_efficiency,
    two_stages,
)

PROBLEM = "m=512,n=512,k=512"


def exported_summary(workspace, problems, *flags):
    problems[list("mnk")].drop_duplicates().to_csv(path := workspace.root / "p.csv", index=False)
    return call("export", "--format", "json", "--problems", path, "--output", "-", *flags).err


def explained(problem):
    return " ".join(
        call("select", "--problem", problem, "--top", 17, "--explain").table.explanation
    )


def test_too_few_problems_give_no_figure_even_if_one_was_stored(workspace):
    drop(workspace, "a.csv", timings(12))
    catch_up(workspace)
    assert model_status()["efficiency_mean"]
    assert "unproven" in exported_summary(workspace, timings(5, seed=4))
    (path,) = workspace.root.glob("models/*/v1/version.json")
    record = read_record(Version, path)
    record.figures.problems = 9
    write_record(path, record)
    status = model_status()
    assert (status["problems"], status["efficiency_mean"], status["baselines"]) == (9, None, {})
    assert Selector.load().figures is None
    assert "faster" not in explained("m=1024,n=1024,k=1024")


def test_an_export_and_an_explanation_claim_only_what_the_figures_cover(workspace):
    table = timings()
    first = table.head(18)
    drop(workspace, "a.csv", table.drop(index=3))
    catch_up(workspace)
    inside = pd.DataFrame({"m": [1024], "n": 1024, "k": 1024})
    assert "held out, picks like those 1 predicted reached" in exported_summary(workspace, inside)
    assert "held out" not in exported_summary(workspace, inside * 50)
    assert "1 measured and 0 predicted" in exported_summary(workspace, first)
    untimed = ["--candidates", workspace.root / "one.txt"]
    untimed[1].write_text(KERNELS[3])
    assert "0 measured and 1 predicted" in exported_summary(workspace, first, *untimed)

    error = model_status()["figures"]["speed_error_median"]
    margins = [int(margin) for margin in re.findall(r"(\d+)% faster", explained("1024x1024x1024"))]
    assert min(margins) >= round(100 * error)
    assert "faster" not in explained("51200x51200x51200")


@pytest.mark.parametrize("values", [("up", "down"), (1, 2), (False, True)], ids=str)
def test_a_kernel_is_proposed_only_for_its_own_stage(workspace, values):
    table = two_stages(values)
    drop(workspace, "a.csv", table)
    catch_up(workspace)
    for stage, kernels in table.groupby("stage")["kernel"]:
        unseen = timings(30, seed=3)[list("mnk")].drop_duplicates().assign(stage=stage)
        assert set(Selector.load().rank_many(unseen, top=None)["kernel"]) == set(kernels)
        assert set(Selector.load().rank_many(unseen, KERNELS, top=None)["kernel"]) == set(kernels)
    status = model_status()
    assert status["picks_timed"] == 1
    assert "restricted_kernels" in Selector.load().record.note_ids
    # A number may be a size at which nobody tried those kernels.
    assert status["partial"] == (values[0] != "up")
    if values[0] == "up":
        with pytest.raises(NothingFits, match="its stage is sideways"):
            Selector.load().best({"m": 512, "n": 512, "k": 512, "stage": "sideways"})


def test_a_kernel_that_was_seen_once_keeps_to_its_value():
    fields = {"stage": np.array(["a", "a", "b", "b"], object)}
    p = np.array([0, 1, 2, 3, 0])
    k = np.array([0, 0, 0, 0, 1])
    (restriction,) = learn_restrictions(fields, GENERIC, p, k)
    assert restriction.kernels == [1]
    assert restriction.only == ["a"]


def test_chance_gaps_in_a_sparse_table_make_no_category_of_a_size():
    random = np.random.default_rng(0)
    p, k = np.nonzero(random.random((60, 100)) < 0.05)
    assert learn_restrictions({"heads": random.choice([8.0, 16, 32], 60)}, GENERIC, p, k) == []


def test_the_documented_moe_model_picks_within_the_stage(workspace, shared_data):
    described = {
        "op_type": "fused_moe",
        "kernel_column": "kernelName",
        "time_column": "us",
        "kernel_parameters": ["block_m", "ksplit"],
        "wrong_result": {"column": "err", "limit": "5%"},
        "compute_dtype": "fp4",
    }
    table = pd.read_csv(shared_data / "aiter" / "profile_fmoe.csv.gz")
    drop(workspace, "moe.csv", table.drop(columns="cu_num"), **described)
    catch_up(workspace)
    selector = Selector.load()
    problems = table[selector.reader.words].drop_duplicates().reset_index(drop=True)
    picks = problems.assign(kernelName=selector.rank_many(problems)["kernel"].str.split("|").str[0])
    assert len(picks.merge(table[["stage", "kernelName"]].drop_duplicates())) == 64


def test_a_dense_table_with_failures_is_not_partial(workspace):
    table = timings()
    drop(workspace, "a.csv", table.assign(is_valid=table.index % 7 > 0))
    catch_up(workspace)
    status = model_status()
    assert status["picks_timed"] == 1
    assert not status["partial"]
    assert status["figures"]["shortlist"]


@pytest.mark.slow
def test_a_sparse_table_says_so_everywhere_and_promises_no_shortlist(workspace):
    table = timings(120)
    drop(workspace, "a.csv", table.groupby(list("mnk")).sample(6, random_state=0))
    shown = call("run", "--no-validate").out
    status = model_status()
    selector = Selector.load()
    assert status["partial"]
    assert 0.15 < status["picks_timed"] < 0.55  # a third of the kernels were timed on each
    assert status["problems"] == status["figures"]["problems"] == round(120 * status["picks_timed"])
    mean = f"{status['efficiency_mean']:.1%}"
    assert f"at most {mean}" in shown
    assert f"at most {mean}" in selector.caveat
    assert f"at most {mean}" in exported_summary(workspace, timings(5, seed=4))
    table.to_csv(full := workspace.root / "full.csv", index=False)
    assert "at most" not in call("evaluate", full).out
    assert "at most" in call("evaluate", workspace.inbox / "mi300x" / "a.csv").out
    assert "partial figures" in str(
        model_view(Project(workspace), read_snapshot(workspace).model(selector.key)).metadata()[
            "caveat"
        ]
    )
    page = report_path(workspace).read_text()
    assert f"<b>at most {mean}</b>" in page
    assert "9 problems in 10" not in page
    assert "Good on recorded timings" not in page
    listed = call("select", "--problem", PROBLEM, "--shortlist")
    assert len(listed.table) == 18
    assert "too sparse to promise" in listed.err


@pytest.mark.parametrize("absent", ["untried", "slow"])
@pytest.mark.usefixtures("good_models")
def test_a_table_cut_to_its_best_kernels_learns_from_what_is_absent(workspace, absent):
    def cliff(table):
        """One kernel wins on short problems, and is useless on long ones."""
        factor = np.where(table["kernel"] == KERNELS[8], np.where(table["k"] < 900, 0.4, 5), 1)
        return table.assign(latency_ms=table["latency_ms"] * factor)

    drop(workspace, "a.csv", best_of(cliff(timings(100)), 5), absent=absent)
    catch_up(workspace)
    truth = true_efficiency(cliff(timings(100, seed=9)))
    status = model_status()
    assert status["partial"] == (absent == "untried")
    if absent == "slow":
        assert truth > 0.93
        assert f"at most {status['efficiency_mean']:.1%}" in call("status").out
    else:
        assert truth < 0.8
        assert status["picks_timed"] < 0.7


def test_an_absent_pair_that_is_unsupported_is_not_proposed_and_counts_0(workspace):
    table = timings(80)
    lacking = table["kernel"].str.contains("_128x") & (table["k"] < 700)
    lacking |= np.random.default_rng(0).random(len(table)) < 0.1
    drop(workspace, "a.csv", table[~lacking], absent="unsupported")
    catch_up(workspace)
    selector = Selector.load()
    problems = table[list("mnk")].drop_duplicates().reset_index(drop=True)
    for candidates in (None, KERNELS):
        offered = selector.rank_many(problems, candidates, top=None).join(problems, on="problem")
        assert offered.merge(table[lacking]).empty
    assert not any(
        "_128x" in pick.kernel for pick in selector.rank({"m": 4000, "n": 4000, "k": 200})
    )
    status = model_status()
    assert not status["partial"]
    assert status["figures"]["failed_picks"] == round(80 * (1 - status["picks_timed"])) > 0


def test_what_absent_means_holds_only_for_its_own_drop(workspace):
    drop(workspace, "cut.csv", best_of(timings(40), 5), absent="slow")
    drop(
        workspace, "sparse.csv", timings(40, seed=1).groupby(list("mnk")).sample(6, random_state=0)
    )
    catch_up(workspace)
    assert model_status()["partial"]


def test_absent_survives_conversion_and_refuses_other_words(workspace, tmp_path):
    best_of(timings(40), 5).to_csv(tmp_path / "a.csv", index=False)
    arguments = [
        "--input",
        tmp_path / "a.csv",
        "--output",
        tmp_path / "b.parquet",
        "--device",
        "mi300x",
    ]
    (tmp_path / "a.csv.source.yaml").write_text("absent: fast")
    assert (
        "absent: Input should be 'untried', 'slow', 'unsupported' or 'unlikely'"
        in call("convert", *arguments).err
    )
    (tmp_path / "a.csv.source.yaml").write_text("absent: slow")
    call("convert", *arguments)
    (tmp_path / "b.parquet").rename(workspace.inbox / "b.parquet")
    catch_up(workspace)
    assert not model_status()["partial"]


@pytest.mark.parametrize("sidecar", [{}, {"absent": "slow"}], ids=str)
def test_winners_only_data_is_named_and_still_tells_problems_apart(workspace, sidecar):
    winners = best_of(timings(80), 1).reset_index(drop=True)
    drop(workspace, "a.csv", winners, **sidecar)
    catch_up(workspace)
    assert model_status()["efficiency_mean"] is None
    assert "winners only" in call("status").out
    assert "warning: winners only" in call("select", "--problem", PROBLEM).err
    assert "% faster" not in explained(PROBLEM)
    picks = Selector.load().rank_many(winners[list("mnk")])["kernel"]
    assert (picks == winners["kernel"]).mean() > 0.8

"""A repeated flag adds its file, or is refused. Its first value is never dropped."""

import json
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.runtime.problems import ANY_VALUES
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline_tests.support import KERNELS, call, timings

BOTH = ["--problems", "a.csv", "--problems", "b.csv"]
SIZES = [(512, 512, 512), (1024, 256, 640), (256, 768, 384)]


@pytest.fixture(autouse=True)
def _inputs(beside_a_workspace):
    Path("a.csv").write_text("m,n,k,layer\n512,512,512,up\n1024,256,640,down\n")
    Path("b.csv").write_text("K;N;M;calls\n384;768;256;7\n")
    Path("k0.txt").write_text(KERNELS[0])
    Path("k1.txt").write_text(KERNELS[1])


def test_select_answers_each_file_in_turn_whatever_its_columns():
    picks = call("select", *BOTH).table
    assert list(picks[list("mnk")].itertuples(index=False, name=None)) == SIZES
    assert picks["calls"].tolist() == [1, 1, 7]
    alone = [call("select", "--problems", name).table for name in ("a.csv", "b.csv")]
    assert picks["kernel"].tolist() == pd.concat(alone)["kernel"].tolist()


def test_a_bad_row_is_named_with_its_own_file():
    Path("b.csv").write_text("m,n,k\n64,x,64\n")
    called = call("select", *BOTH)
    assert (called.code, len(called.table)) == (1, 2)
    assert "b.csv: line 2" in called.err


def test_an_export_and_a_shortlist_cover_every_file():
    wanted = ["x".join(map(str, size)) for size in SIZES]
    assert (
        list(json.loads(call("export", "--format", "pairs", *BOTH, "--output", "-").out)) == wanted
    )
    call("sweep", "--shortlist", *BOTH, "--pairs", "pairs.json")
    assert sorted(json.loads(Path("pairs.json").read_text())) == sorted(wanted)


def test_a_ranking_is_as_cks_search_reads_it_and_is_never_learned():
    export = ["export", "--format", "ranked", *BOTH, "--output", "ranked.csv"]
    assert call(*export).code == call(*export).code == 0
    ranked = pd.read_csv("ranked.csv")
    assert list(ranked) == ["problem", "kernel", "predicted_tflops"]
    first = json.loads(call("export", "--format", "pairs", "--top", 1, *BOTH, "--output", "-").out)
    fastest = ranked.loc[ranked.groupby("problem")["predicted_tflops"].idxmax()]
    assert {row.problem: [row.kernel] for row in fastest.itertuples()} == first
    assert len(ranked) == len(call("select", *BOTH, "--top", 99).table) > len(first)
    refused = call("run", "ranked.csv", "--device", "mi300x")
    assert refused.code == 1
    assert "predicted and not measured" in refused.err


def test_lists_of_kernels_add_up():
    lists = ["--candidates", "k0.txt", "--candidates", "k1.txt"]
    picks = call("select", "--problem", "512x512x512", "--top", 5, *lists).table
    assert set(picks["kernel"]) == set(KERNELS[:2])


def test_a_sweep_takes_every_file_once(device):
    called = call("sweep", "--family", "cpu", "--op", "gemm", "--limit", 2, *BOTH, *BOTH)
    assert len(pd.read_csv(called.out.strip())) == 2 * len(SIZES)


def test_workloads_add_their_calls_and_the_first_baseline_with_a_pick_counts():
    table = timings(12, seed=1)
    table.to_csv("t.csv", index=False)
    problems = table[list("mnk")].drop_duplicates()
    problems[:2].assign(count=3, kernel=KERNELS[0]).to_csv("a.csv", index=False)
    problems[1:4].assign(calls=5, kernel=KERNELS[1]).to_csv("b.csv", index=False)
    flags = [
        word for flag in ("--workload", "--baseline") for word in (flag, "a.csv", flag, "b.csv")
    ]
    assert call("evaluate", "t.csv", *flags, "--output", "scores.csv").code == 0
    scores = problems[:4].merge(pd.read_csv("scores.csv"))
    assert scores["weight"].tolist() == [3, 8, 5, 5]
    assert scores["baseline"].tolist() == [KERNELS[0]] * 2 + [KERNELS[1]] * 2


def test_convert_and_kernels_take_several():
    for seed in (1, 2):
        timings(2, seed=seed).to_csv(f"{seed}.csv", index=False)
    call("convert", "--input", "1.csv", "--input", "2.csv", "--device", "h200", "--output", "t.pq")
    assert len(pd.read_parquet("t.pq")) == 4 * len(KERNELS)
    sets = json.loads(call("kernels", "--config", "sample", "--config", "sample", "--json").out)
    assert [kernel_set["name"] for kernel_set in sets] == ["sample"] * 2


def test_any_other_flag_is_refused():
    called = call("select", "--problems", "a.csv", "--output", "x.csv", "--output=y.csv")
    assert (called.code, called.err) == (
        2,
        "error: --output is given 2 times, but takes one value\n",
    )


def test_a_file_with_nothing_for_the_model_costs_only_itself():
    Path("b.csv").write_text("MIOpenDriver conv -n 2 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3 -F 1\n")
    called = call("select", *BOTH)
    assert called.code == 0, called.err
    assert len(called.table) == 2
    assert "warning: b.csv: none of its problems" in called.err


def test_runners_up_are_no_further_calls_when_picks_are_read_back():
    call("select", *BOTH, "--top", 3, "--output", "picks.csv")
    assert call("workload", "picks.csv").table["count"].sum() == 9


def test_a_row_may_give_a_field_under_either_of_two_names():
    sizes = {name: ["8"] * 2 for name in ("C", "K", "Hi", "Wi", "Y", "X")}
    columns = sizes | {"N": ["2", ""], "batch": ["", "4"], "stride": ["2", ""]}
    columns |= {"stride_h": ["", "3"], "stride_w": ["", "1"]}
    fields = ProblemReader(ANY_VALUES, CONV, {}).read(columns, 2).fields
    values = [fields[name].tolist() for name in ("N", "stride_h", "stride_w")]
    assert values == [[2, 4], [2, 3], [2, 1]]

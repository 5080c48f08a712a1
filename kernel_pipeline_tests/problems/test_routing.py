"""Each problem of a mixed file goes to its own model."""

import json
import shutil

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.problems.samples import CONVOLUTION, event, linear, trace
from kernel_pipeline_tests.support import KERNELS, KEY, call, catch_up, configure, drop, timings

PATTERN = r"t_(?P<tile_m>\d+)x(?P<tile_n>\d+)x(?P<tile_k>\d+)"
COLUMN_MAJOR = "gemm_universal.bf16.rcc.mi300x.tensile"


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("two")))
    drop(workspace, "a.csv", timings())
    names = [f"t_{name.split('_')[4]}" for name in KERNELS]
    sidecar = {"dtype": "bf16", "layout": "rcc", "family": "tensile", "kernel_pattern": PATTERN}
    drop(workspace, "b.csv", timings(kernels=names), op_type="gemm_universal", **sidecar)
    catch_up(workspace)
    return workspace.root


@pytest.fixture
def mixed(two_models, tmp_path):
    shutil.copytree(two_models, tmp_path / "workspace")
    events = [linear(128, 6400, 512, ts) for ts in range(0, 120, 20)]
    events.append(linear(128, 6400, 512, 200, dtype="c10::BFloat16"))
    events.append(linear(256, 256, 512, 220))
    events.append(event("bmm", [[2, 64, 64]] * 2, [[4096, 64, 1], [4096, 1, 64]], 240))
    events += [op | {"tid": 2} for op in json.loads(CONVOLUTION["trace"])["traceEvents"]]
    (tmp_path / "trace.json").write_text(trace(*events))
    return tmp_path / "trace.json"


def test_select_answers_each_from_its_model_and_lists_the_rest(mixed):
    selected = call("select", "--problems", mixed)
    assert selected.code == 0
    assert selected.table[["m", "count", "model"]].to_numpy().tolist() == [
        [128, 6, KEY],
        [128, 1, COLUMN_MAJOR],
        [256, 1, KEY],
    ]
    assert (
        selected.table["kernel"][0]
        == Selector.load(KEY).best({"m": 128, "n": 6400, "k": 512}).kernel
    )
    mirrored = Selector.load(COLUMN_MAJOR).best({"m": 6400, "n": 128, "k": 512})
    assert selected.table["predicted_ms"][1] == pytest.approx(mirrored.predicted_ms, 1e-5)
    assert "batched_gemm fp16 rcr (1 problem, 10.0% of the calls)" in selected.err
    assert "grouped_conv forward fp16 nhwc (1 problem, 10.0% of the calls)" in selected.err
    assert "bf16 rcr is taken as the same GEMM in column-major terms" in selected.err
    assert "does not use" not in selected.err

    listing = call("workload", mixed, "--output", mixed.with_name("w.csv"))
    assert f"(2 problems, 70.0% of the calls): {KEY}" in listing.err
    assert "nhwc (1 problem, 10.0% of the calls): no model" in listing.err
    assert call("select", "--problems", mixed.with_name("w.csv")).table.equals(selected.table)


def test_export_and_sweep_take_one_models_part(mixed):
    pairs = call(
        "export", "--model", KEY, "--format", "pairs", "--problems", mixed, "--output", "-"
    )
    assert list(json.loads(pairs.out)) == ["128x6400x512", "256x256x512"]
    flags = ["--family", "triton", "--op", "gemm", "--device", "mi300x", "--problems", mixed]
    planned = call("sweep", *flags, "--budget", 6, "--limit", 3, "--pairs", "-")
    assert sorted(json.loads(planned.out)) == ["128x6400x512", "256x256x512"]
    wrong = call("sweep", *flags, "--layout", "rrr", "--budget", 6, "--pairs", "-")
    assert wrong.code == 1
    assert "none of its problems is of gemm_universal fp16 rrr" in wrong.err


def test_the_one_model_that_suits_is_found_and_another_does_not_answer(mixed):
    mixed.write_text(trace(linear(128, 256, 512)))
    pairs = call("export", "--format", "pairs", "--problems", mixed, "--output", "-")
    assert list(json.loads(pairs.out)) == ["128x256x512"]
    mixed.write_text("M,N,K,q_dtype_w\n128,128,128,torch.int8\n")
    refused = call("select", "--model", KEY, "--problems", mixed)
    assert (refused.code, len(refused.table)) == (1, 0)
    assert "its q_dtype_w is torch.int8" in refused.err


def test_a_table_must_say_enough_to_choose_a_model(mixed):
    path = mixed.with_name("layers.csv")
    path.write_text("M,N,K\n128,128,128\n")
    assert call("select", "--problems", path).code == 2
    path.write_text("M,N,K,dtype\n128,128,128,half\n128,128,128,fp8\n")
    selected = call("select", "--problems", path)
    assert (selected.code, list(selected.table["model"])) == (1, [KEY])
    assert "there is no model for fp8 (1 problem, 50.0% of the calls)" in selected.err

"""What holds for any table: verdicts, lone rows, one set of fields, and refusals that help."""

import json
import textwrap

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.predicted_time_marker import are_predicted, predicted_text
from kernel_pipeline_tests.libraries import library_samples
from kernel_pipeline_tests.support import (
    best_of,
    call,
    catch_up,
    drop,
    model_status,
    normalize,
    timings,
)

SMALL = timings(10)


def kinds(table):
    return [str(error).partition(":")[0] for error in table.rows["error"].astype(object).fillna("")]


def read(tmp_path, table, **source):
    return normalize(tmp_path, table.to_csv(index=False), **source)


def test_columns_that_split_the_problems_are_named(tmp_path):
    table = SMALL.assign(slices=SMALL.index % 18, mode="fast", kernel="mm")
    (warning,) = [text for text in read(tmp_path, table).warnings if "one row" in text]
    assert "with slices taken as part of the problem" in warning
    assert not read(tmp_path, table, kernel_parameters=["slices"]).warnings
    assert read(tmp_path, best_of(SMALL, 1)).warnings[0].startswith("winners only")


def test_verdicts_and_telemetry_are_no_fields(tmp_path):
    table = SMALL.assign(correct=SMALL.index != 0, passed="yes", sclk_mhz=1900 + SMALL.index % 7)
    normalized = read(tmp_path, table)
    assert normalized.problem_columns == ["m", "n", "k", "split_k"]
    assert kinds(normalized)[:2] == ["wrong result", ""]


def test_no_doubtful_verdict_or_large_error_is_valid(tmp_path):
    words = ["passed", "not_verified", "not passed", "BAD", "dubious", "passed"]
    table = SMALL[:6].assign(verification=words, errRatio=[0.01] * 5 + [0.41])
    wrong = "wrong result"
    assert kinds(read(tmp_path, table)) == ["", "", wrong, wrong, "unreadable", wrong]


@pytest.mark.parametrize("name", ["fan_in", "card", "matches"])
def test_a_field_is_not_taken_for_telemetry_or_a_verdict(tmp_path, name):
    normalized = read(tmp_path, pd.concat([SMALL.assign(**{name: size}) for size in (0, 8)]))
    assert name in normalized.problem_columns and normalized.rows["is_valid"].all()


def test_wrong_result_takes_words_and_several_columns(tmp_path):
    table = SMALL[:4].assign(a=["bad", "fine", "fine", "fine"], b=[0, 0.2, 0, 0], c=[0, 0, 0.2, 0])
    rules = [{"column": "a", "words": ["bad"]}, {"columns": ["b", "c"], "limit": "0.1"}]
    assert kinds(read(tmp_path, table, wrong_result=rules)) == ["wrong result"] * 3 + [""]


def test_words_and_absurd_times_fail_and_a_started_row_does_not(tmp_path):
    times = ["RuntimeFailedConfig", "1e20", "", "", "about 0.5"]
    table = SMALL[:5].assign(latency_ms=times, status=["", "", "started", "timeout", "ok"])
    assert kinds(read(tmp_path, table)) == [
        "failed",
        "failed",
        "not measured",
        "failed",
        "unreadable",
    ]


def test_a_wide_table_may_hold_rates(tmp_path):
    text = "m,n,k,a,b\n1000,1000,1000,2000,4000\n"
    rows = normalize(tmp_path, text, time_columns=["a", "b"], time_unit="gflops").rows
    assert rows["latency_ms"].tolist() == pytest.approx([1, 0.5])


def test_a_files_own_device_is_believed_and_an_unknown_one_costs_only_its_rows(tmp_path):
    table = SMALL[:3].assign(gcnArchName=["gfx942:xnack-", "gfx1250", "gfx950"], CUs=[304, 96, 256])
    for device in (None, "AMD Instinct MI300X"):
        normalized = read(tmp_path, table, device=device)
        assert normalized.rows[normalized.rows["is_valid"]]["device"].tolist() == [
            "mi300x",
            "mi355x",
        ]
        assert any("1 row left out" in warning for warning in normalized.warnings)


def test_a_find_dbs_name_gives_its_build_and_a_negative_time_is_an_estimate(tmp_path):
    text = library_samples.find_db(1).replace("x3:", "x3:-")
    table = normalize(tmp_path, text, library_samples.FIND_DB)
    assert kinds(table) == ["not measured", ""]
    assert set(table.rows["toolchain"]) == {"MIOpen 3.5.1+a668483b"}
    with pytest.raises(PipelineError, match=r"(?s)gfx1150-12cu.*num_cus: 12"):
        normalize(tmp_path, text, "gfx1150_6.HIP.3_3_0_.ufdb.txt", device=None)


def test_two_lists_of_winners_for_the_same_shapes_are_winners_only(workspace):
    table = timings(20)
    first = best_of(table, 1)
    drop(workspace, "a.csv", first)
    drop(workspace, "b.csv", best_of(table.drop(first.index), 1))
    catch_up(workspace)
    assert model_status()["winners_only"]
    picks = Selector.load().rank_many(first[[*"mnk"]])
    picked = first[[*"mnk"]].assign(kernel=picks["kernel"].tolist())
    assert len(picked.merge(best_of(table, 2))) == len(first)
    stderr = call("select", "--problem", "m=128,n=128,k=128").err
    assert "winners only" in stderr and "unproven" in stderr


@pytest.mark.parametrize("splits", [False, True])
def test_two_files_with_one_header_get_one_set_of_fields(workspace, splits):
    scattered = timings(12, seed=1)
    drop(workspace, "a.csv", scattered.assign(stream=scattered.index % 18))
    plain = timings(12).assign(stream=0)
    twice = [plain, plain.assign(stream=1)] if splits else [plain]
    drop(workspace, "b.csv", pd.concat(twice))
    catch_up(workspace)
    domain = Selector.load().model.domain
    assert ("stream" in domain.bounds, domain.optional) == (splits, [])


@pytest.mark.parametrize(
    ("content", "what", "command"),
    [
        ("Validator,PT_VERSION,2.9.1\n", "results file of PyTorch's TunableOp", "--like"),
        ("GemmTunableOp_Half_TN,tn_8_8_8_ld_8_8_8\n", "untuned", "--problems"),
        ("finding fastest for GemmTunableOp_Half_TN(tn_8_8_8)\n", "verbose log", "--problems"),
        ("2x3x8x8x1x3x3x1x4x1x1x1x0x1xNCHWxFP16xF=ConvAsm:1,2\n", "perf-db", "fdb.txt"),
        (b"SQLite format 3\0\0CREATE TABLE perf_db", "perf-db", "fdb.txt"),
        ("./bin/MIOpenDriver convfp16 -n 1 -c 3\n", "MIOpenDriver", "`workload`"),
        (json.dumps({"1": {"BLOCK_SIZE_M": 16}}), "vLLM", "--format vllm"),
        ('{"traceEvents": [', "PyTorch profiler trace", "`workload`"),
        ('"Kind","Kernel_Name","Start_Timestamp"\n"K","a",1\n', "rocprof", "`workload`"),
        ("hipblaslt-bench -m 1 -n 2 -k 3\n", "calls to hipBLASLt", "--problems"),
        (
            "transA,transB,M,N,K,lda,rocblas-Gflops,us\nN,T,1,1,1,1,9,2\n",
            "rocblas-bench",
            "--problems",
        ),
        ("M,N,K,q_dtype_w\n1, 2, 3,torch.int8\n", "AITER's untuned", "--problems"),
        ("M,N,K,call_count\n1,2,3,0.5\n", "a list of problems", "--problems"),
        (
            "m,n,k,rank,kernel,predicted_tflops,in_range\n1,1,1,1,a,2,True\n",
            "predicted",
            "--baseline",
        ),
    ],
)
def test_a_file_with_no_timings_is_named_with_its_command(tmp_path, content, what, command):
    with pytest.raises(PipelineError) as refusal:
        normalize(tmp_path, content)
    assert what in str(refusal.value) and command in str(refusal.value)
    assert "source.yaml" not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K,impl: x,Runtime\n8,8,8,a,0.5\n8,8,8,b,0.25\n",
        "rows,cols,a_us,b_us\n8,8,500,250\n",
        "m,n,k,BLOCK_M,time\n8,8,8,16,0.5\n8,8,8,32,0.25\n",
        "tokens,BLOCK_SIZE_M,GROUP_SIZE_M,time\n8,16,1,0.5\n8,16,8,0.25\n",
        "tokens,BLOCK_SIZE_M,USE_TMA,time\n8,16,0,0.5\n8,16,1,0.25\n",
    ],
)
def test_the_sidecar_that_a_refusal_prints_reads_the_file(tmp_path, text):
    with pytest.raises(PipelineError) as refusal:
        normalize(tmp_path, text)
    sidecar = yaml.safe_load(textwrap.dedent(str(refusal.value).partition("\n")[2]))
    rows = normalize(tmp_path, text, **sidecar).rows
    assert (rows["latency_ms"].tolist(), rows["kernel_name"].nunique()) == ([0.5, 0.25], 2)


def test_no_sidecar_is_advised_where_nothing_tells_kernels_apart(tmp_path):
    with pytest.raises(PipelineError, match=r"nothing to choose among$"):
        normalize(tmp_path, "m,n,k,us\n8,8,8,1.5\n")


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-5, 1e7), st.sampled_from([1, 1e-3, 1e3]))
def test_a_predicted_time_is_known_again_in_any_unit_and_a_rounded_one_is_not(time, scale):
    marked = float(predicted_text(time))
    assert marked == pytest.approx(time, rel=1e-4)
    times = np.array([marked, float(f"{time:.6g}"), float(f"{time:.4f}")]) * scale
    assert are_predicted(times).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("column", "values"), [("device", ("mi300x", "mi355x")), ("dtype", ("fp16", "bf16"))]
)
def test_telemetry_that_follows_the_model_key_was_not_swept(tmp_path, column, values):
    parts = [SMALL.assign(**{column: value}, sclk_mhz=2100 + at) for at, value in enumerate(values)]
    assert not any("telemetry" in warning for warning in read(tmp_path, pd.concat(parts)).warnings)

import bz2
import gzip
import json

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import normalize_file
from kernel_pipeline.pipeline.convert import convert_files
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.training_inputs import all_inputs, training_set
from kernel_pipeline.timings.normalize import combine
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.support import catch_up, ck_gemm, drop, ingest, normalize
from kernel_pipeline_tests.timings import samples
from kernel_pipeline_tests.timings.samples import FORMATS, NAMES, ROWS, TABLE, csv, record


def put(workspace, name, text):
    (workspace.inbox / "mi300x").mkdir(exist_ok=True)
    (workspace.inbox / "mi300x" / name).write_text(text)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_speeds_however_it_is_compressed(tmp_path, name):
    text, key = FORMATS[name]
    table = normalize(tmp_path, text, "no-extension")
    assert [str(model_key) for model_key, _ in table.by_key()] == [key]
    assert table.rows["is_valid"].all()
    assert np.allclose(
        np.unique(table.rows["tflops"])[[0, -1]],
        [TABLE.tflops.min(), TABLE.tflops.max()],
        atol=0.006,
    )
    assert len(table.rows) == len(TABLE) * (2 if name == "FMHA" else 1)
    for compress in (gzip.compress, bz2.compress):
        pd.testing.assert_frame_equal(normalize(tmp_path, compress(text.encode())).rows, table.rows)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_ends_in_a_model(workspace, name):
    text, key = FORMATS[name]
    put(workspace, "file", text)
    catch_up(workspace)
    (model,) = read_snapshot(workspace).models
    assert model.key == key
    assert model.served_number == 1
    assert model.served.figures.candidates == 6
    assert model.served.scored == (28 if name == "FMHA" else 14)
    assert model.served.figures.mean > 0.7


@pytest.mark.parametrize("name", FORMATS)
def test_our_parquet_reads_back_as_it_was(tmp_path, name):
    first = normalize(tmp_path, FORMATS[name][0])
    path = tmp_path / "first.parquet"
    first.write(path)
    normalize_file(path, Sidecar(), Settings()).write(tmp_path / "second.parquet")
    again = pd.read_parquet(tmp_path / "second.parquet")
    before = pd.read_parquet(path)
    filled = before.dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(again[list(filled)], filled, check_dtype=False)


def test_cks_gemm_formats_are_repeats_of_the_same_pairs(workspace):
    for name, (text, key) in FORMATS.items():
        if key == samples.CK and name != "binary CSV":  # that one has a toolchain
            put(workspace, name, text)
    ingest(workspace)
    data = training_set(workspace, all_inputs(workspace)[samples.CK])
    assert len(data.problems) == 14
    assert len(data.kernels) == 6
    assert set(data.pairs["repeats"]) == {6}


def test_several_ops_survive_one_parquet(tmp_path):
    names = ("driver CSV", "conv forward", "rocMLIR attention", "find-db")
    combine([normalize(tmp_path, FORMATS[name][0]) for name in names]).write(
        tmp_path / "all.parquet"
    )
    table = normalize_file(tmp_path / "all.parquet", Sidecar(), Settings())
    assert [str(key) for key, _ in table.by_key()] == [FORMATS[name][1] for name in names]
    assert table.rows["is_valid"].all()


def test_cks_own_parquet_gets_its_pad_flags_back_from_the_name(tmp_path):
    converted = (
        TABLE.head(1)
        .drop(columns=["kernel", "tflops"])
        .assign(
            op_type="gemm_universal",
            dtype="bf16",
            arch="gfx942",
            kernel_name=ck_gemm(pipeline="mem"),
            measured_tflops=TABLE.tflops[0],
            pad_m=True,
            pad_n=True,
            pad_k=True,
            is_valid=True,
            hw_num_cus=228,
        )
    )
    rows = normalize(tmp_path, converted.to_parquet()).rows
    assert rows.loc[0, ["pad_m", "built_pad_m", "hw_num_cus", "is_valid"]].tolist() == [
        True,
        False,
        304,
        True,
    ]


def test_the_pad_fixup_counts_its_rows_and_can_be_switched_off(tmp_path):
    text = json.dumps(samples.sweep_results([ck_gemm(pipeline="mem"), ck_gemm()]))
    table = normalize(tmp_path, text)
    assert table.pad_fixup_rows == 14
    assert table.rows["pad_n"].tolist() == [True] * 14 + [False] * 14
    assert not table.rows["built_pad_n"].any()
    (tmp_path / "ingest.yaml").write_text("mem_pad_fixup: false")
    assert (
        not normalize_file(tmp_path / "timings.csv", Sidecar(arch="gfx950"), Settings(tmp_path))
        .rows["pad_n"]
        .any()
    )


def test_nan_and_infinity_in_json_cost_only_their_rows(tmp_path):
    results = samples.sweep_results()
    for run, value in zip(results[0]["benchmarks"], (np.nan, np.inf), strict=False):
        run["avg_time_ms"] = run["tflops"] = value
    rows = normalize(tmp_path, json.dumps(results)).rows
    assert rows.index[~rows["is_valid"]].tolist() == [0, 1]


def test_a_log_with_noise_doubles_cut_objects_and_wrong_results(tmp_path):
    first, second, third = (json.dumps(record(row), indent=1) for row in ROWS[:3])
    text = "\n".join(
        [
            "Shape 1: M=1 N=2 K=3 dtype=fp8 layout=rrr",
            f"The best kernel instance is: {first}",
            first,
            second[:200],
            "Memory access fault",
            third,
            f"Verification failed, skip kernel: {NAMES[2]}",
        ]
    )
    rows = normalize(tmp_path, text).rows
    assert rows["kernel_name"].tolist() == NAMES[:3]
    assert rows["is_valid"].tolist() == [True, False, False]
    assert rows["error"][1].startswith("unreadable: line")
    assert rows["error"][2] == "wrong result: verification failed"
    assert rows["m"][0] == ROWS[0]["m"]
    assert rows["dtype"][0] == "bf16"
    assert rows["layout"][0] == "rcr"


def test_one_run_with_a_padded_stride_is_a_problem_of_its_own(tmp_path):
    run = record(ROWS[0])
    assert "stride_a" not in normalize(tmp_path, json.dumps(run)).problem_columns
    run["problem"]["stride_a"] += 64
    assert "stride_a" in normalize(tmp_path, json.dumps(run)).problem_columns


def test_a_tiny_problem_takes_its_digits_from_the_bandwidth(tmp_path):
    run = record(
        {"kernel": NAMES[0], "m": 32, "n": 32, "k": 32, "latency_ms": 0.0027, "tflops": 0.0243}
    )
    run["perf_result"]["bandwidth(GB/s)"] = round(6144 / 0.0027 / 1e6, 2)
    assert normalize(tmp_path, json.dumps(run)).rows["latency_ms"][0] == pytest.approx(
        0.0027, rel=0.005
    )


def test_the_drivers_failures_void_and_its_repeats_only_judge(workspace):
    rows = pd.DataFrame(samples.driver_rows())
    drop(workspace, "run.csv", rows)
    place = ["kernel", "problem_idx", "M", "N", "K"]
    failures = (
        rows.loc[:3, place]
        .astype(object)
        .assign(device=0, kind=["mismatch", "missing", "worker-exit", "build-failed"], error="why")
    )
    failures.loc[2, "kernel"] = failures.loc[3, ["M", "N", "K"]] = None
    drop(workspace, "failures.csv", failures)
    drop(
        workspace,
        "run.repeats.csv",
        rows.loc[[5, 5, 5], place].assign(rep=[0, 1, 2], ok=1, latency_ms=[7.0, 8.0, 9.0]),
    )
    assert {outcome.status for outcome in ingest(workspace)} == {"ingested"}
    data = training_set(workspace, all_inputs(workspace)[samples.CK])
    assert len(data.pairs) == len(rows)
    # The mismatch counts against its kernel, and the other kinds against none.
    assert set(data.kernels.index[data.kernel[~data.works]]) == {rows["kernel"][0]}
    retimed = data.pairs[data.pairs["latency_ms"] == 8.0]
    assert retimed["label_ms"].tolist() == pytest.approx([rows["latency_ms"][5]])


def test_an_attention_kernel_serves_only_its_own_features(workspace):
    put(workspace, "fmha.csv", FORMATS["FMHA"][0])
    catch_up(workspace)
    problem = {
        "batch": 1,
        "seqlen_q": 900,
        "seqlen_k": 900,
        "nhead_q": 8,
        "nhead_k": 1,
        "hdim_q": 32,
        "hdim_v": 32,
        "mask": "top_left",
    }
    selector = Selector.load()
    unseen = [samples.fmha_name((16, 64, 32), mask) for mask in ("no", "top_left")]
    ranked = [pick.kernel for pick in selector.rank(problem, [*selector.kernels, *unseen])]
    assert len(ranked) == 7
    assert all("mask=top_left" in name for name in ranked)


def test_find_db_swaps_backward_sizes_and_names_its_device(tmp_path):
    text = (
        "64-4-7-7-1x3x3-32-4-14-14-2-0x1x1-1x2x2-1x1x1-0-NDHWC-NDHWC-NDHWC-BF16-W_g2=miopenConvolutionBwdWeightsAlgoGEMM:Old,0.5,0,x,y;New:-1,0,algo\n"
        "64-7-7-3x3-32-7-7-2-1x1-1x1-1x1-0-NCHW-FP32-F=Whole:0.25,0,algo;Cut:0.1"
    )
    table = normalize(tmp_path, text, "gfx90a68.HIP.fdb.txt", device=None)
    first = table.rows.iloc[0]
    assert first[["C", "K", "G", "Di", "Hi", "stride_h"]].tolist() == [32, 64, 2, 4, 14, 2]
    assert first[["device", "variant", "layout", "kernel_name", "latency_ms"]].tolist() == [
        "mi210",
        "bwd_weight",
        "ndhwc",
        "Old",
        0.5,
    ]
    assert table.rows["is_valid"].tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04\0\0", "spreadsheet"),
        (b"PAR1 and no more", "damaged"),
        (b'{"success": 3, "failed": 0}', "not a benchmark file"),
        (b'{"results": [{"kernel_config": {"name": "a"},\n "bench', "line 2.*cut off"),
        (b"[" * 500, "nested"),
        (gzip.compress(FORMATS["driver CSV"][0].encode())[:-40], "cut off"),
        (b"name,size,speed\na,1,2\n", "kernel_column"),
        (b"# arch\tnumCUs\ttestVector\tperfConfig\n", "only the winners"),
        (
            csv([{"kernel": "a", "m": "x", "n": 1, "k": 1, "tflops": 1}]).encode(),
            "line 2, column m",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_gives_the_cause(tmp_path, content, cause):
    with pytest.raises(PipelineError, match=cause):
        normalize(tmp_path, content)


def test_a_decompression_bomb_is_refused(tmp_path):
    bomb = gzip.compress(b"kernel,m,n,k,tflops\n") + gzip.compress(b"0" * 2**24) * 40
    with pytest.raises(PipelineError, match="expands more than"):
        normalize(tmp_path, bomb)


def find_db_rows(tmp_path, *endings):
    """Each line's solver reaches 296 TFLOPS, where an MI300X's fp32 peak is 163."""
    key = "1024-14-14-3x3-1024-14-14-80-1x1-1x1-1x1-0-NCHW"
    return normalize(tmp_path, "".join(f"{key}-{ending}=Solver:1.0,0,algo\n" for ending in endings))


def test_tf32_is_held_to_its_own_peak_also_after_conversion(tmp_path):
    table = find_db_rows(tmp_path, "FP32-F", "FP32-F_cxTF32")
    assert table.rows["is_valid"].tolist() == [False, True]
    table.write(tmp_path / "t.parquet")
    again = normalize(tmp_path, (tmp_path / "t.parquet").read_bytes(), "again.parquet")
    assert again.rows["is_valid"].tolist() == [False, True]
    absurd = "1024-14-14-3x3-1024-14-14-80-1x1-1x1-1x1-0-NCHW-FP32-F_cxTF32=Solver:0.3,0,algo\n"
    assert "653.7 TFLOPS" in normalize(tmp_path, absurd).rows["error"][0]


def test_find_db_keys_with_strides(tmp_path):
    rows = find_db_rows(tmp_path, "FP16-F_g2_si_401408-3136-56-1_so_9-3-1-1", "FP16-F").rows
    assert rows["is_valid"].all()
    assert rows["G"].tolist() == [2, 1]
    assert rows["options"][0] == "si_401408-3136-56-1_so_9-3-1-1"


def test_find_db_keys_with_three_types(tmp_path):
    table = find_db_rows(tmp_path, "INT8INT8INT32-F", "INT8INT8FP32-F", "INT8-F", "FP8BF8FP16-F")
    assert table.rows["dtype"].tolist() == ["int8", "int8", "int8", "fp8_bf8"]
    assert len(table.rows[table.problem_columns].drop_duplicates()) == 4
    assert (table.rows["bandwidth_gb_s"] > 0).all()


def test_a_merged_file_takes_the_given_device_unless_it_names_its_own(tmp_path):
    paths = [tmp_path / name for name in ("log", "driver CSV", "rocMLIR GEMM")]
    for path in paths:
        path.write_text(FORMATS[path.name][0])
    flags = Sidecar(device="mi250x")
    output = tmp_path / "a.parquet"
    *_, merged = convert_files(paths[:1], paths[1:], output, flags, Settings(), print).values()
    assert merged.rows["device"][:: len(TABLE)].tolist() == ["mi250x", "mi250x", "mi300x"]

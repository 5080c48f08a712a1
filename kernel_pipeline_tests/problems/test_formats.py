"""Every format of a workload, through the `workload` command."""

import gzip
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.pytorch import workload
from kernel_pipeline.problems.workload import column_major_gemm
from kernel_pipeline_tests.problems.samples import (
    BIASED,
    CONVOLUTION,
    LINEAR,
    event,
    linear,
    trace,
)
from kernel_pipeline_tests.support import call


@pytest.fixture
def listed(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"calls{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return call("workload", *paths)

    return run


def rows(called, *names):
    return [tuple(row) for row in called.table[list(names)].fillna("").itertuples(index=False)]


@pytest.mark.parametrize("form", LINEAR)
def test_one_linear_layer_is_the_same_problem_in_every_format(listed, form):
    expected = "op_type,variant,dtype,layout,m,n,k,batch_count,count\ngemm_universal,,fp16,rcr,48,3072,1024,1,1\n"
    text = LINEAR[form]
    assert listed(text).out == expected
    assert listed(gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))).out == expected


def test_a_bias_and_a_slice_are_the_same_problem_in_every_format(listed):
    assert listed(*BIASED.values()).out.splitlines() == [
        "op_type,variant,dtype,layout,m,n,k,batch_count,bias_vector,bias_type,ldb_pad,count",
        f"gemm_universal,,fp16,rcr,48,3072,1024,1,1,fp16,64,{len(BIASED)}",
    ]


def test_each_option_of_a_blas_call_makes_another_problem(listed):
    others = "--swizzleA|--swizzleB|--amaxD|--scaleD|--scaleAlpha_vector|--gradient|--batch_mode 1"
    others += "|--use_e --aux_type f16_r|--use_e --aux_type f32_r|--bias_vector --bias_type f16_r"
    others += "|--bias_vector --bias_type f32_r|--bias_vector --bias_type f32_r --bias_source a"
    others += "|--activation_type gelu|--d_type f32_r|--c_type f32_r --d_type f16_r|--beta 0.5"
    others += "|--compute_type f32_bf16_r|--compute_input_typeA f8_r|--int4_encoding unsigned"
    others += "|--lda 72|--ldb 72|--ldd 72|--scaleA 3|--scaleB 3"
    options = others.split("|") + [f"--scaleA {n} --scaleB {n}" for n in (*range(1, 9), 1001)]
    plain = ["", "--alpha 2", "--rotating 512 --flush", "--bias_type f32_r --aux_type f32_r"]
    listing = listed("".join(f"hipblaslt-bench -m 64 -n 64 -k 64 {o}\n" for o in plain + options))
    assert listing.table["count"].tolist() == [len(plain)] + [1] * len(options)
    assert not listing.err.count("warning")
    assert listed(listing.out).out == listing.out


def test_a_scaled_product_is_the_same_problem_in_a_trace_and_in_tunableops_list(listed):
    dims = [[2, 32], [32, 64], [2, 1], [1, 64], [64], [], [], []]
    scaled = event("_scaled_mm", dims, [[32, 1], [1, 32]], values=[*[""] * 6, "15", "False"])
    scaled["args"]["Input type"] = [*["c10::Float8_e4m3fn"] * 2, "float", "float", "c10::BFloat16"]
    entry = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN"
    listing = listed(trace(scaled), f"{entry},tn_64_2_32_ld_32_32_64_rw_1_bias_BFloat16\n")
    assert rows(listing, "out_dtype", "scales", "bias_type", "count") == [
        ("bf16", "vector", "bf16", 2)
    ]


@pytest.mark.parametrize("form", CONVOLUTION)
def test_one_convolution_is_the_same_problem_in_every_format(listed, form):
    assert listed(CONVOLUTION[form]).out.splitlines() == [
        "op_type,variant,dtype,layout,N,C,K,Hi,Wi,Y,X,G,Di,Z,stride_d,stride_h,stride_w,pad_d,pad_h,pad_w,dilation_d,dilation_h,dilation_w,count",
        "grouped_conv,forward,fp16,nhwc,4,8,16,10,12,3,5,2,1,1,1,2,1,0,1,0,1,1,1,1",
    ]


def test_files_add_up_and_the_output_reads_back_as_itself(listed):
    every = listed(*LINEAR.values(), *CONVOLUTION.values())
    assert rows(every, "op_type", "count") == [
        ("gemm_universal", len(LINEAR)),
        ("grouped_conv", len(CONVOLUTION)),
    ]
    assert listed(every.out).out == every.out


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.tuples(*[st.integers(1, 5)] * 3), st.sampled_from(["NN", "NT", "TN", "TT"]))
def test_a_blas_call_and_its_row_major_problem_fill_memory_alike(sizes, transposes):
    m, n, k = sizes
    a, b = np.arange(m * k), np.arange(k * n) ** 2
    left = a.reshape(k, m).T if transposes[0] == "N" else a.reshape(m, k)
    right = b.reshape(n, k).T if transposes[1] == "N" else b.reshape(k, n)
    problem = column_major_gemm(m, n, k, 1, ("fp8", "bf8"), transposes)
    ours, layout = dict(problem.fields), problem.kind.layout
    first = b.reshape(ours["m"], k) if layout[0] == "r" else b.reshape(k, ours["m"]).T
    second = a.reshape(k, ours["n"]) if layout[1] == "r" else a.reshape(ours["n"], k).T
    assert (first @ second).ravel().tolist() == (left @ right).ravel("F").tolist()
    assert problem.kind.dtype == "bf8_fp8"


def test_a_trace_counts_nested_events_once_and_neighbours_each(listed):
    late = 7341757075614.867  # here a double no longer holds the nanoseconds
    batched = event("bmm", [[3, 4, 5], [3, 5, 6]], [[20, 1, 4], [30, 6, 1]], 100, 50)
    events = [
        linear(8, 16, 32, ts=2, dur=5),  # under autocast: it comes first, and is the inner one
        linear(8, 16, 32, dtype="float"),
        linear(8, 16, 32, ts=1, tid=2),
        linear(8, 16, 32, ts=late, dur=0.004),
        linear(8, 16, 32, ts=late + 0.003, dur=5),
        batched,
        event("addmm_", [[4, 6], [4, 5], [5, 6]], [[6, 1], [1, 4], [6, 1]], 110),
        linear(8, 16, 32, ts=200) | {"cat": "gpu_user_annotation"},
        linear(0, 16, 32, ts=300),
        event("scaled_dot_product_attention", [[1, 2, 3, 4]], ts=400),
    ]
    listing = listed(trace(*events))
    assert rows(listing, "op_type", "dtype", "layout", "m", "batch_count", "count") == [
        ("gemm_universal", "fp16", "rcr", 8, 1, 4),
        ("batched_gemm", "fp16", "crr", 4, 3, 1),
    ]
    assert "1 call of an empty GEMM, 1 call of aten::scaled_dot_product_attention" in listing.err
    assert listing.code == 0


def test_backward_and_transposed_convolutions(listed):
    dims = [[2, 6, 18, 18], [2, 4, 9, 9], [4, 6, 3, 3]]
    strides = [[0] * 4, [324, 81, 9, 1], [54, 9, 3, 1]]
    values = ["[2, 2]", "[1, 1]", "[1, 1]", "True", "[1, 1]", "1"]
    events = [
        event("convolution", dims[1:], strides[1:], values=["", "", "", *values]),
        event("convolution_backward", dims, strides, 50, values=[*[""] * 3, "[6]", *values, "[True, True, False]"]),
    ]  # fmt: skip
    command = (
        "MIOpenDriver convfp16 -n 2 -c 4 -H 9 -W 9 -k 6 -p 1 -q 1 -u 2 -v 2 -m trans -Y 1 -X 1"
    )
    expected = [(d, 6, 4, 18, 1) for d in ("bwd_data", "forward", "bwd_weight")]
    for text in (trace(*events), command):
        assert rows(listed(text), "variant", "C", "K", "Hi", "count") == expected


def test_events_are_read_across_the_ends_of_chunks(tmp_path, monkeypatch):
    events = [linear(m, 8, 8) | {"note": "é]}," * m} for m in range(1, 30)]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"meta": "x" * 300, "traceEvents": events}, ensure_ascii=False))
    real_chunks = streams.utf8_chunks
    for size in (7, 64, 311):
        monkeypatch.setattr(streams, "utf8_chunks", lambda path, size=size: real_chunks(path, size))
        assert list(workload.events_in(path)) == events


@pytest.mark.parametrize(("calls", "counts"), [(3, [3, 0]), (0, [1, 1])])
def test_miopens_searches_list_a_problem_but_add_no_call(tmp_path, calls, counts):
    line = "MIOpen(HIP): Command [LogCmd{}Convolution] ./bin/MIOpenDriver conv -n {} -F 1\n"
    text = line.format("Find", 2) * 2 + line.format("", 2) * calls + line.format("Find", 4)
    (tmp_path / "app.log").write_text(text)
    listing = call("workload", tmp_path / "app.log")
    assert (listing.code, listing.table["N"].tolist()) == (0, [2, 4])
    assert listing.table["count"].tolist() == counts


def test_a_mixed_log_keeps_what_it_can_and_names_the_rest(listed):
    lines = [
        "[rank0] loading the model",
        f"     12 {LINEAR['hipblaslt-bench']}".rstrip(),
        "./rocblas-bench -f axpy -r f32_r -n 5",
        "./bin/MIOpenDriver bnorm -n 1 -c 2",
        "./bin/MIOpenDriver convbfp16 -n 2 -c 4 -F 6",
        "hipblaslt-bench -m 8 -n x -k 8",
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2_BFloat16_TN,tn_64_2_32_ld_32_32_64_rw_1_bias_None",
        "GemmStridedBatchedTunableOp_float_NN,nn_5_6_7_B_8_ld_5_7_5",
        LINEAR["hipBLASLt profile"][:-22],
    ]
    listing = listed("\n".join(lines))
    assert rows(listing, "op_type", "variant", "dtype", "count") == [
        ("gemm_universal", "", "fp16", 12),
        ("grouped_conv", "bwd_data", "bf16", 1),
        ("grouped_conv", "bwd_weight", "bf16", 1),
        ("gemm_universal", "", "bf8_fp8", 1),
        ("batched_gemm", "", "fp32", 1),
    ]
    assert listing.code == 1
    for message in (
        "calls0: line 6: n must be a whole number, not 'x'",
        "calls0: line 9: it is cut off",
        "passed over 1 line with no call: 1",
        "1 call of axpy, 1 call of MIOpenDriver bnorm",
    ):
        assert message in listing.err


def test_every_kind_of_line_may_share_one_file(listed):
    lines = [
        text
        for form, text in (LINEAR | CONVOLUTION).items()
        if not re.match("trace|table|AITER|TraceLens", form)
    ]
    listing = listed("".join(lines))
    assert sorted(rows(listing, "op_type", "count")) == [("gemm_universal", 8), ("grouped_conv", 3)]
    assert "warning" not in listing.err


def test_a_users_table_with_transposes_is_not_taken_for_column_major(listed):
    listing = listed("m,n,k,transA,transB,calls,split_k\n128,256,512,N,T,1000,4\n")
    assert rows(listing, "m", "n", "split_k", "transB", "count") == [(128, 256, 4, "T", 1000)]


def test_a_table_keeps_fields_of_its_own_and_its_text_stays_text(listed):
    listing = listed('rows,cols,mode,count\n4,8,"=A1",2\n4,8,"=A1","1,500"\n4,9,b,-1\n4,9,b,\n')
    assert listing.out.splitlines()[1:] == [",,,,4,8,'=A1,1502"]
    assert "line 4: count must be a number from 0, not '-1'" in listing.err
    assert "line 5: count must be" in listing.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINEAR["trace, mm"][:-40], "the file is cut off"),
        (LINEAR["trace, mm"].replace('"X"', "X"), "line 5: not valid JSON"),
        (trace(event("mm", []) | {"args": {}}), "record_shapes=True"),
        (trace(event("convolution", [[1, 2, 3, 3], [2, 2, 1, 1]])), "no stride and padding"),
        (trace(event("mm", [[1, 2]])), "its inputs are not those of this op"),
        (trace(event("relu", [[3]])), "it holds no problems"),
        ("Kernel_Name,Start Timestamp\ngemm,1\n", "no trace, and no log"),
        ("\n", "the file is empty"),
        ("M,N,K,dtype\n8,,8,fp16\n", "line 2: N is empty"),
        ("first,second\nsome,words\n", "no column gives a problem's size"),
        ("MIOpenDriver conv -c 3 -g 2", "G must divide C and K"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(listed, text, cause):
    listing = listed(text)
    assert (listing.code, listing.out) == (1, "")
    assert "calls0: " in listing.err
    assert cause in listing.err


@pytest.mark.parametrize(
    ("name", "problems", "calls"),
    [
        ("h100/llama.pt.trace.json.gz", 23, 96),
        ("h100/tunableop_untuned0.csv", 24, 24),
        ("formats/tracelens/bert-small_trace.json.gz", 4, 26),
        ("formats/tracelens/GEMM.csv", 5, 169),
        ("formats/diffusion-models-inference/hipblaslt_gemms.yaml", 31, 17_360),
        ("formats/diffusion-models-inference/wan2_2.default.txt", 65, 65),
        ("formats/hipblaslt/hipblaslt_gemm_log_example.txt", 20, 20),
        ("formats/miopen/Resnet50_v1.5_FP16_BS128.txt", 59, 59),
        ("formats/aiter/a8w8_untuned_gemm.csv", 66, 66),
    ],
)
def test_real_files(shared_data, name, problems, calls):
    listing = call("workload", shared_data / name)
    assert (listing.code, len(listing.table), listing.table["count"].sum()) == (0, problems, calls)


def test_a_real_trace_and_tunableop_list_of_one_model_agree(shared_data):
    def half(name):
        table = call("workload", shared_data / "h100" / name).table.query("dtype == 'fp16'")
        return set(table[["layout", "m", "n", "k"]].itertuples(index=False))

    assert half("llama.pt.trace.json.gz") == half("tunableop_results0.csv")


def test_indented_calls_after_a_dash_all_count(listed):
    bench = "hipblaslt-bench -m {} -n 16 -k 32 --transA T --transB N --a_type f16_r --b_type f16_r"
    lines = [bench.format(8), "- warming up", *(f"  {bench.format(m)}" for m in (64, 128, 256))]
    assert len(listed("\n".join(lines)).table) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"traceEvents": [{"s": "' + "a" * 9_000_000 + '"}]}', "an event is longer than 1 MiB"),
        ('{"traceEvents": [{"ts": ' + "9" * 5000 + "}]}", "a number has thousands of digits"),
        (json.dumps([{f"f{n}": n} for n in range(4000)]), "more than 512 columns"),
        ("PK\3\4\0\0\0\0", "binary data in no known format"),
    ],
    ids=["event", "number", "keys", "zip"],
)
def test_input_past_a_limit_gets_a_short_true_refusal(listed, monkeypatch, text, cause):
    monkeypatch.setattr("kernel_pipeline.common.limits.MAX_EVENT_BYTES", 2**20)
    listing = listed(text)
    assert listing.code == 1 and cause in listing.err and len(listing.err) < 300

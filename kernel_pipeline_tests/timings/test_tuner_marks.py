"""What tuners write beside their timings: skips, summaries, run-time choices and older rows."""

import json

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.libraries.ck.exports import pairs_text
from kernel_pipeline.timings.faults import kinds
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.support import call, catch_up, ck_gemm, normalize

TENSILE = [f"Cijk_Ailk_Bljk_HHS_BH_MT{m}x32x16_SN" for m in (32, 64, 128)]
MOE = (
    "gfx,cu_num,token,model_dim,inter_dim,expert,topk,dtype,block_m,kernelName1,err1,us,run_1stage"
)
STREAM_K = [f"{ck_gemm(tile, padded=True)}_streamk" for tile in ("64x64x64", "128x64x64")]


def outcomes(table):
    return kinds(table.rows["error"]).fillna("valid").tolist()


def moe_row(token, tail, error="0.5%"):
    return (
        f"gfx942,304,{token},512,256,8,2,torch.bfloat16,32,moe_t32x64x128,{error},12.5,0,{tail}\n"
    )


def test_tensile_writes_zero_for_a_skip_and_minus_one_for_a_failed_check(tmp_path):
    text = f"GFlops, SizeI, SizeJ, SizeK, {', '.join(TENSILE)}\n"
    text += "0, 512, 512, 64, 900, 0, -1\n1, 256, 512, 64, 800, , 700\n"
    assert outcomes(normalize(tmp_path, text)) == [
        *("valid", "not measured", "wrong result"),
        *("valid", "not measured", "valid"),
    ]


@pytest.mark.usefixtures("without_jobs")
def test_a_kernel_that_tensile_skipped_stays_a_candidate_and_a_baseline(workspace, tmp_path):
    header, *lines = samples.tensile(40).splitlines()
    skipped = header.split(", ")[-1]
    lines[:5] = [line.rpartition(", ")[0] + ", 0" for line in lines[:5]]
    path = tmp_path / "final.csv"
    path.write_text("\n".join([header, *lines]) + "\n")
    assert call("run", path, "--device", "mi300x").code == 0
    _, m, n, _, k, *_ = map(str.strip, lines[0].split(","))
    assert (
        Selector.load().best({"m": int(m), "n": int(n), "k": int(k)}, [skipped]).kernel == skipped
    )


@pytest.mark.parametrize(
    ("word", "kind"),
    [
        ("SKIPPED", "not measured"),
        ("skipped: too slow", "not measured"),
        ("pruned", "not measured"),
        ("skipped (unsupported shape)", "failed"),
    ],
)
@pytest.mark.parametrize("row", ["{0},", ",{0}"])
def test_a_skip_is_a_failure_only_for_a_reason_of_the_kernels_own(tmp_path, word, kind, row):
    text = f"kernel,m,n,k,latency_ms,status\na,8,8,8,1.5,ok\nb,8,8,8,{row.format(word)}\n"
    assert outcomes(normalize(tmp_path, text)) == ["valid", kind]


def test_cutlass_rows_that_were_not_run_or_not_timed(tmp_path):
    header, row, *_ = samples.cutlass(1).splitlines()
    untimed = row.rsplit(",", 3)[0] + ",0,0,0"
    rows = [row, untimed, *(untimed.replace("passed", w) for w in ("not_run", "not_supported"))]
    table = normalize(tmp_path, "\n".join([header, *rows]) + "\n")
    assert outcomes(table) == ["valid", "not measured", "not measured", "failed"]


def test_aiter_rows_with_no_time_and_groups_that_were_lost(tmp_path):
    times = [(8, "5.0", 0), (8, "0.0", 0), (8, "inf", 1), (16, "inf", 1), (16, "inf", 1)]
    text = f"{samples.AITER_HEADER}\n" + "".join(
        f"gfx942,304,{m},64,64,ck,{index},0,{us},kernel_{index}x8,1,1,{error}\n"
        for index, (m, us, error) in enumerate(times)
    )
    assert outcomes(normalize(tmp_path, text)) == [
        *("valid", "not measured", "no timing"),
        *("not measured", "not measured"),
    ]


def test_a_batch_that_cks_driver_lost_blames_no_kernel(tmp_path):
    causes = {
        "timeout,batch of 2 exceeded 60 s": "not measured",
        "timeout,batch of 12 exceeded 360 s": "not measured",
        "batch-error,no memory": "not measured",
        "timeout,batch of 1 exceeded 30 s": "failed",
        "error,status -1": "failed",
    }
    text = "kernel,problem_idx,M,N,K,device,kind,error\n"
    text += "".join(f"{ck_gemm()},0,64,64,64,0,{cause}\n" for cause in causes)
    assert outcomes(normalize(tmp_path, text)) == list(causes.values())


def test_each_aiter_tuner_has_its_own_limit(tmp_path):
    moe = f"{MOE},tflops,bw\n" + moe_row(1, "2.5,30.5", "9.5%") + moe_row(2, "2.5,30.5", "10.5%")
    assert outcomes(normalize(tmp_path, moe)) == ["valid", "wrong result"]
    batched = "gfx,b,m,n,k,libtype,kernelId,splitK,us,kernelName,tflops,bw,errRatio\n" + "".join(
        f"gfx942,2,8,64,64,opus,{tile},1,4.5,opus_bmm_a8w8_mxscale_256x{tile}x32x512,1,1,{error}\n"
        for tile, error in ((16, 0.015), (32, 0.03))
    )
    assert outcomes(normalize(tmp_path, batched)) == ["valid", "wrong result"]


@pytest.mark.parametrize(
    ("header", "tail", "settings"),
    [
        ("xbf16,flat,tflops,bw,_tag", "0,1,2.5,30.5", "|flat=1"),
        ("xbf16,flat,tflops,bw,_tag", "0,2.5,30.5,", ""),
        ("xbf16,flat,tflops,bw,_tag", "2.5,30.5", ""),
        ("tflops,bw,_tag", "1,0,2.5,30.5,", "|xbf16=1"),
        ("xbf16,flat,tflops,bw,_tag", "1,2.5,30.5,", None),
        ("xbf16,flat,tflops,bw,_tag", "0", None),
    ],
)
def test_a_row_of_another_aiter_version_is_read_if_its_meaning_is_clear(
    tmp_path, header, tail, settings
):
    full_tail = "0," * header.count("flat") * 2 + "2.5,30.5,"
    text = f"{MOE},{header}\n" + moe_row(1, full_tail) + moe_row(2, tail) + moe_row(4, full_tail)
    table = normalize(tmp_path, text)
    assert table.rows["token"].tolist() == [1, 2, 4]
    assert outcomes(table) == ["valid", "unreadable" if settings is None else "valid", "valid"]
    if settings is not None:
        row = table.rows.iloc[1]
        assert row["kernel_name"] == f"moe_t32x64x128|block_m=32{settings}"
        assert row["latency_ms"] == 0.0125


def test_aiter_gemm_rows_from_before_gfx_and_libtype(tmp_path):
    name = samples.aiter_name("32x32x32")
    text = samples.aiter(1) + f"304,8,64,64,0,0,5.5,{name},1.5,2.5,0.0\n"
    table = normalize(tmp_path, text)
    assert len(list(table.by_key())) == 1
    last = table.rows.iloc[-1]
    assert [*last[["kernel_name", *"mnk", "latency_ms"]]] == [name, 8, 64, 64, 0.0055]


def test_tensiles_winner_is_kept_when_its_column_is_gone(tmp_path):
    text = f"GFlops, SizeI, SizeJ, SizeK, WinnerGFlops, WinnerName, {TENSILE[0]}\n"
    text += f"0, 512, 512, 64, 900, {TENSILE[1]}, 300\n1, 256, 512, 64, 800, {TENSILE[0]}, 800\n"
    rows = normalize(tmp_path, text).rows
    assert rows["kernel_name"].tolist() == [TENSILE[1], TENSILE[0], TENSILE[0]]
    assert rows["tflops"].tolist() == pytest.approx([0.9, 0.3, 0.8])


def test_the_runners_winner_is_kept_when_its_result_is_gone(tmp_path):
    def record(name, ms):
        figures = {"latency(ms)": ms, "tflops(TFlops)": 2 / ms}
        return {"name": name, "problem": dict.fromkeys("mnk", 1000), "perf_result": figures}

    slow, fast = record(ck_gemm(), 2), record(ck_gemm(pipeline="mem"), 1)
    for results, warnings in (([slow], 1), ([slow, fast], 0)):
        report = {"kernel_results": results, "best_kernels_by_problem": {"one": fast}}
        table = normalize(tmp_path, json.dumps(report), "report.json")
        assert table.rows["latency_ms"].tolist() == [2, 1]
        assert sum("incomplete" in warning for warning in table.warnings) == warnings


def stream_k_csv(shapes):
    return "kernel,problem_idx,M,N,K,device,budget_pct,latency_ms\n" + "".join(
        f"{name},{index},{256 * index},512,512,0,{budget},{index * budget / 1000 + place}\n"
        for index in range(1, shapes + 1)
        for place, name in enumerate(STREAM_K)
        for budget in (100, 50)
    )


def test_a_stream_k_budget_is_part_of_the_kernel(workspace, tmp_path):
    table = normalize(tmp_path, stream_k_csv(3))
    assert table.problem_columns == ["m", "n", "k", "split_k"]
    names = [name + setting for name in STREAM_K for setting in ("", "|budget_pct=50")]
    assert table.rows["kernel_name"].tolist() == names * 3
    assert table.rows["budget_pct"].tolist() == [100, 50] * 6
    (workspace.inbox / "mi300x").mkdir()
    (workspace.inbox / "mi300x" / "stream_k.csv").write_text(stream_k_csv(3))
    catch_up(workspace)
    problem = {"m": 512, "n": 512, "k": 512}
    assert Selector.load().best(problem).kernel == names[1]
    listed = json.loads(pairs_text([(problem, names[:2])]))
    assert listed == {"512x512x512": [names[0].replace("_universal", "")]}


def test_another_tables_budget_stays_a_field(tmp_path):
    text = "kernel,seq,budget_pct,latency_ms\nsparse,64,50,1\nsparse,64,100,2\n"
    assert "budget_pct" in normalize(tmp_path, text).problem_columns

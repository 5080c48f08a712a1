"""The files of AITER, hipBLASLt, Tensile, CUTLASS and ckProfiler, read with no sidecar."""

import re

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.support import catch_up, normalize, timings

KEYS = {
    "aiter": "gemm_universal.blockscale.fp8.rcr.mi300x.aiter",
    "hipblaslt": "gemm_universal.bf16.rcr.mi300x.hipblaslt",
    "tensile": "gemm_universal.fp16.crc.mi300x.tensile",
    "cutlass": "gemm_universal.fp16.rcc.mi300x.cutlass",
    "ckprofiler": "gemm_universal.bf16.rcr.mi300x.ckprofiler",
}
TILE = ["tile_m", "tile_n", "tile_k"]
TABLES = ("aiter", "tensile", "cutlass")


def errors(table):
    return table.rows["error"].dropna().astype(str).value_counts().to_dict()


@pytest.mark.parametrize("library", KEYS)
def test_each_file_gives_the_times_and_tiles_that_were_written(tmp_path, library):
    table = normalize(tmp_path, samples.SAMPLES[library]())
    assert [str(key) for key, _ in table.by_key()] == [KEYS[library]]
    assert not table.warnings
    rows = table.rows[table.rows["is_valid"]].drop_duplicates([*"mnk", *TILE])
    truth = timings(3, kernels=range(len(samples.TILES)))
    assert rows[[*"mnk"]].values.tolist() == truth[[*"mnk"]].values.tolist()
    assert [*map(tuple, rows[TILE].values)] == samples.TILES * 3
    assert rows["latency_ms"].tolist() == pytest.approx(truth["latency_ms"].tolist(), rel=1e-3)


@pytest.mark.parametrize("library", KEYS)
def test_each_file_ends_in_a_model_that_never_picks_a_wrong_kernel(workspace, library):
    (workspace.inbox / "mi300x").mkdir()
    (workspace.inbox / "mi300x" / "timings.txt").write_text(samples.SAMPLES[library](40))
    catch_up(workspace)
    selector = Selector.load()
    assert selector.key == KEYS[library]
    assert selector.figures["mean"] > 0.9
    picks = selector.rank({"m": 1024, "n": 2048, "k": 512})
    assert not [
        pick for pick in picks if re.search("splitK=2|slices=2|32x32x.*KBatch", pick.kernel)
    ]
    fresh = re.sub(r"(?<=[x_T ])32x32", "96x96", next(k for k in selector.proven if "32x32" in k))
    fresh = fresh.replace("500|", "900|")
    assert selector.best({"m": 96, "n": 96, "k": 512}, [fresh]).parameters["tile_m"] == 96


@pytest.mark.parametrize("library", KEYS)
def test_a_file_as_windows_saves_it_reads_as_the_clean_one(tmp_path, library):
    text = samples.SAMPLES[library]()
    saved = text
    if library in TABLES:
        saved = "results\n\n" + re.sub(r"(?<=[0-9])\.(?=[0-9])", ",", text.replace(",", ";"))
        saved = saved.replace("libtype", "Lib Type").replace("\n0;", "\nn/a;")
    elif library == "ckprofiler":
        saved = text.replace(" ", "\u00a0")
    saved = saved.replace("\n", "\r\n").encode("utf-16")
    pd.testing.assert_frame_equal(
        *(
            normalize(tmp_path, content).rows[["kernel_name", *"mnk", "latency_ms"]]
            for content in (text, saved)
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("library", KEYS)
def test_a_file_that_is_cut_off_anywhere_gives_no_false_row(tmp_path, library):
    text = samples.SAMPLES[library](2)

    def valid(content):
        rows = normalize(tmp_path, content).rows
        rows = rows[rows["is_valid"]]
        return {*map(tuple, rows[["kernel_name", "dtype", *"mnk", "latency_ms"]].values)}

    intact = valid(text)
    tail = max(text.rfind("Winner:"), text.rfind("Best")) % len(text)
    for end in range(tail - 120, tail, 7):
        assert valid(text[:end]) <= intact, text[end - 60 : end]


def test_aiter_splits_belong_to_the_kernel_and_its_errors_are_wrong_results(tmp_path):
    text = samples.aiter() + (
        "gfx942,304,8,64,64,asm,6,7,5.0,_ZN5aiter42fp8gemm_bf16_blockscale_32x128E,1,1,0.003\n"
        "gfx942,304,8,64,64,triton,0,0,6.0,auto,1,1,0\n"
        "gfx942,304,8,64,64,ck,44,0,-1,None,Null,Null,0\n"
    )
    table = normalize(tmp_path, text)
    assert table.problem_columns == ["m", "n", "k", "split_k"]
    assert errors(table) == {
        "wrong result: errRatio is above 5%": 3,
        "no timing: latency is negative": 1,
    }
    splits = table.rows.drop_duplicates("kernel_name").set_index("kernel_name")["split_k_factor"]
    assert splits.iloc[-4:].to_dict() == {
        samples.aiter_name("32x32x32") + "|splitK=2": 4,
        "_ZN5aiter42fp8gemm_bf16_blockscale_32x128E|splitK=7": 7,
        "auto|libtype=triton": 1,
        "44|libtype=ck": 1,
    }
    lenient = normalize(
        tmp_path, samples.aiter(), wrong_result={"column": "errRatio", "limit": "0.5"}
    )
    assert lenient.rows["is_valid"].all()


def test_aiter_kernels_for_shuffled_weights_are_of_another_model_whatever_the_files_name(tmp_path):
    text = samples.aiter().replace("blockscale", "blockscale_bpreshuffle")
    assert set(normalize(tmp_path, text, "blockscale.csv").rows["variant"]) == {
        "blockscale_bpreshuffle"
    }


def test_aiter_moe_pairs_are_one_kernel_that_either_stage_can_make_wrong(tmp_path):
    header = "cu_num,token,model_dim,inter_dim,expert,topk,dtype,block_m,ksplit"
    text = f"{header},us1,kernelName1,err1,us2,kernelName2,err2,us,tflops\n" + "".join(
        f"304,1,64,32,8,2,torch.bfloat16,{block},0,1,moe_ck2stages_gemm1_256x{block}x64x128_1x4,0.0%"
        f",2,moe_ck2stages_gemm2_256x{block}x128x64_1x4,{error},3.5,9\n"
        for block, error in ((16, "2.1%"), (32, "38.0%"))
    )
    table = normalize(tmp_path, text)
    assert table.problem_columns == ["token", "model_dim", "inter_dim", "expert", "topk"]
    assert errors(table) == {"wrong result: err2 is above 10%": 1}
    first = table.rows.iloc[0]
    assert [*first[["op_type", "latency_ms", "tile_n", "stage2_tile_n"]]] == [
        "fused_moe",
        0.0035,
        64,
        128,
    ]


def test_a_tuning_file_names_its_device_type_and_build_whatever_its_sidecar_repeats(tmp_path):
    sidecar = {"kernel_column": "solution_index", "time_column": "us"}
    table = normalize(tmp_path, samples.tuning_file(), device=None, **sidecar)
    assert table.problem_columns == ["m", "n", "k", "split_k", "batch_count"]
    wanted = ["501", "mi300x", "bf16", "hipBLASLt 0123abcd", 1, 512]
    assert [*table.rows.iloc[0][["kernel_name", "device", "dtype", "toolchain", *"mn"]]] == wanted
    assert parse_name("501|Cijk_Alik_Bljk_BBS_MT64x32x32").identity == "501"


def test_hipblaslt_blocks_are_read_by_their_own_header(tmp_path):
    row = samples.blas_row(8, 64, 64, 0.01, bias=1)
    more = f"[9]:{samples.BLAS_HEADER},splitK,atol\n{row},4,failed\n    --Solution index: 7\n"
    table = normalize(tmp_path, samples.hipblaslt(1) + more)
    assert len(table.rows) == len(samples.TILES) + 1
    last = table.rows.iloc[-1]
    assert [*last[["kernel_name", "bias", "error"]]] == [
        "7|splitK=4",
        1,
        "wrong result: atol is failed",
    ]
    unsound = more.replace("atol", "norm_error").replace("failed", "nan")
    assert not normalize(tmp_path, unsound).rows["is_valid"].any()
    with pytest.raises(PipelineError, match="--print_kernel_info"):
        normalize(tmp_path, f"[0]:{samples.BLAS_HEADER}\n{row}\n")


def test_tensile_pools_of_thousands_are_read_and_a_negative_speed_is_a_failure(tmp_path):
    names = [f"Cijk_Alik_Bljk_SB_MT{m}x16x8_GRVW2_WGMn1_{'AB1_' * 20}TT4_2" for m in range(1, 5001)]
    text = f"GFlops, SizeI, SizeJ, SizeK, SizeL, {', '.join(names)}\n0, 64, 32, 5, 16, -1"
    rows = normalize(tmp_path, text + ", 10" * 4999 + "\n").rows
    assert rows["is_valid"].tolist() == [False] + [True] * 4999
    wanted = [64, 32, 5, 16, "fp32", "rcc", 5000, -1, 2]
    assert [
        *rows.iloc[-1][[*"mn", "batch_count", "k", "dtype", "layout", "tile_m", "wgm", "tt1"]]
    ] == wanted


def test_cutlass_rows_of_other_providers_and_of_convolutions(tmp_path):
    text = samples.cutlass(1)
    table = normalize(tmp_path, text + text.split("\n")[1].replace("CUTLASS", "cuBLAS") + "\n")
    assert errors(table) == {"wrong result: incorrect": 1}
    assert table.warnings == ["left out 1 row that time cuBLAS"]
    clustered = normalize(tmp_path, text + text.split("\n")[1].replace(",,2,", ",4,2,") + "\n").rows
    assert clustered["kernel_name"].iloc[-1] == clustered["kernel_name"].iloc[0] + "|cluster=4"
    conv = (
        "Provider,Operation,Disposition,conv_kind,n,h,w,c,k,r,s,p,q,pad_h,pad_w,stride_h,stride_w"
        ",Activation,Filter,Output,Runtime\nCUTLASS,cutlass_simt_sdgrad_128x64_8x2_nhwc,not_verified"
        ",dgrad,2,16,18,8,4,3,1,8,9,1,0,2,2,f32:nhwc,f32:nhwc,f32:nhwc,0.5\n"
    )
    (row,) = normalize(tmp_path, conv).rows.to_dict("records")
    wanted = {"variant": "bwd_data", "N": 2, "Wi": 18, "K": 4, "Y": 3, "stride_h": 2, "tile_n": 64}
    assert row.items() >= (wanted | {"is_valid": True}).items()


def test_ck_profiler_gives_each_refusal_and_wrong_result_its_split(tmp_path):
    rows = normalize(tmp_path, samples.ck_profiler(1)).rows
    assert len(rows) == 2 * len(samples.TILES)
    assert rows[~rows["is_valid"]][["kernel_name", "error"]].values.tolist() == [
        [samples.universal("32x32x32") + "|KBatch=4", "failed: does not support this problem"],
        [samples.universal("32x32x64") + "|KBatch=4", "wrong result: incorrect results"],
    ]


def test_ck_profiler_logs_that_are_filtered_or_of_narrower_inputs(tmp_path):
    text = samples.ck_profiler(size=1)
    unfiltered = normalize(tmp_path, text).rows
    assert set(unfiltered["dtype"]) == {"fp8"}
    for word, count in (("Perf", 51), ("Best", 3)):
        lines = (line for line in text.splitlines(keepends=True) if word in line)
        rows = normalize(tmp_path, "".join(lines)).rows
        assert (len(rows), set(rows["m"]), set(rows["layout"])) == (
            count,
            set(unfiltered["m"]),
            {"rcr"},
        )


def test_ck_profiler_gives_no_problem_anothers_timings(tmp_path):
    line = f"{{}} ms, {{}} TFlops, 1 GB/s, {samples.universal('32x32x32')}\n"
    best = "Best Perf for datatype = f16 ALayout =  RowMajor BLayout =  RowMajor M = 1000 N = 1000"
    crashed, finished = line.format(0.01, 5), line.format(0.4, 5)
    rows = normalize(tmp_path, f"Perf: {crashed}Perf: {finished}{best} K = 1000 : {finished}").rows
    assert rows["is_valid"].tolist() == [False, True]
    plain = samples.ck_profiler(1)
    table = normalize(tmp_path, f"{plain}{plain}ckProfiler gemm_add_relu 1 1\n{plain}")
    assert table.rows["variant"].value_counts().to_dict() == {"gemm_add_relu": 18}
    assert errors(table)["wrong result: incorrect results"] == 3


def test_ck_profiler_convolutions_need_their_command(tmp_path):
    name = "DeviceGroupedConvFwdMultipleABD_Xdl_CShuffle<256, {}, 64, 32, Default, 32, 32>"
    output = (
        "input: dim 5, lengths {2, 8, 16, 28, 30}, strides {1, 1, 1, 1, 1}\n"
        "weight: dim 5, lengths {2, 4, 16, 3, 1}, strides {1, 1, 1, 1, 1}\n"
        f"Perf: {samples.perf(0.5, name.format(128))}\nError: Incorrect results!\n"
        f"Perf: {samples.perf(0.7, name.format(256))}\nBest configuration parameters:\n"
    )
    command = (
        "+ ./bin/ckProfiler grouped_conv_fwd 1 1 0 1 1 0 1 2 2 8 4 16 3 1 28 30 2 1 1 1 1 0 1 0\n"
    )
    rows = normalize(tmp_path, command + output).rows
    assert rows["is_valid"].tolist() == [False, True]
    wanted = {"layout": "nhwgc", "dtype": "fp16", "G": 2, "N": 8, "C": 32, "K": 8, "Wi": 30}
    wanted |= {"stride_h": 2, "stride_w": 1, "pad_h": 1, "pad_w": 0, "tile_m": 256}
    assert rows.iloc[1].to_dict().items() >= wanted.items()
    with pytest.raises(PipelineError, match=r"line 3: .* needs each command"):
        normalize(tmp_path, output)


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        ("Cijk_Ailk_Bljk_HBH_MT64x32x16_SE_K1_TT4_2", (64, 32, 16)),
        ("a8w8_bpreshuffle_cktile_0x0x8x4x1x0x0x0x0x1_32x64x512_1x4x1_16x16x64", (32, 64, 512)),
        ("flydsl_gemm5_abf16_wbf16_bf16_t16x64x128_split_k2", (16, 64, 128)),
        ("_ZN5aiter41f4gemm_bf16_per1x32Fp4_BpreShuffle_32x128E", (32, 128, None)),
        (
            "DeviceGemm_Xdl_CShuffle<Default, 256, 128, 64, 32, 8, 8> LoopScheduler: Default",
            (128, 64, 32),
        ),
        ("DeviceGemmXdl<256, 128, 64, 4, 8, 32, 32>", (128, 64, 32)),
        ("GemmXdlSplitKCShuffle_MNKPadding_RCR_B256_Vec8x8x8_128x64x4x8", (128, 64, 32)),
        (
            "cutlass3x_sm90_tensorop_s64x128x16gemm_f16_128x256x64_2x1x1_0_tnn_align8",
            (128, 256, 64),
        ),
    ],
)
def test_a_librarys_name_gives_its_tile_in_any_table(tmp_path, name, tile):
    table = normalize(tmp_path, f'kernel,m,n,k,latency_ms\n"{name}",64,64,64,1\n')
    assert tuple(map(table.rows.iloc[0].get, TILE)) == tile
    assert not table.warnings


def test_every_real_file_is_read_or_named(tmp_path, shared_data):
    read = {}
    for path in (shared_data / "formats").glob("*/*"):
        if not path.name.startswith("LICENSE"):
            device = "h100" if path.parent.name in ("cutlass", "hipblaslt") else None
            try:
                rows = normalize(tmp_path, path.read_bytes(), path.name, device=device).rows
                read[path.name] = rows["is_valid"].sum()
            except PipelineError as error:
                assert re.match(r"it is (an?|one|Trace).*(`|--like)", str(error)), path
    assert len(read) == 9
    assert (read["www.gemm.csv"], read["bf16_tuned_gemm.csv"]) == (1200, 112)

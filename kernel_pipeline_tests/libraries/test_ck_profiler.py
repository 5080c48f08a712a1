"""ckProfiler's summaries, run-time choices, type codes and CK Tile ops."""

import pytest

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.faults import kinds
from kernel_pipeline_tests.libraries.library_samples import perf, universal
from kernel_pipeline_tests.support import normalize

BEST = (
    "Best Perf for datatype = f16 ALayout =  RowMajor BLayout =  RowMajor M = 1000 N = 1000"
    " K = 1000 {} : {}\n"
)
SIZES = "2 1 {} 32 16 3 3 14 14 1 1 1 1 1 1 1 1"


def gemm(ms, tile):
    return f"{ms} ms, {2 / ms} TFlops, {6 / ms} GB/s, {universal(tile)}"


def classic(tile_m):
    return f"DeviceGroupedConvBwdWeight_Xdl_CShuffle<64, {tile_m}, 32, 4, Default, 8>"


def ck_tile(tile_m):
    return (
        f"GroupedConvolutionForwardKernel<2,Default,NHWGC,GKYXC,EmptyTuple,NHWGK,2,4,8,1,0,0,{tile_m}"
        ",32,64,4,1,1,16,16,32,bf16,bf16,MEMORY,Interwave,0,1,fp32,bf16,EmptyTuple,PassThrough>"
    )


def command(op, dtype=1, layout=1, batch=4):
    index_type = " 0" * ("fwd" in op)
    split = " -1" * ("bwd" in op)
    switches = f"{dtype} {layout}{index_type} 1 1 0 1"
    return f"+ ckProfiler grouped_conv_{op} {switches} {SIZES.format(batch)}{split} 2>&1\n"


def outcomes(rows):
    return kinds(rows["error"]).fillna("valid").tolist()


@pytest.mark.parametrize(("tile", "split"), [("64x64x64", 2), ("32x32x32", 4)])
def test_a_winner_that_is_only_in_the_summary_is_kept_unchecked(tmp_path, tile, split):
    text = f"Perf: {gemm(2, '32x32x32')}, KBatch 2\nError: Incorrect results!\n"
    text += f"Perf: {gemm(4, '32x64x32')}, KBatch 2\n"
    table = normalize(tmp_path, text + BEST.format(f"KBatch = {split}", gemm(0.5, tile)))
    assert outcomes(table.rows) == ["valid", "wrong result", "valid"]
    winner = table.rows.iloc[-1]
    assert winner["kernel_name"] == f"{universal(tile)}|KBatch={split}"
    assert (winner["latency_ms"], winner["tflops"]) == (0.5, 4)
    assert table.rows["verified"].isna().tolist() == [False, False, True]
    assert ["incomplete" in warning for warning in table.warnings] == [True]


@pytest.mark.parametrize("cut", [None, -9])
def test_a_winner_that_was_timed_again_is_no_new_row(tmp_path, cut):
    text = f"Perf: {gemm(2, '32x32x32')}\n" + BEST.format("", gemm(1.6, "32x32x32"))
    table = normalize(tmp_path, text[:cut])
    assert (len(table.rows), table.warnings) == (1, [])


def test_stream_ks_choices_are_spelt_alike_in_a_line_and_in_the_summary(tmp_path):
    text = f"Perf: {gemm(2, '32x32x32')}, Grid_size 76, streamk selection strategy1\n"
    text += BEST.format("Grid_size = 76 Stream-K selection strategy = 1", gemm(2, "32x32x32"))
    names = normalize(tmp_path, text).rows["kernel_name"].tolist()
    assert names == [universal("32x32x32") + "|Grid_size=76|streamk_sel=1"]


@pytest.mark.parametrize(("best", "times"), [(32, [0.5]), (64, [0.5, 0.25])])
def test_a_convolutions_summary_is_checked_too(tmp_path, best, times):
    text = command("bwd_weight") + f"Perf: {perf(0.5, classic(32))}, SplitK 2\n"
    text += f"Best configuration parameters:\nname: {classic(best)} (instance 7)\n"
    text += f"avg_time: {times[-1]}\ntflops: 1\nGB/s: 1, SplitK 2\n"
    rows = normalize(tmp_path, text).rows
    assert rows["latency_ms"].tolist() == times
    assert rows["kernel_name"].iloc[-1] == f"{classic(best)}|KBatch=2"


def test_an_automatic_split_is_one_setting_whatever_it_chose(tmp_path):
    text = "".join(
        command("bwd_weight", batch=batch)
        + "".join(
            f"Perf: {perf(0.5, classic(tile))}, SplitK {batch * tile} (best occupancy)\n"
            for tile in (32, 64)
        )
        for batch in (1, 2, 3)
    )
    names = normalize(tmp_path, text).rows["kernel_name"].tolist()
    assert names == [f"{classic(tile)}|KBatch=-1" for tile in (32, 64)] * 3


@pytest.mark.parametrize(
    ("op", "codes", "key"),
    [
        ("fwd", (8, 3), ("tf32", "ngchw_gkcyx")),
        ("bwd_data", (3, 2), ("tf32", "ngchw")),
        ("bwd_data", (2, 3), ("bf16", "ngchw_gkcyx")),
        ("bwd_weight", (6, 4), ("tf32", "ngchw_gkcyx")),
    ],
)
def test_newer_codes_are_named(tmp_path, op, codes, key):
    rows = normalize(tmp_path, command(op, *codes) + f"Perf: {perf(0.5, classic(32))}\n").rows
    assert rows[["dtype", "layout", "is_valid"]].values.tolist() == [[*key, True]]


@pytest.mark.parametrize(
    ("codes", "cause"), [((1, 9), "layout code 9"), ((12, 1), "dtype code 12")]
)
def test_an_unknown_code_founds_no_model(tmp_path, codes, cause):
    line = f"Perf: {perf(0.5, classic(32))}\n"
    with pytest.raises(PipelineError, match=cause):
        normalize(tmp_path, command("fwd", *codes) + line)
    table = normalize(tmp_path, command("fwd") + line + command("fwd", *codes) + line)
    assert outcomes(table.rows) == ["valid", "unreadable"]
    assert len(list(table.by_key())) == 1


def test_ck_tiles_forward_op_prints_no_rates_and_checks_afterwards(tmp_path):
    text = command("fwd_tile", 2) + f"Perf:   0.5 ms, {ck_tile(64)}\n"
    text += f"Perf:   0.25 ms, {ck_tile(128)}\n\tNumber of incorrect values: 9\n"
    text += "Error: Incorrect results! out[0]\nError: Incorrect results! out[1]\n"
    text += f"[Not supported] {ck_tile(256)}\n"
    table = normalize(tmp_path, text)
    assert outcomes(table.rows) == ["valid", "wrong result", "failed"]
    assert not table.warnings
    wanted = {"variant": "forward", "dtype": "bf16", "layout": "nhwgc", "N": 4, "K": 32, "C": 16}
    wanted |= {"Hi": 14, "tile_m": 64, "tile_k": 64, "vec_b": 4, "pipeline": "memory"}
    assert table.rows.iloc[0].to_dict().items() >= (wanted | {"verified": True}).items()


def test_ck_tiles_backward_ops_name_the_kernel_and_split_of_each_verdict(tmp_path):
    name = ck_tile(64).replace("Forward", "BackwardData")
    text = command("bwd_data_tile") + f"[Valid] Perf: 0.5 ms, {name} (instance 3), SplitK 1\n"
    text += f"\tError: Incorrect results!\n[Error] {name}, SplitK 2\n"
    text += f"[Not supported] {name}, SplitK 8\n\nBest configuration parameters:\n"
    text += f"\tname: {name} (instance 3)\n\tavg_time: 0.1, SplitK 2\n"
    rows = normalize(tmp_path, text).rows
    assert outcomes(rows) == ["valid", "wrong result", "failed"]
    assert rows["kernel_name"].tolist() == [name, f"{name}|KBatch=2", f"{name}|KBatch=8"]

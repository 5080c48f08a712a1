"""AITER's tables, read as AITER reads them. A row that cannot run would stop a server."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.exporting.cpp.header import header_picks
from kernel_pipeline_tests.exporting.helpers import SHAPES, assert_is_no_measurement, export, train
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.libraries.aiter_loader import Table, launches
from kernel_pipeline_tests.support import call

FLYDSL = (
    "flydsl_gemm{}_abf16_wbf16_bf16_t{}_split_k{}_block_m_warp1_block_n_warp2_block_k_warp1"
    "_async_copyTrue_b_to_ldsTrue_b_preshuffleFalse_c_to_ldsFalse_gfx942"
)
CALL = {"bias": False, "dtype": "torch.bfloat16", "outdtype": "torch.bfloat16"}
CALL |= {"scaleAB": False, "bpreshuffle": False}
# By table, its kernels' library, split and name. The choosiest are the fastest.
TABLES = {
    "bf16": [
        ("skinny", 0, "sol2"),
        ("flydsl", 3, FLYDSL.format(4, "16x128x64", 3)),
        ("asm", 4, "_ZN5aiter39bf16gemm_fp32bf16_tn_32x64_splitk_cleanE"),
        ("opus", 0, "opus_gemm_512x128x128x64_2x4_16x16x16_0x0x0"),
        ("flydsl", 1, FLYDSL.format(5, "64x64x128", 1)),
        ("asm", 1, "_ZN5aiter24bf16gemm_bf16_tn_256x256E"),
        ("torch", 0, "native"),
    ],
    "a8w8_blockscale_bpreshuffle": [
        ("asm", 7, "_ZN5aiter42fp8gemm_bf16_blockscale_BpreShuffle_32x128E"),
        ("ck", 0, "a8w8_blockscale_bpreshuffle_1x128x128_256x64x256x256_16x16_intrawave_v3"),
        ("ck", 0, "a8w8_blockscale_bpreshuffle_1x128x128_256x16x64x128_16x16_intrawave_v1"),
    ],
    "a8w8_bpreshuffle": [
        ("flydsl", 0, "flydsl_bpreshuflle_16x128x512_F8_F8_B16_0x3x0x1_default"),
        ("ck", 0, "a8w8_bpreshuffle_128x16x32x64_16x16_intrawave_v1"),
    ],
    "a4w4_blockscale": [
        (None, 8, "_ZN5aiter41f4gemm_bf16_per1x32Fp4_BpreShuffle_32x128E"),
        (None, 0, "a4w4_blockscale_256x64x128x256_16x16_intrawave_v3"),
        (None, 0, "a4w4_blockscale_256x32x64x64_16x16_intrawave_v1"),
    ],
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def shapes(count, seed):
    random = np.random.default_rng(seed)
    m = random.choice([1, 4, 16, 24, 48, 128, 1000, 4096, 8192], count)
    n, k = 64 * np.exp(random.uniform(0, np.log(160), (2, count))).astype(int)
    return [
        (1, 64, 64),
        (8192, 10240, 10240),
        *zip(m.tolist(), n.tolist(), k.tolist(), strict=True),
    ]


def tuned(name, problems):
    """Returns a tuner's file of all results, which has no row for a kernel that does not fit."""
    rows = []
    for m, n, k in problems:
        for place, (library, split, kernel) in enumerate(TABLES[name]):
            row = {"gfx": "gfx942", "cu_num": 304, "M": m, "N": n, "K": k}
            row |= CALL if name == "bf16" else {}
            row |= {"q_dtype_w": "torch.float8_e4m3fnuz"} if name == "a8w8_bpreshuffle" else {}
            row |= {"libtype": library} if library else {}
            row |= {"solidx" if name == "bf16" else "kernelId": place, "splitK": split}
            row |= {"us": (5 + m * n * k / 1e8) * (1 + place / 4), "kernelName": kernel}
            if launches(row, m, n, k) and not (library == "skinny" and k > 256):
                rows.append(row | {"tflops": 1, "bw": 1, "errRatio": 0.0})
    return pd.DataFrame(rows)


def ask(problems):
    pd.DataFrame(problems, columns=[*"MNK"]).to_csv("listed.csv", index=False)
    return {"problems": "listed.csv"}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_every_row_is_found_and_runs_each_call_that_it_serves(stored, name):
    timed = shapes(70, 0)
    stored(train, tuned(name, timed).to_csv(index=False), f"{name}_tuned_gemm.csv")
    listed = [*shapes(150, 1), *((m + 7, n, k) for m, n, k in timed), (8192, 8192, 768)]
    called = export("aiter", **ask(listed))
    assert called.code == 0, called.err
    table, written = Table("out.txt"), pd.read_csv("out.txt")
    assert len(written) > 100 and written["kernelName"].nunique() > 1
    for m, n, k in written[[*"MNK"]].to_numpy().tolist():
        assert table.find(m, n, k)["M"] == m
        for served in {*range(1, 40), m // 2 + 1, max(m - 1, 1), m, 4 * m, 65536}:
            row = table.find(served, n, k)
            assert not row or launches(row, served, n, k), (served, n, k, row)
            assert not row or "opus" not in row["kernelName"] or served <= 8192


def test_select_obeys_the_same_rules(stored):
    stored(train, tuned("bf16", shapes(70, 0)).to_csv(index=False), "bf16_tuned_gemm.csv")
    selector = Selector.load()
    for m, n, k in shapes(40, 2):
        for pick in selector.rank({"m": m, "n": n, "k": k}):
            library, split, name = TABLES["bf16"][pick.parameters["solidx"]]
            row = {"libtype": library, "splitK": split, "kernelName": name}
            assert library == "opus" or launches(row, m, n, k)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_so_does_the_header(stored):
    stored(train, tuned("bf16", shapes(70, 0)).to_csv(index=False), "bf16_tuned_gemm.csv")
    assert call("export", "--format", "cpp", "--force", "--output", "picks.hpp").code == 0
    selector, listed = Selector.load(), shapes(60, 3)
    fields = selector.read_problems(pd.DataFrame(listed, columns=[*"mnk"]))
    picks, _ = header_picks(Path("picks.hpp"), fields, selector.features.op)
    for (m, n, k), pick in zip(listed, picks, strict=True):
        assert pick in [ranked.kernel for ranked in selector.rank({"m": m, "n": n, "k": k})]


def test_a_problem_out_of_range_is_left_to_the_library_and_counted(stored):
    stored(train, tuned("bf16", shapes(70, 0)).to_csv(index=False), "bf16_tuned_gemm.csv")
    stderr = export("aiter", **ask([(1, 64, 64), (100, 640, 640), *[(20000, 64, 64)] * 2])).err
    assert "2 picks, 1 measured and 1 predicted" in stderr
    assert "1 problem left to the library" in stderr
    assert Table("out.txt").find(20000, 64, 64) is None
    assert "no pick to write" in export("aiter", **ask([(20000, 64, 64)])).err


@pytest.mark.parametrize("how", ["files", "folder", "installed"])
@pytest.mark.usefixtures("good_models")
def test_the_rows_that_aiter_ships_stay(stored, monkeypatch, tmp_path, how):
    stored(train, tuned("bf16", shapes(30, 0)).to_csv(index=False))
    (models := Path("aiter/configs/model_configs")).mkdir(parents=True)
    files = [Path("aiter/configs/bf16_tuned_gemm.csv"), models / "a_bf16_tuned_gemm.csv"]
    tuned("bf16", [(100, 640, 640), (1, 64, 64)]).query("libtype == 'torch'").to_csv(
        files[0], index=False
    )
    older = tuned("bf16", [(7, 77, 777)]).drop(columns="gfx")
    older.to_csv(files[1], index=False)
    (models / "a_bf16_untuned_gemm.csv").write_text("M,N,K\n1,2,3\n")
    flags = {"files": ["--like", files[0], "--like", files[1]], "folder": ["--like", "aiter"]}
    if how == "installed":
        Path("aiter/__init__.py").write_text("raise SystemExit")
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    listed = ask([(100, 640, 640), (1, 64, 64), (64, 1280, 640)])
    for _ in "12":  # the second time, over a file with measured rows
        called = export("aiter", *flags.get(how, ()), **listed)
        assert called.code == 0 and "2 rows kept" in called.err
    table = Table("out.txt")
    assert table.find(7, 77, 777)["us"] == older["us"].item()
    assert table.find(100, 640, 640)["libtype"] == "torch"  # its timing outranks a prediction
    assert table.find(1, 64, 64)["libtype"] == "skinny"
    assert table.find(64, 1280, 640)
    if how != "installed":
        assert "would be lost" in export("aiter", **listed).err
        assert "hides all the rows that AITER ships" in export("aiter", output="new", **listed).err


def test_only_a_faster_timing_outranks_a_row_that_serves_the_problem(workspace):
    timed = [(64, 640, 640), (64, 1280, 640), (64, 1920, 640)]
    train(workspace, tuned("bf16", [*shapes(30, 0), *timed]).to_csv(index=False))
    shipped = tuned("bf16", [*timed[:2], (128, 640, 1280)]).query("libtype == 'torch'")
    shipped.assign(us=[1.5, 900.5, 900.5]).to_csv("like.csv", index=False)
    export("aiter", "--like", "like.csv", **ask([*timed, (100, 640, 1280)]))
    rows = [Table("out.txt").find(*shape) for shape in (*timed, (100, 640, 1280))]
    assert [row["libtype"] == "torch" for row in rows] == [True, False, False, True]
    assert rows[2]["us"] == pytest.approx(tuned("bf16", timed[2:])["us"].min(), 1e-3)


def test_an_fp8_row_does_not_take_over_the_int8_kernel_of_its_sizes(workspace):
    header = "gfx,cu_num,M,N,K,q_dtype_w,kernelId,splitK,us,kernelName\n"
    row = "gfx942,304,{},512,512,torch.{},{},0,{},a8w8_rowwise_256x{}x64x64_intrawave_v1\n"
    fp8 = (row.format(m, "float8_e4m3fnuz", 1, 5.5, 16) for m in (16, 64))
    train(workspace, header + "".join(fp8))
    Path("like.csv").write_text(header + row.format(64, "int8", 2, 9.5, 64))
    export("aiter", "--like", "like.csv", **ask([(16, 512, 512), (64, 512, 512)]))
    assert pd.read_csv("out.txt")[["M", "kernelId"]].to_numpy().tolist() == [[64, 2], [16, 1]]


@pytest.mark.usefixtures("without_jobs")
def test_no_row_from_aiters_own_tables_breaks_a_rule(shared_data):
    cases = shared_data.parent / "cases" / "contracts" / "C1"
    if not cases.is_dir():
        pytest.skip("AITER's own rows are absent")
    call("run", cases / "bf16_tuned_gemm.csv", "--device", "mi355x", "--no-validate")
    assert export("aiter", problems=cases / "bf16_untuned_gemm.csv").code == 0
    rows = pd.read_csv("out.txt").to_dict("records")
    assert len(rows) > 500
    assert all(launches(row, row["M"], row["N"], row["K"], row["bias"]) for row in rows)


def test_aiter_rows_are_unique_and_run_for_the_smaller_m_that_they_serve(workspace, tmp_path):
    rows = [
        f"gfx942,304,{m},1024,512,ck,{index},0,{us},{samples.aiter_name(tile)},1,1,{error}\n"
        for m, error_of_first in ((48, 0), (40, 0.5), (24, 0))
        for index, tile, us, error in ((0, "32x32x32", 5, error_of_first), (1, "32x32x64", 6, 0))
    ]
    train(workspace, samples.aiter(40) + "".join(rows))
    assert Selector.load().best(SHAPES[0]).parameters["kernelId"] == 0
    assert "picks like those 1 predicted reached" in export("aiter").err
    path = tmp_path / "out.txt"
    assert path.read_text().startswith(samples.AITER_HEADER + "\n")
    for m in (40, 48):
        assert Table(path).find(m, 1024, 512)["kernelId"] != 0
    row = Table(path).find(*SHAPES[1].values())
    pick = Selector.load().best(SHAPES[1])
    assert (row["kernelName"], row["splitK"]) == (pick.kernel, 0)
    assert_is_no_measurement(path)

    pd.DataFrame([SHAPES[0] | {"m": 24}]).to_csv("odd.csv", index=False)
    export("aiter", problems="odd.csv")  # nothing is rounded up to 24
    assert Table(path).find(24, 1024, 512)["kernelId"] == 0
    (tmp_path / "like.csv").write_text(samples.aiter(1).replace(",ck,", ",ck,1"))
    assert "another build" in export("aiter", "--like", "like.csv").err
    (tmp_path / "like.csv").write_text(samples.aiter(1).replace("scale", "scale_bpreshuffle"))
    assert "no tuned table of these kernels" in export("aiter", "--like", "like.csv").err


def test_aiter_gives_a_call_only_a_kernel_that_ran_with_its_weights_and_output(workspace, tmp_path):
    header = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle"

    def problem(m, bias, out, shuffled):
        return f"{m},64,64,{bias},torch.bfloat16,torch.{out},False,{shuffled}"

    timed = [
        f"{problem(m, False, out, shuffled)},asm,{index},0,{index + 1},bf16gemm_{index}x64\n"
        for m in (3, 5, 7)
        for index, out, shuffled in (
            (1, "bfloat16", True),
            (2, "bfloat16", False),
            (3, "float32", False),
        )
    ]
    train(workspace, f"{header},libtype,solidx,splitK,us,kernelName\n" + "".join(timed))
    listed = [
        (3, False, "float32", False),
        (3, False, "bfloat16", False),
        (4, False, "bfloat16", False),
    ]
    listed += [(4, False, "bfloat16", True), (4, True, "bfloat16", False)]
    (tmp_path / "untuned.csv").write_text("\n".join([header, *(problem(*row) for row in listed)]))
    stderr = export("aiter", problems="untuned.csv").err
    assert "line 6: its bias is True" in stderr and "2 measured" in stderr
    table = pd.read_csv("out.txt")
    assert table["solidx"].tolist() == [3, 2, 2, 1]
    assert table[header.split(",")].equals(pd.read_csv("untuned.csv")[:4])

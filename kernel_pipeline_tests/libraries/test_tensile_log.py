"""Tensile's console log. No figure here is a measurement."""

import gzip

import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.libraries.hipblaslt.tensile import problem_type
from kernel_pipeline_tests.libraries import library_samples as samples
from kernel_pipeline_tests.support import catch_up, normalize

START = "run,problem-progress,solution-progress,operation,problem-sizes"
END = "solution,validation,time-us,gflops,empty,num-cus,enqueue-time"
HEADER = f"{START},{END}"
LITE_HEADER = f"{START},bias-type,factor-dim,activation-type,{END}"
BANNER = ["#  Tensile v4.43.0", "# Detected local GPU with ISA: gfx942"]
BATCHED = "Contraction_l_Ailk_Bjlk_Cijk_Dijk"


def name(tile, types="HHS_BH"):
    return f"Cijk_Ailk_Bjlk_{types}_MT{tile}_SN_GSU2_K1_WG16_16_1"


def row(tile, us, verdict="PASSED", sizes="512,256,1,128", *, problem=0, lite="", op=BATCHED):
    return f'0,{problem}/9,1/9,{op},"({sizes})",{lite}{name(tile)},{verdict},{us},1,,304,2026-01-01'


def skipped(tile, problem=0):
    return f"0,{problem}/9,2/9,Solution Skipped (slow or doing restoration): {name(tile)}"


def log(*lines):
    return "\n".join(lines) + "\n"


def sample(problems=3):
    lines = [*BANNER, LITE_HEADER]
    for place, ((m, n, k), kernels) in enumerate(samples.runs(problems)):
        about = {"sizes": f"{m},{n},1,{k}", "problem": place, "lite": "Float,0,None,"}
        lines.append(skipped("16x16x16", place))
        lines += [row(tile, f"{ms * 1e3:.6g}", **about) for _, tile, ms in kernels]
        lines += [row("256x256x64", kernels[0][2] * 100, "FAILED", **about), "++++++++"]
    return log(*lines)


def test_each_verdict_has_its_meaning(tmp_path):
    verdicts = [("PASSED", 20), ("NO_CHECK", 30.5), ("FAILED", 5), ("FAILED", "nan")]
    verdicts += [("INVALID", "nan"), ("DID_NOT_SATISFY_ASSERTS", "-nan"), ("NO_CHECK", "-nan")]
    lines = [row(f"{16 * i}x32x32", us, word) for i, (word, us) in enumerate(verdicts, 1)]
    rows = normalize(tmp_path, log(HEADER, *lines)).rows
    assert rows["latency_ms"].tolist()[:3] == pytest.approx([0.02, 0.0305, 0])
    kinds = [error.partition(":")[0] for error in rows["error"][2:]]
    assert kinds == ["wrong result", "wrong result", "failed", "failed", "not measured"]
    assert rows["verified"].tolist() == [True, pd.NA, False, False, pd.NA, pd.NA, pd.NA]


def test_a_log_has_the_key_and_the_times_of_the_csv(tmp_path):
    from_log, from_csv = normalize(tmp_path, sample()), normalize(tmp_path, samples.tensile())
    assert not from_log.warnings
    assert [key for key, _ in from_log.by_key()] == [key for key, _ in from_csv.by_key()]
    timed = from_log.rows[from_log.rows["is_valid"]]
    columns = ["kernel_name", *"mnk", "batch_count"]
    assert timed[columns].values.tolist() == from_csv.rows[columns].values.tolist()
    assert [*timed["latency_ms"]] == pytest.approx([*from_csv.rows["latency_ms"]], rel=1e-3)


def test_each_step_has_its_own_header_and_numbers_its_own_problems(tmp_path):
    text = log(
        *(HEADER, skipped("16x16x16"), row("32x32x32", 10, sizes="64,32,4,16")),
        f"Loading TensileLibrary_{BATCHED}.co, and more",
        *(LITE_HEADER, row("32x32x32", 11, lite="BFloat16,1,Gelu,"), skipped("16x16x16")),
        row("32x32x32", 12, problem=1, lite="None,,None,"),
        HEADER.replace(",", ", "),
        row("32x32x32", 13, sizes="8,16,24", op="Contraction_k_Aik_Bjk_Cij_Dij"),
    )
    table = normalize(tmp_path, text)
    rows = table.rows
    assert rows[[*"mnk", "batch_count"]].values.tolist() == (
        [[64, 32, 16, 4]] * 2 + [[512, 256, 128, 1]] * 3 + [[8, 16, 24, 1]]
    )
    assert (rows["latency_ms"] * 1e3).tolist() == pytest.approx([0, 10, 11, 0, 12, 13])
    assert rows.loc[3, ["bias_type", "factor_dim", "activation"]].tolist() == ["bf16", 1, "gelu"]
    assert len(rows.drop_duplicates(table.problem_columns)) == 4


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
def test_the_header_may_lie_far_below_any_sign_of_tensile(tmp_path, pack):
    build = "".join(f"compiling kernel {number}, please wait\n" for number in range(30_000))
    assert len(normalize(tmp_path, pack(build + sample())).rows) == 33


def test_the_device_comes_from_the_log(tmp_path):
    assert set(normalize(tmp_path, sample(), device=None).rows["device"]) == {"mi300x"}
    with pytest.raises(PipelineError, match="the file says gfx942, 304 CUs"):
        normalize(tmp_path, sample(), device="mi350x")
    two_cards = sample().replace("# Det", "# Detected local GPU with ISA: gfx1012\n# Det")
    assert set(normalize(tmp_path, two_cards).rows["arch"]) == {"gfx942"}


def test_what_is_no_whole_row_of_a_gemm_is_left_out_in_one_warning(tmp_path):
    text = log(
        *(HEADER, row("32x32x32", 10), row("32x64x32", 12)),
        row("32x32x32", 1, sizes="(512,256,1,128),(8,8,1,8)"),
        row("32x32x32", 1, op="Contraction_kl_Aikl_Bjkl_Cij_Dij"),
        row("32x32x32", 1).replace("_SN", "warning: low memory, retrying"),
        row("32x32x32", 123).partition("3,1,,")[0],
    )
    table = normalize(tmp_path, text)
    assert table.rows["latency_ms"].tolist() == [0.01, 0.012]
    assert table.warnings == [
        "left out 2 rows of a grouped GEMM, or of another op than a GEMM (line 4, 5);"
        " 2 rows cut off or mixed with other output (line 6, 7)"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log(row("32x32x32", 10)), "1 row with no header"),
        (log(*BANNER, HEADER), "no measurements"),
        (log(HEADER, row("8x8x8", 1, "FAILED").replace("_SN", "oops\n")), "cannot be matched"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(tmp_path, text, cause):
    with pytest.raises(PipelineError, match=cause):
        normalize(tmp_path, text)


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ("HHS_BH_Bias_HAS_SAV_UserArgs", ("fp16", "", "")),
        ("BSS_BH", ("bf16", "fp32", "")),
        ("HBH", ("fp16", "", "")),
        ("SB", ("fp32", "", "")),
        ("S_MX_B", ("tf32", "", "")),
        ("4xi8BH", ("int8", "", "")),
        ("I8II_BH", ("int8", "int32", "")),
        ("F8NBS_STA_BH_SABV", ("fp8", "bf16", "sta+sabv")),
        ("F8B8HS_BH", ("fp8_bf8", "fp16", "")),
        ("F8H_HHS_BH", ("fp8_fp16", "fp16", "")),
        ("B6SS_BH", ("bf6", "fp32", "")),
    ],
)
def test_a_name_says_what_its_kernel_computes(types, expected):
    fields = problem_type(name("32x32x32", types))
    assert tuple(fields.get(field, "") for field in ("dtype", "out_dtype", "options")) == expected


def test_a_log_ends_in_a_model_that_never_picks_the_wrong_kernel(workspace):
    (workspace.inbox / "tensile.log").write_text(sample(40))
    catch_up(workspace)
    selector = Selector.load()
    assert selector.key == "gemm_universal.fp16.crc.mi300x.tensile"
    assert selector.figures["mean"] > 0.9
    picks = [pick.kernel for pick in selector.rank({"m": 1024, "n": 2048, "k": 512})]
    assert picks
    assert name("256x256x64") not in picks

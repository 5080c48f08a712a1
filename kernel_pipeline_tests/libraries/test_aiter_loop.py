"""From the misses in a server's log, through AITER's tuners, back to a table."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.libraries.aiter.commands import profile_file, tuner_command, untuned_tables
from kernel_pipeline.libraries.picks import PicksRequest, Tally, ranked_problems
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.pipeline.select import read_candidates
from kernel_pipeline.problems.routing import part_for_model
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline_tests.exporting.helpers import export, train
from kernel_pipeline_tests.libraries.aiter_loader import MoeTable, Table
from kernel_pipeline_tests.libraries.test_aiter_moe import FP8, LAYER, profile
from kernel_pipeline_tests.stand_ins import aiter_tuner as tuner
from kernel_pipeline_tests.support import call, catch_up, normalize

EXAMPLE = Path(__file__).parents[2] / "examples" / "aiter"
BF16_CALL = "dtype='{}' otype='torch.bfloat16' bias={}, scaleAB={}, bpreshuffle=False"
BF16_CELLS = {"bias": False, "dtype": "torch.bfloat16", "outdtype": "torch.bfloat16"}
BF16_CELLS |= {"scaleAB": False, "bpreshuffle": False, "libtype": "triton", "solidx": 0}
MOE_KEY = (
    "'gfx942', 304, 64, 4096, 512, 64, 4, <ActivationType.Silu: 0>, 'torch.bfloat16',"
    f" '{FP8}', '{FP8}', 'QuantType.per_Token', True, False"
)
MOE_MISS = f"[aiter] [fused_moe] using 2stage default for ({MOE_KEY}) \n"


def miss(file, more="", batch=""):
    return (
        f"(Worker pid=9) [aiter] shape is {batch}M:32, N:1024, K:512{more}, not found tuned config"
        f" in {file}, will use default config!\n"
    )


# By model: its miss, its kernels' series, its table's other cells, and its tuner's list.
TABLES = {
    "gemm_universal.fp8": (
        miss("/c/a8w8_tuned_gemm.csv", f", q_dtype_w:{FP8}"),
        ("a8w8_rowwise", {"q_dtype_w": FP8}),
        ("a8w8_untuned_gemm.csv", f"M,N,K,q_dtype_w\n32,1024,512,{FP8}\n"),
    ),
    "gemm_universal.bpreshuffle.int8": (
        miss("/c/a8w8_bpreshuffle_tuned_gemm.csv", ", q_dtype_w:torch.int8"),
        ("a8w8_bpreshuffle", {"q_dtype_w": "torch.int8"}),
        ("a8w8_bpreshuffle_untuned_gemm.csv", "M,N,K,q_dtype_w\n32,1024,512,torch.int8\n"),
    ),
    "gemm_universal.blockscale.fp8": (
        miss("/a4w4_blockscale_tuned_gemm/my_a8w8_blockscale_tuned_gemm.csv"),
        ("a8w8_blockscale", {}),
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n32,1024,512\n"),
    ),
    "gemm_universal.blockscale_bpreshuffle.fp8": (
        miss("/c/a8w8_blockscale_bpreshuffle_tuned_gemm.csv"),
        ("a8w8_blockscale_bpreshuffle", {}),
        ("a8w8_blockscale_bpreshuffle_untuned_gemm.csv", "M,N,K\n32,1024,512\n"),
    ),
    "gemm_universal.fp4": (
        miss("/c/a4w4_blockscale_tuned_gemm.csv"),
        ("a4w4_blockscale", {}),
        ("a4w4_blockscale_untuned_gemm.csv", "M,N,K\n32,1024,512\n"),
    ),
    "gemm_universal.bf16": (
        miss("/c/any.csv", " " + BF16_CALL.format("torch.bfloat16", False, False)),
        ("auto", BF16_CELLS),
        (
            "bf16_untuned_gemm.csv",
            "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
            "32,1024,512,False,torch.bfloat16,torch.bfloat16,False,False\n",
        ),
    ),
    "gemm_universal.tuned_gemm.fp8": (
        miss("/c/any.csv", " " + BF16_CALL.format(FP8, False, True)),
        ("auto", BF16_CELLS | {"dtype": FP8, "scaleAB": True}),
        ("bf16_untuned_gemm.csv", f"32,1024,512,False,{FP8},torch.bfloat16,True,False\n"),
    ),
    "batched_gemm.int8": (
        miss("CKGEMM", batch="B:4, "),
        ("a8w8_batched_rowwise", {"B": 4}),
        ("a8w8_untuned_batched_gemm.csv", "B,M,N,K\n4,32,1024,512\n"),
    ),
    "batched_gemm.bf16": (
        miss("CKGEMM", " dtype is bf16", "B:4, "),
        ("bf16_batched", {"B": 4}),
        ("bf16_untuned_batched_gemm.csv", "B,M,N,K\n4,32,1024,512\n"),
    ),
    "batched_gemm.blockscale.fp8": (
        "[aiter] shape is B:4, M:32, N:1024, K:512, not found tuned/padded config in /c/x.csv, the"
        " caller will fall back!\n",
        ("opus_bmm_a8w8_mxscale", {"B": 4}),
        ("batched_gemm_a8w8_blockscale_mxscale_untuned.csv", "B,M,N,K\n4,32,1024,512\n"),
    ),
}
KEYS = [*(f"{model}.rcr.mi300x.aiter" for model in TABLES), "fused_moe.bf16.mi300x.aiter"]
LOG = "INFO starting, with m, n\n" + "".join(line for line, *_ in TABLES.values()) + MOE_MISS


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("server.log").write_text(LOG)


def tuned_table(model):
    series, cells = TABLES[model][1]
    index = {} if "solidx" in cells else {"kernelId": 1}
    result = {"splitK": 0, "us": 7.5, "kernelName": f"{series}_256x16x64x128_intrawave_v1"}
    shapes = ({"M": m, "N": 1024, "K": 512} for m in (1, 16, 128))
    rows = (tuner.DEVICE | shape | cells | index | result for shape in shapes)
    return pd.DataFrame(rows).to_csv(index=False)


def train_on_every_table(workspace):
    (folder := workspace.inbox / "mi300x").mkdir(exist_ok=True)
    for number, model in enumerate(TABLES):
        (folder / f"{number}.csv").write_text(tuned_table(model))
    train(workspace, profile([LAYER]).to_csv(index=False))


def listed(text):
    Path("other.log").write_text(text)
    return call("workload", "other.log")


def ranked(workspace, key, path):
    selector = Selector.load(key)
    problems = part_for_model(selector.reader, read_problems(Path(path)))
    exporter = Exporter(workspace, selector, read_candidates(selector, [], workspace, print))
    request = PicksRequest([exporter.answering(problems)], workspace.settings)
    return list(ranked_problems(request, Tally(0), None))


def run_tuner(table, path):
    (script := Path("checkout", table.script)).parent.mkdir(parents=True, exist_ok=True)
    script.symlink_to(tuner.__file__)
    path.write_text(table.text)
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"AITER_ROOT": "checkout", "PATH": search_path}
    subprocess.run(["sh", "-c", tuner_command(table, path)], env=environment, check=True)
    return profile_file(path)


def test_each_miss_goes_to_the_model_of_its_table_also_from_a_saved_workload(stored):
    stored(train_on_every_table)
    saved = call("workload", "server.log", "--output", "w.csv")
    assert saved.code == 0 and "warning" not in saved.err
    for problems in ("server.log", "w.csv"):
        selected = call("select", "--problems", problems)
        assert (selected.code, selected.table["model"].tolist()) == (0, KEYS)
        for place, key in enumerate(KEYS):
            part = part_for_model(Selector.load(key).reader, read_problems(Path(problems)))
            assert part.positions == [place]
        for key in (KEYS[0], KEYS[2], KEYS[-1]):
            flags = ["--model", key, "--problems", problems, "--limit", 1, "--force"]
            assert call("sweep", "--shortlist", *flags, "--pairs", "p.csv").code == 0
            assert len(pd.read_csv("p.csv")) == 1


def test_python_refuses_another_tables_variant_too(stored):
    stored(train_on_every_table)
    with pytest.raises(PipelineError, match="its variant is blockscale"):
        Selector.load(KEYS[0]).best({"m": 32, "n": 1024, "k": 512, "variant": "blockscale"})


def test_an_export_is_of_one_table_which_a_like_file_may_choose(stored):
    stored(train_on_every_table)
    assert "name one with --model" in export("aiter", problems="server.log").err
    for number, model in enumerate(list(TABLES)[:-1]):
        Path("like.csv").write_text(tuned_table(model))
        called = export(
            "aiter", "--like", "like.csv", problems="server.log", output=f"{number}.csv"
        )
        assert called.code == 0, called.err
        written = pd.read_csv(f"{number}.csv")
        assert set(written["M"]) == {1, 16, 32, 128} and written["kernelName"].nunique() == 1
    export("aiter", "--model", "fused_moe", problems="server.log")
    assert MoeTable("out.txt").find(LAYER, 40)
    Path("like.csv").write_text(tuned_table("gemm_universal.bpreshuffle.int8"))
    refused = export("aiter", "--like", "like.csv", "--model", KEYS[0], problems="server.log")
    assert "no tuned table of these kernels" in refused.err


def test_a_miss_with_a_bias_gets_no_pick_from_timings_without_one(stored):
    stored(train_on_every_table)
    Path("bias.log").write_text(miss("x", " " + BF16_CALL.format("torch.bfloat16", True, False)))
    assert "its bias is" in call("select", "--problems", "bias.log").err


def test_a_log_counts_its_lines_however_they_are_wrapped():
    line = TABLES["gemm_universal.bf16"][0]
    hit = "[aiter] shape is M:8, N:8, K:8, found padded_M: 16, N:8, K:8 is tuned in x.csv!\n"
    older_moe = MOE_MISS.replace("'gfx942', ", "").replace(
        "<ActivationType.Silu: 0>", "'ActivationType.Silu'"
    )
    tuned_moe = MOE_MISS.replace("default", "(kernelName1='a', kernelName2='b')")
    lines = [hit, line.strip(), line, f'{{"log": "{line.strip()}\\n"}}\n', MOE_MISS, older_moe]
    listing = listed("".join([*lines, tuned_moe, line.replace(" ", "\xa0")]))
    assert (listing.code, listing.table["count"].tolist()) == (0, [4, 2])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (miss("/c/picks.csv"), "picks.csv does not tell which of AITER's tables"),
        (miss("/c/a8w8_blockscale_bpreshuffle_tuned_gemm.csv")[:-50], "cut off"),
        (MOE_MISS[:-9], "cut off"),
        (miss("/c/a8w8_tuned_gemm.csv", ", q_dtype_w:8"), "q_dtype_w"),
    ],
)
def test_a_line_that_leaves_its_problem_open_is_an_error(line, cause):
    listing = listed(MOE_MISS + line)
    assert (listing.code, len(listing.table)) == (1, 1)
    assert "line 2" in listing.err and cause in listing.err


def test_a_log_is_no_file_of_timings(tmp_path):
    with pytest.raises(PipelineError, match=r"AITER's messages.*`workload`"):
        normalize(tmp_path, LOG, "server.log")


def test_each_table_gets_its_tuners_own_list(stored):
    workspace = stored(train_on_every_table)
    problems = [problem for key in KEYS for problem in ranked(workspace, key, "server.log")]
    tables = untuned_tables(problems * 2)
    expected = {"untuned_fmoe.csv": pd.DataFrame([LAYER | {"token": 64}]).to_csv(index=False)}
    for *_, (name, text) in TABLES.values():
        expected[name] = expected.get(name, "") + text
    assert {name: table.text for name, table in tables.items()} == expected
    assert [name for name, table in tables.items() if "--preshuffle" in table.flags] == [
        "a8w8_blockscale_bpreshuffle_untuned_gemm.csv"
    ]
    with pytest.raises(PipelineError, match="colon"):
        tuner_command(tables["untuned_fmoe.csv"], Path("a:b/untuned_fmoe.csv"))


@pytest.mark.parametrize("key", [KEYS[2], KEYS[3], KEYS[-1]])
def test_the_tuners_profile_goes_to_the_model_that_asked_for_it(stored, tmp_path, key):
    workspace = stored(train_on_every_table)
    ((name, table),) = untuned_tables(ranked(workspace, key, "server.log")).items()
    (folder := Path("-it's $HOME")).mkdir()
    timings = run_tuner(table, folder / name)
    assert len(pd.read_csv(timings)) > 3 and len(list(folder.iterdir())) == 3
    rows = normalize(tmp_path, timings.read_text(), timings.name).rows
    parts = rows.reindex(columns=["op_type", "variant", "dtype"]).drop_duplicates()
    assert key.startswith(".".join(parts.squeeze().dropna()) + ".")


def test_a_kernel_that_failed_with_no_name_is_known_by_its_number(tmp_path):
    shapes = ({"M": 16, "N": 512, "K": k} for k in (384, 4096))
    timed = pd.DataFrame(row for s in shapes for row in tuner.gemm_candidates(s, splits=False))
    rows = normalize(tmp_path, timed.to_csv(index=False)).rows
    assert rows["kernel_name"].nunique() == len(tuner.TILES) and not rows["is_valid"].all()


def test_the_example_ends_with_the_tuners_winners_among_the_old_rows(workspace):
    log, shipped = EXAMPLE / "server.log", EXAMPLE / "made_up_tuned_gemm.csv"
    train(workspace, shipped.read_text(), shipped.name)
    ((name, table),) = untuned_tables(ranked(workspace, KEYS[2], log)).items()
    run_tuner(table, Path(name)).rename(workspace.inbox / "mi300x" / "profile.csv")
    catch_up(workspace)
    called = export("aiter", "--like", shipped, problems=log)
    assert "12 picks, 12 measured" in called.err
    assert Path("out.txt").read_text().startswith(shipped.read_text())
    for shape in pd.read_csv(io.StringIO(table.text)).to_dict("records"):
        assert not Table(shipped).find(*shape.values())
        assert Table("out.txt").find(*shape.values())["M"] == shape["M"]


def test_every_cell_of_a_users_gemm_table_survives(workspace):
    shipped = pd.read_csv(EXAMPLE / "made_up_tuned_gemm.csv")
    tile = shipped.head(1).assign(M=8, N=2560, K=5120, libtype="cktile", us=0.5)
    tile["kernelName"] = "a8w8_blockscale_cktile_16x128x256_1x4x1_intrawave"
    train(workspace, pd.concat([shipped, tile]).to_csv(index=False))
    old = pd.concat([shipped, shipped.head(1), shipped.assign(cu_num=80)])
    old = old.drop(columns=["gfx", "libtype"]).assign(note=' tuned, by "me"; 1.50')
    old.to_csv("mine.csv", index=False)
    assert export("aiter", "--like", "mine.csv", problems=EXAMPLE / "server.log").code == 0
    assert Path("out.txt").read_text().startswith(Path("mine.csv").read_text())
    assert Table("out.txt").find(32, 2560, 5120) and "cktile" not in Path("out.txt").read_text()
    old.assign(us=range(len(old))).to_csv("mine.csv", index=False)
    refused = export("aiter", "--like", "mine.csv", problems=EXAMPLE / "server.log")
    assert "several rows for M=1, N=1536, K=7168" in refused.err

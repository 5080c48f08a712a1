"""AITER's MoE table, read as AITER reads it."""

from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline_tests.exporting.helpers import assert_is_no_measurement, export, train
from kernel_pipeline_tests.libraries.aiter_loader import MoeTable
from kernel_pipeline_tests.stand_ins import aiter_tuner as tuner

FP8 = "torch.float8_e4m3fnuz"
LAYER = {"token": 1, "model_dim": 4096, "inter_dim": 512, "expert": 64, "topk": 4}
LAYER |= {"act_type": "ActivationType.Silu", "dtype": "torch.bfloat16", "q_dtype_a": FP8}
LAYER |= {"q_dtype_w": FP8, "q_type": "QuantType.per_Token", "use_g1u1": 1, "doweight_stage1": 0}
NARROW = LAYER | {"inter_dim": 384}
GELU = LAYER | {"act_type": "ActivationType.Gelu"}
TOKENS = (1, 4, 16, 256, 1024, 4096, 32768)
ONE_STAGE = {"kernelName1": "_ZN5aiter45fmoe_bf16_pertokenFp8_g1u1_vs_silu_1tg_32x256E", "us2": 0}
ONE_STAGE |= {"kernelName2": "", "block_m": 32, "run_1stage": 1, "flat": 1, "us1": 2.5, "us": 2.5}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def profile(layers=(LAYER, NARROW, GELU), tokens=TOKENS):
    problems = (layer | {"token": token} for layer in layers for token in tokens)
    return pd.DataFrame(row for problem in problems for row in tuner.moe_candidates(problem))


def train_on_profile(workspace):
    timed = profile()
    one_stage = timed.head(1).assign(**ONE_STAGE)
    train(workspace, pd.concat([timed, one_stage]).to_csv(index=False), "profile_fmoe.csv")


def ask(*problems):
    rows = [layer | {"token": token} for layer, token in problems]
    pd.DataFrame(rows).to_csv("untuned_fmoe.csv", index=False)
    return {"problems": "untuned_fmoe.csv"}


def test_a_row_is_found_by_its_padded_tokens_and_is_one_that_ran_its_layer(stored):
    stored(train_on_profile)
    listed = [(LAYER, 1), (LAYER, 200), (LAYER, 256), (LAYER, 48), (NARROW, 2000), (NARROW, 50000)]
    called = export("aiter", **ask(*listed))
    assert called.code == 0 and "5 picks, 3 measured and 2 predicted" in called.err
    table = MoeTable("out.txt")
    rows = [table.find(*problem) for problem in listed]
    assert [row["token"] for row in rows] == [1, 256, 256, 64, 2048, 32768]
    assert (rows[0]["run_1stage"], rows[0]["flat"]) == (1, 1) and pd.isna(rows[0]["kernelName2"])
    kernel = ["kernelName1", "kernelName2", "block_m"]
    for (layer, _), row in zip(listed[1:], rows[1:], strict=True):
        assert [row[name] for name in kernel] in profile([layer])[kernel].to_numpy().tolist()
    assert rows[1]["us"] == pytest.approx(profile([LAYER], [256])["us"].min(), 1e-3)
    assert_is_no_measurement(Path("out.txt"))


def test_a_layer_that_no_kernel_has_run_or_that_shares_its_row_is_left_to_aiter(stored):
    stored(train_on_profile)
    unseen = LAYER | {"inter_dim": 448}
    called = export("aiter", **ask((unseen, 16), (LAYER, 16), (GELU, 16), (NARROW, 16)))
    assert "3 problems left to the library" in called.err and "another layer too" in called.err
    assert pd.read_csv("out.txt")["inter_dim"].tolist() == [384]


def test_a_kernel_that_was_wrong_on_tokens_that_the_row_serves_is_not_written(workspace):
    timed = profile([LAYER], [16, 64])
    timed = pd.concat([timed, timed.query("token == 16").assign(token=12)], ignore_index=True)
    fastest = timed.loc[timed.query("token == 16")["us"].idxmin(), "block_m"]
    timed.loc[(timed["token"] == 12) & (timed["block_m"] == fastest), "err2"] = "45.0%"
    train(workspace, timed.to_csv(index=False))
    export("aiter", **ask((LAYER, 16)))
    assert MoeTable("out.txt").find(LAYER, 12)["block_m"] != fastest


def test_the_rows_of_a_users_table_survive_and_new_ones_fit_its_header(stored):
    stored(train_on_profile)
    old = pd.concat([profile([LAYER], [64, 256, 1024, 8]), profile([GELU], [4])])
    old = old.query("block_m == 128").drop(columns=["gfx", "xbf16", "flat"])
    old = old.assign(use_g1u1=True, _tag=["", "", "flydsl_fallback", "", ""], note="a, b; c")
    old = pd.concat([old, old.head(1).assign(us=1.5), old.head(2).assign(cu_num=80)])
    old.to_csv("mine.csv", index=False)
    listed = ask(*((LAYER, token) for token in (1, 4, 64, 256, 1024)))
    called = export("aiter", "--like", "mine.csv", **listed)
    assert "7 rows kept" in called.err and "another activation" in called.err
    before, after = (Path(name).read_text().splitlines() for name in ("mine.csv", "out.txt"))
    changed = [a != b for a, b in zip(before, after, strict=False)]
    assert changed == [False, False, True, *[False] * 6] and len(after) == len(before) + 2
    table = MoeTable("out.txt")
    assert [table.find(LAYER, token)["block_m"] == 128 for token in (64, 256)] == [True, False]
    assert table.find(LAYER, 1024) and not table.find(LAYER, 1)["run_1stage"]  # it needs `flat`


def test_a_folder_of_tables_with_several_headers_is_merged_as_aiter_merges_it(stored):
    stored(train_on_profile)
    (shared := Path("configs/model_configs")).mkdir(parents=True)
    older = profile([GELU], [8]).head(1).drop(columns=["gfx", "xbf16", "flat"])
    older.to_csv("configs/tuned_fmoe.csv", index=False)
    profile([LAYER], [8, 32]).query("block_m == 64").to_csv(
        shared / "a_tuned_fmoe.csv", index=False
    )
    pd.DataFrame([LAYER]).to_csv(shared / "a_untuned_fmoe.csv", index=False)
    assert "3 rows kept" in export("aiter", "--like", "configs", **ask((NARROW, 4))).err
    table = MoeTable("out.txt")
    assert table.find(GELU, 8)["act_type"] == GELU["act_type"]
    assert table.find(LAYER, 32) and table.find(NARROW, 4)


def test_stages_that_were_timed_apart_are_refused_and_never_written(workspace):
    stages = pd.DataFrame(row for t in TOKENS for row in tuner.moe_stages(LAYER | {"token": t}))
    train(workspace, stages.to_csv(index=False), "stages.csv")
    refused = export("aiter", **ask((LAYER, 16)))
    assert refused.code == 1 and "a `stage` column" in refused.err
    train(workspace, profile().to_csv(index=False), "pairs.csv")
    assert export("aiter", **ask((LAYER, 16), (LAYER, 64))).code == 0
    assert pd.read_csv("out.txt")["kernelName2"].str.contains("gemm2").tolist() == [True, True]

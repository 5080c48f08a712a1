"""vLLM's fused-MoE files, found and read as vLLM does it."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline_tests.exporting.helpers import export
from kernel_pipeline_tests.libraries import loaders
from kernel_pipeline_tests.support import TILES, call, catch_up, drop, timings

MI300X = "AMD_Instinct_MI300X"
TILE = ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K"]
TOKENS = [4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made_up_us(m, tile_m):
    """Each expert pads its tokens to a whole tile, and large tiles are the more efficient."""
    return 5 + np.ceil(m / 4 / tile_m) * (tile_m + 40)


def train(workspace, dtype="bf16", knobs=None, tokens=TOKENS, **fields):
    knobs = {"BLOCK_SIZE_M": [16, 64, 256], "BLOCK_SIZE_N": [64], "BLOCK_SIZE_K": [64]} | (
        knobs or {}
    )
    rows = product(tokens, [1024, 1792], *knobs.values())
    table = pd.DataFrame(rows, columns=["M", "N", *knobs]).assign(E=8, **fields)
    later = table.groupby(["M", "N", "BLOCK_SIZE_M"]).cumcount()
    table["latency_ms"] = made_up_us(table["M"], table["BLOCK_SIZE_M"]) / (1000 + 250 * later)
    drop(workspace, "a.csv", table, op_type="fused_moe", dtype=dtype, kernel_parameters=list(knobs))
    catch_up(workspace)


def exported(*flags, tokens=(4, 16), **more):
    pd.DataFrame({"M": tokens, "N": 1792, **more}).to_csv("moe.csv", index=False)
    return export("vllm", *flags, problems="moe.csv", output="configs")


def config(m, **layer):
    return loaders.vllm(
        Path("configs"), m, **{"experts": 8, "width": 1792, "device": MI300X} | layer
    )


def test_every_batch_size_runs_fast_whichever_were_asked_for(workspace):
    train(workspace)
    for seed in range(3):
        random = np.random.default_rng(seed)
        sizes = random.choice(np.arange(4, 4 * 32**seed + 9), 2).tolist()
        assert exported(tokens=sizes).code == 0
        for m in sizes:
            assert (
                config(m)["BLOCK_SIZE_M"]
                == Selector.load().best({"M": m, "N": 1792}).parameters[TILE[0]]
            )
        for m in TOKENS:
            best = min(made_up_us(m, tile) for tile in (16, 64, 256))
            assert made_up_us(m, config(m)["BLOCK_SIZE_M"]) <= 1.1 * best


def test_a_size_out_of_range_runs_what_it_would_with_no_export(workspace):
    train(workspace, tokens=TOKENS[:4])
    stderr = exported(tokens=[8, 4096]).err
    assert "1 problem left to the library; vLLM's own choice for" in stderr
    wanted = {1: (16, 64, 128), 33: (32, 64, 128), 96: (32, 128, 64), 513: (128, 128, 64)}
    assert {m: tuple(config(m)[name] for name in TILE) for m in wanted} == wanted
    assert [config(m)["GROUP_SIZE_M"] for m in (1031, 1032, 10**7)] == [1, 16, 16]

    shipped = {str(m): dict.fromkeys(TILE, m) | {"GROUP_SIZE_M": 1} for m in (20, 128, 512)}
    like = Path(f"E=8,N=1792,device_name={MI300X}.json")
    like.write_text(json.dumps(shipped, indent=4))
    assert exported("--like", like, tokens=[8, 20]).code == 0
    assert [config(m)["BLOCK_SIZE_K"] for m in (8, 20, 128, 4096)] == [64, 20, 128, 512]


@pytest.mark.parametrize(
    ("dtype", "block", "scheme"),
    [
        ("fp32", None, {"is_float": True}),
        ("fp8", "[128, 128]", {"quantised": "fp8_w8a8", "block": [128, 128]}),
        ("fp8_w8a16", None, {"quantised": "fp8_w8a16"}),
        ("int8_w8a8", None, {"quantised": "int8_w8a8"}),
        ("int4_w4a16", "[0, 128]", {"quantised": "int4_w4a16", "block": [0, 128]}),
        ("mxfp4", None, {"quantised": "mxfp4"}),
    ],
)
def test_the_name_is_the_one_that_the_loader_derives(workspace, dtype, block, scheme):
    train(workspace, dtype, tokens=TOKENS[:3])
    assert exported(**{"block_shape": block} if block else {}).code == 0
    assert config(4, **scheme)["BLOCK_SIZE_M"] == 16


def test_a_plain_int8_names_no_scheme(workspace):
    train(workspace, "int8", tokens=TOKENS[:3])
    assert "which the type int8 does not tell" in exported().err


def test_the_second_projection_has_a_file_of_its_own(workspace):
    train(workspace, "fp8", tokens=TOKENS[:3])
    like = Path(f"E=8,N=1792,device_name={MI300X},dtype=fp8_w8a8,block_shape=[128,128]_down.json")
    like.write_text("{}")
    assert exported("--like", like).code == 0
    layer = {"quantised": "fp8_w8a8", "block": [128, 128], "is_down": True}
    assert (config(4, **layer)["USE_TMA"], config(4096, **layer)) == (True, {"USE_TMA": False})


def test_every_parameter_is_written_but_no_split_that_vllm_would_undo(workspace):
    knobs = {"num_ctas": [1, 2], "COMPACT_SCALE_LOAD": [0, 1], "SPLIT_K": [1, 2]}
    train(workspace, knobs=knobs, tokens=TOKENS[:3])
    assert exported().code == 0
    assert [config(4)[name] for name in knobs] == [2, True, 1]


def test_a_parameter_that_would_stop_the_launch_is_refused(workspace):
    train(workspace, knobs={"UNROLL": [1, 2]}, tokens=TOKENS[:3])
    assert "has no parameter UNROLL" in exported().err
    assert exported("--force").code == 0


def test_vllm_gets_its_file_name_and_only_the_keys_that_it_can_convert(workspace, tmp_path):
    table = timings(kernels=range(18)).rename(columns={"m": "M", "n": "N", "k": "hidden"})
    tiles = pd.DataFrame([TILES[name] for name in table.pop("kernel")], columns=[*"MNK"])
    table = table.join(tiles.add_prefix("BLOCK_SIZE_")).assign(num_warps=4, E=8)
    knobs = ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps"]
    drop(workspace, "a.csv", table, op_type="fused_moe", dtype="bf16", kernel_parameters=knobs)
    catch_up(workspace)
    shapes = [{"M": m, "N": n, "hidden": 512} for m, n in ((4096, 4096), (128, 4096), (128, 256))]
    pd.DataFrame(shapes).to_csv("moe.csv", index=False)
    assert "so name a folder" in export("vllm", problems="moe.csv", output="one.json").err
    assert export("vllm", problems="moe.csv", output="configs").code == 0
    for shape in shapes:
        wanted = Selector.load().best(shape).parameters | {"GROUP_SIZE_M": 1}
        assert config(shape["M"] + 1, width=shape["N"]) == wanted
    for device, code in (("AMD_Instinct_MI300X_VF", 0), ("NVIDIA_H200", 1)):
        like = tmp_path / f"E=1,N=1,device_name={device},dtype=fp8_w8a8.json"
        like.write_text('{"triton_version": "3.4.0"}')
        assert export("vllm", "--like", like, problems="moe.csv", output="new").code == code
    body = json.loads(
        (tmp_path / "new/E=8,N=4096,device_name=AMD_Instinct_MI300X_VF.json").read_text()
    )
    assert "vLLM's fused MoE" in call("workload", next((tmp_path / "new").iterdir())).err
    assert body["triton_version"] == "3.4.0" and {"128", "4096"} <= set(body)

    assert export("vllm", problems="moe.csv", output="configs").code == 0  # over the earlier export
    tuned = min((tmp_path / "configs").iterdir())
    for text in (json.dumps(body, indent=4) + "\n", json.dumps(body), "[]", '{"1": '):
        tuned.write_text(text)
        assert "would be lost" in export("vllm", problems="moe.csv", output="configs").err
        assert tuned.read_text() == text
    assert export("vllm", "--force", problems="moe.csv", output="configs").code == 0


def test_a_configuration_is_a_baseline_at_its_nearest_batch_size(workspace):
    train(workspace)
    entries = {m: dict(zip(TILE, (tile, 64, 64), strict=True)) for m, tile in ((8, 256), (800, 16))}
    Path(name := f"E=8,N=1792,device_name={MI300X}.json").write_text(json.dumps(entries))
    (table,) = workspace.inbox.rglob("a.csv")
    called = call("evaluate", table, "--baseline", name, "--json")
    baseline = json.loads(called.out)["results"][-1]
    expected = sum(made_up_us(m, 256 if m < 404 else 16) for m in TOKENS) / 1000
    assert baseline["total_ms"] == pytest.approx(expected)


def test_a_users_entry_yields_only_to_a_faster_timing(workspace):
    train(workspace)
    tiles = {8: (256, 64, 64), 64: (32, 32, 32), 512: (48, 64, 64)}
    entries = {str(m): dict(zip(TILE, tile, strict=True)) for m, tile in tiles.items()}
    (path := Path(f"E=8,N=1792,device_name={MI300X}.json")).write_text(json.dumps(entries))
    pd.DataFrame({"M": [8, 64, 600], "N": 1792}).to_csv("moe.csv", index=False)
    assert call("export", "--format", "vllm", "--problems", "moe.csv", "--into", path).code == 0
    after = json.loads(path.read_text())
    assert after["8"]["BLOCK_SIZE_M"] == 16 and "600" not in after
    assert (after["64"], after["512"]) == (entries["64"], entries["512"])

"""Files of picks, each read by a loader that follows its library's."""

import json
import shutil

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline_tests.export import loaders
from kernel_pipeline_tests.export.helpers import SHAPES, assert_is_no_measurement, export, train
from kernel_pipeline_tests.ingest import library_samples as samples
from kernel_pipeline_tests.support import TILES, call, catch_up, drop, timings

NEW_KEY = "600-30-30-3x3-64-30-30-8-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-F"
NEW_CONV = "N=8,C=600,K=64,Hi=30,Wi=30,Y=3,X=3,pad=1"
IM2COL = 600 * 9 * 30 * 30 * 2


@pytest.fixture(autouse=True)
def _in_a_folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SHAPES * 2).to_csv("shapes.csv", index=False)


def test_json_has_each_problem_once_and_no_library_takes_another_ones_kernels(workspace, tmp_path):
    drop(workspace, "a.csv", timings())
    catch_up(workspace)
    assert export("json", "--top", 2).code == 0
    entries = json.loads((tmp_path / "out.txt").read_text())["problems"]
    wanted = [pick for shape in SHAPES for pick in Selector.load().rank(shape)[:2]]
    assert [(e["kernel"], e["parameters"]) for e in entries] == [
        (p.kernel, p.parameters) for p in wanted
    ]
    assert (
        "predicted and not measured"
        in call("convert", "--input", "out.txt", "--output", "x.parquet").err
    )
    for form in ("miopen", "aiter", "vllm", "hipblaslt", "tunableop", "rocmlir"):
        refused = export(form, "--force", output="other.txt")
        assert refused.code == 1 and "needs a model trained on" in refused.err
    assert not (tmp_path / "other.txt").exists()


def test_miopen_gets_its_name_real_workspaces_and_a_fallback(workspace, tmp_path):
    backward = samples.find_db().replace("-F=", "-B=").replace("Fwd", "Bwd")
    only_gemm = "\n".join(
        line.split("=")[0] + "=" + line.split(";")[1] for line in backward.split()
    )
    train(workspace, samples.find_db() + only_gemm + "\n", samples.FIND_DB)
    command = (
        "MIOpenDriver convfp16 -n 8 -c 600 -H 30 -W 30 -k 64 -p 1 -q 1 -I NHWC -f NHWC -O NHWC"
    )
    (tmp_path / "calls.txt").write_text(f"{command} -F 1\n{command} -F 2 -u 2 -v 2 -g 2\n")
    assert export("miopen", problems="calls.txt", output="db").code == 0
    path = tmp_path / "db" / samples.FIND_DB
    assert loaders.miopen(path, NEW_KEY) == ("GemmFwdRest", IM2COL)
    assert loaders.miopen(path, NEW_KEY, IM2COL - 1) == ("ConvBinWinogradRxSf2x3", 0)
    strided = "64-15-15-3x3-600-30-30-8-1x1-2x2-1x1-0-NHWC-NHWC-NHWC-FP16-B_g2"
    assert loaders.miopen(path, strided, 0) == ("ConvDirectNaiveConvBwd", 0)
    assert_is_no_measurement(path)
    assert f"only under the name {samples.FIND_DB}" in export("miopen", problems="calls.txt").err

    path.write_text(samples.find_db())
    assert "holds measured" in export("miopen", problems="calls.txt", output="db").err
    assert path.read_text() == samples.find_db()
    unlisted = shutil.copy(path, "gfx1150_6.HIP.3_3_0_.ufdb.txt")
    assert "holds measured" in export("miopen", problems="calls.txt", output=unlisted).err
    for name, code in (("gfx942130.HIP.3_6_0_.ufdb.txt", 0), ("gfx950100.HIP.3_6_0_.ufdb.txt", 1)):
        shutil.copy(path, name)
        assert export("miopen", "--like", name, problems="calls.txt", output="new").code == code
        assert (tmp_path / "new" / name).exists() != code


def test_select_shows_each_solvers_workspace_and_takes_a_limit(workspace):
    train(workspace, samples.find_db(), samples.FIND_DB)

    def picks(*more):
        table = call("select", "--problem", NEW_CONV, "--top", 2, *more).table
        return table[["rank", "kernel", "workspace_bytes"]].values.tolist()

    assert picks() == [[1, "GemmFwdRest", IM2COL], [2, "ConvBinWinogradRxSf2x3", 0]]
    assert picks("--max-workspace", IM2COL) == picks()
    assert picks("--max-workspace", "9MiB") == [[1, "ConvBinWinogradRxSf2x3", 0]]
    assert call("select", "--problem", NEW_CONV, "--max-workspace", "1,5GB").code == 2


def test_aiter_rows_are_unique_and_run_for_the_smaller_m_that_they_serve(workspace, tmp_path):
    rows = [
        f"gfx942,304,{m},1024,512,ck,{index},0,{us},{samples.aiter_name(tile)},1,1,{error}\n"
        for m, error_of_first in ((48, 0), (40, 0.5), (24, 0))
        for index, tile, us, error in ((0, "32x32x32", 5, error_of_first), (1, "32x32x64", 6, 0))
    ]
    train(workspace, samples.aiter(40) + "".join(rows))
    assert Selector.load().best(SHAPES[0]).parameters["kernelId"] == 0
    assert export("aiter").code == 0
    path = tmp_path / "out.txt"
    assert path.read_text().startswith(samples.AITER_HEADER + "\n")
    for m in (40, 48):
        assert loaders.aiter(path, "gfx942", 304, m, 1024, 512)["kernelId"] != "0"
    row = loaders.aiter(path, "gfx942", 304, *SHAPES[1].values())
    pick = Selector.load().best(SHAPES[1])
    assert (row["kernelName"], row["splitK"]) == (pick.kernel, "0")
    assert_is_no_measurement(path)

    pd.DataFrame([SHAPES[0] | {"m": 24}]).to_csv("odd.csv", index=False)
    export("aiter", problems="odd.csv")  # nothing is rounded up to 24
    assert loaders.aiter(path, "gfx942", 304, 24, 1024, 512)["kernelId"] == "0"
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
    asked = [
        (3, False, "float32", False),
        (3, False, "bfloat16", False),
        (9, False, "bfloat16", False),
    ]
    asked += [(9, False, "bfloat16", True), (9, True, "bfloat16", False)]
    (tmp_path / "untuned.csv").write_text("\n".join([header, *(problem(*each) for each in asked)]))
    said = export("aiter", problems="untuned.csv").err
    assert (
        "line 6: its bias is True" in said and "2 of them for problems that were measured" in said
    )
    table = pd.read_csv("out.txt")
    assert table["solidx"].tolist() == [3, 2, 2, 1]
    assert table[header.split(",")].equals(pd.read_csv("untuned.csv")[:4])


def test_vllm_gets_its_file_name_and_only_the_keys_that_it_can_convert(workspace, tmp_path):
    table = timings(kernels=range(18)).rename(columns={"m": "M", "n": "N", "k": "hidden"})
    tiles = pd.DataFrame([TILES[each] for each in table.pop("kernel")], columns=[*"MNK"])
    table = table.join(tiles.add_prefix("BLOCK_SIZE_")).assign(num_warps=4, E=8)
    knobs = ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps"]
    drop(workspace, "a.csv", table, op_type="fused_moe", dtype="bf16", kernel_parameters=knobs)
    catch_up(workspace)
    shapes = [{"M": m, "N": n, "hidden": 512} for m, n in ((4096, 4096), (128, 4096), (128, 256))]
    pd.DataFrame(shapes).to_csv("moe.csv", index=False)
    assert "must be a folder" in export("vllm", problems="moe.csv", output="one.json").err
    assert export("vllm", problems="moe.csv", output="configs").code == 0
    for shape in shapes:
        name = f"E=8,N={shape['N']},device_name=AMD_Instinct_MI300X.json"
        wanted = Selector.load().best(shape).parameters | {"GROUP_SIZE_M": 1}
        assert loaders.vllm(tmp_path / "configs", name, shape["M"] + 1) == wanted
    for device, code in (("AMD_Instinct_MI300X_VF", 0), ("NVIDIA_H200", 1)):
        like = tmp_path / f"E=1,N=1,device_name={device},dtype=fp8_w8a8.json"
        like.write_text('{"triton_version": "3.4.0"}')
        assert export("vllm", "--like", like, problems="moe.csv", output="new").code == code
    body = json.loads(
        (tmp_path / "new/E=8,N=4096,device_name=AMD_Instinct_MI300X_VF.json").read_text()
    )
    assert "vLLM's fused MoE" in call("workload", next((tmp_path / "new").iterdir())).err
    assert list(body) == ["triton_version", "128", "4096"]

    assert export("vllm", problems="moe.csv", output="configs").code == 0  # over its own
    tuned = min((tmp_path / "configs").iterdir())
    for text in (json.dumps(body, indent=4) + "\n", json.dumps(body), "[]", '{"1": '):
        tuned.write_text(text)
        assert "would be lost" in export("vllm", problems="moe.csv", output="configs").err
        assert tuned.read_text() == text
    assert export("vllm", "--force", problems="moe.csv", output="configs").code == 0

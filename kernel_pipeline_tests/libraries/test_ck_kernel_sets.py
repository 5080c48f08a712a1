import json
import subprocess

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import describe_ck_kernel
from kernel_pipeline_tests.stand_ins import CK_HEADER
from kernel_pipeline_tests.support import TILES, call, catch_up, ck_gemm, drop, timings

NINE = [f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"]


@pytest.fixture
def kernels(tmp_path):
    def run(content, *flags, arch="gfx942"):
        (tmp_path / "set.json").write_text(json.dumps(content))
        return call(
            "kernels",
            "--config",
            tmp_path / "set.json",
            *(["--arch", arch] if arch else []),
            *flags,
        )

    return run


def one_kernel(shape="128x128x32 2x2x1 32x32x16", top=None, **traits):
    numbers = map(int, shape.replace(" ", "x").split("x"))
    return {
        "tile_config": dict(zip(NINE, numbers, strict=True)),
        "trait_config": {"pipeline": "compv3", **traits},
        **(top or {}),
    }


def conv_compv4(shape, **traits):
    return one_kernel(shape, {"variant": "forward"}, pipeline="compv4", **traits)


def test_every_form_counts(kernels):
    content = {
        "gpu_targets": ["gfx90a", "gfx942:xnack-"],
        "problem": {
            "layout_a": {"values": ["r", "c"]},
            "datatype_a": {"values": ["bf16"]},
            "datatype_b": {"values": ["bf16"]},
        },
        "tile_config": {
            "tile_m": {"min": 64, "max": 256, "step": 64, "exclude": [192, 7]},
            "tile_n": [64, 128, 64],
        },
        "trait_config": {"persistent": {"values": [False, True]}},
    }
    facts = json.loads(kernels(content, "--json", arch=None).out)
    assert facts["total"] == 48
    assert facts["valid"] == 48
    assert facts["targets"] == ["gfx90a", "gfx942"]
    assert (
        facts["kernels"][1]
        == "gemm_bf16_rcr_compv4_cshuffle_intrawave_False_False_False_True_64x64x32_2x2x1_32x32x16"
    )


@pytest.mark.parametrize(
    ("content", "arch", "reason"),
    [
        (one_kernel(), "gfx942", None),
        (one_kernel(), "gfx9", "does not know"),
        (one_kernel("24x128x32 1x4x1 16x16x16"), "gfx942", "multiple of 16x16x8"),
        (one_kernel("32x128x32 2x2x1 32x32x16"), "gfx942", "fit in the tile"),
        (one_kernel("128x128x32 2x4x1 32x32x16"), "gfx942", "wave layout is not listed"),
        (one_kernel("128x128x32 1x2x1 32x32x16"), "gfx942", "GEMM takes only"),
        (one_kernel("128x128x32 2x2x1 32x32x32"), "gfx942", "warp tile is not listed"),
        (
            one_kernel("128x128x32 2x2x1 32x32x32", {"datatype": {"a": "fp8", "b": "fp8"}}),
            "gfx908",
            None,
        ),
        (one_kernel(top={"variant": "preshuffle"}), "gfx942", "preshuffle needs"),
        (one_kernel(pipeline="preshufflev2"), "gfx942", "only for preshuffle"),
        (
            one_kernel(top={"variant": "bwd_data"}, pipeline="compv5"),
            "gfx942",
            "backward convolution",
        ),
        (one_kernel(scheduler="interwave"), "gfx942", "interwave"),
        (one_kernel("128x128x128 2x2x1 32x32x16"), "gfx942", None),
        (one_kernel("128x128x128 2x2x1 32x32x16", pipeline="compv4"), "gfx942", "LDS"),
        (one_kernel("128x128x128 2x2x1 32x32x16", pipeline="compv4"), "gfx950", None),
        (
            one_kernel(
                "128x128x128 2x2x1 32x32x16", {"variant": "forward"}, double_smem_buffer=True
            ),
            "gfx942",
            "LDS",
        ),
        (one_kernel("96x128x32 2x2x1 32x32x16"), "gfx942", "not a multiple of waves"),
        (one_kernel("192x128x32 2x2x1 32x32x16"), "gfx942", "wrong results"),
        (one_kernel("192x128x32 2x2x1 32x32x16", epilogue="default"), "gfx942", None),
        (
            one_kernel("192x128x32 2x2x1 32x32x16", {"variant": "batched"}, epilogue="default"),
            "gfx942",
            "wrong results",
        ),
        (one_kernel("192x128x32 2x2x1 16x16x16", {"variant": "batched"}), "gfx942", None),
        (conv_compv4("64x64x64 4x1x1 16x16x16", double_smem_buffer=True), "gfx942", None),
        (conv_compv4("64x64x64 4x1x1 16x16x16"), "gfx942", "needs double_smem_buffer"),
        (
            conv_compv4("64x128x64 2x2x1 32x32x16", double_smem_buffer=True),
            "gfx942",
            "only the tiles",
        ),
        (one_kernel(top={"variant": "stream_k"}, epilogue="default"), "gfx942", "stream-K"),
        (one_kernel(pipeline="comp_tdm", epilogue="tdm"), "gfx942", "zeros"),
        (
            one_kernel("128x128x32 2x2x1 16x16x32", pipeline="comp_tdm_v2", epilogue="tdm"),
            "gfx1250",
            None,
        ),
        (
            one_kernel("128x128x32 2x1x1 16x16x32", pipeline="comp_tdm_v2", epilogue="tdm"),
            "gfx1250",
            "exactly 4",
        ),
        (one_kernel("128x128x32 2x2x1 16x16x32", pipeline="comp_async"), "gfx1250", "all pads"),
        (one_kernel("128x128x32 2x4x1 16x16x32"), "gfx1250", "8 waves"),
    ],
)
def test_each_rule(kernels, content, arch, reason):
    called = kernels(content, "--validate", "--json", arch=arch)
    assert [reason in reason for reason in json.loads(called.out)["reasons"]] == (
        [True] if reason else []
    )
    assert called.code == (1 if reason else 0)


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ({"tile_config": {"tile_m": {"min": 64, "max": 32}}}, "tile_config.tile_m.min"),
        ({"tile_config": {"tile_m": {"min": 1, "max": 2, "step": 0}}}, "tile_config.tile_m.step"),
        ({"tile_config": {"tile_m": {"values": [64, "x"]}}}, "tile_config.tile_m.values[1]"),
        (
            {"tile_config": {"tile_m": {"values": [64], "exclude": [64]}}},
            "tile_config.tile_m: exclude",
        ),
        ({"tile_config": {"tile_q": [1]}}, "tile_config.tile_q"),
        ({"trait_config": {"pipelines": ["mem"]}}, "trait_config.pipelines"),
        ({"trait_config": {"pipeline": ['mem"); evil("']}}, "trait_config.pipeline[0]"),
        ({"trait_config": {}, "datatype": {"a": "fp17"}}, "datatype.a"),
    ],
)
def test_a_mistake_is_named_by_its_path(kernels, content, path):
    called = kernels(content)
    assert called.code == 1
    assert f"set.json: {path}" in called.err


@pytest.mark.parametrize(("arch", "warns"), [("gfx942", True), ("gfx950", False)])
def test_an_asynchronous_pipeline_is_doubted_before_gfx950(kernels, arch, warns):
    called = kernels(one_kernel(pipeline="comp_async"), "--validate", arch=arch)
    assert called.code == 0
    assert ("not known to build" in called.err) == warns


def test_a_vast_set_is_counted_but_not_filtered(kernels):
    vast = {"tile_config": {name: {"min": 1, "max": 10**9} for name in NINE}}
    assert json.loads(kernels(vast, "--json").out)["total"] == 10**81
    assert "limit for filtering" in kernels(vast, "--validate").err


@pytest.mark.parametrize(
    "content",
    [
        {
            "kernel_set_name": "9 lives",
            "datatype": {"a": "fp8", "b": "fp8"},
            "tile_config": {"tile_m": [64, 96, 128]},
            "trait_config": {
                "pipeline": ["mem", "compv3"],
                "pad_k": [True, False],
                "persistent": [False, True],
            },
        },
        {
            "variant": "bwd_weight",
            "trait_config": {
                "data_type": ["bf16"],
                "num_groups_to_merge": [1, 2],
                "double_smem_buffer": [False, True],
            },
        },
    ],
)
@pytest.mark.slow
def test_declarations_compile_and_keep_every_parameter_that_they_can(kernels, tmp_path, content):
    called = kernels(content, "--validate", "--export-cpp")
    (tmp_path / "set.cpp").write_text(
        f'#include "{CK_HEADER}"\nusing namespace ck_tile::dispatcher;\n{called.out}Registry* unambiguous; int main() {{}}'
    )
    subprocess.run(
        ["c++", "-std=c++17", "-Wall", "-Werror", "set.cpp", "-o", "set"], cwd=tmp_path, check=True
    )
    declared = [
        json.loads(line)
        for line in subprocess.check_output([tmp_path / "set"], text=True).splitlines()
    ]
    valid = [
        describe_ck_kernel(name)[1]
        for name in json.loads(kernels(content, "--validate", "--json").out)["kernels"]
    ]
    assert sorted(map(str, declared)) == sorted(
        {
            str({name: type(value)(kernel[name]) for name, value in declared[0].items()})
            for kernel in valid
        }
    )
    assert ("two_stage" if "variant" in content else "persistent") in called.err


@pytest.mark.parametrize(
    ("content", "change"),
    [
        (one_kernel(), None),
        (one_kernel("256x256x32 2x2x1 32x32x16"), "rewrites the warp tile"),
        (one_kernel("128x128x64 2x2x1 16x16x32"), "rewrites the warp tile"),
        (one_kernel("128x128x32 2x4x1 32x32x16"), "wave layout"),
        (one_kernel(scheduler="interwave"), "into intrawave"),
        (one_kernel(top={"datatype": {"a": "fp8", "b": "bf8"}}), "type of A"),
        (one_kernel(top={"variant": "preshuffle"}), "preshuffle"),
        (one_kernel(top={"variant": "forward"}), "(G, M, N)"),
    ],
)
def test_declarations_warn_where_cks_builder_would_build_something_else(kernels, content, change):
    called = kernels(content, "--export-cpp")
    warnings = [line for line in called.err.splitlines() if "something else" in line]
    assert [change in line for line in warnings] == ([True] if change else [])
    assert "follows no include" in called.out


def test_a_named_set_supplies_candidates_that_were_never_measured(workspace):
    drop(
        workspace,
        "a.csv",
        timings(20, kernels=[ck_gemm("{}x{}x{}".format(*tile), padded=True) for tile in TILES]),
    )
    catch_up(workspace)
    table = call(
        "select", "--problem", "m=512,n=512,k=512", "--candidates", "sample", "--top", 99
    ).table
    assert len(table) == 66
    assert table["kernel"].str.contains("bf16_rcr.*16x16x32").all()


def test_the_real_sets_load(shared_data):
    totals = [
        json.loads(call("kernels", "--config", path, "--arch", "gfx950", "--json").out)["total"]
        for path in sorted((shared_data / "kernel-sets").glob("*.json"))
    ]
    assert totals == [24, 25920, 38880, 1, 2560, 1280]


def test_the_rules_bar_no_real_kernel_that_ran(workspace, shared_data):
    assert (
        call(
            "run",
            shared_data / "ck" / "benchmark_results_fp16_rcr.json",
            "--device",
            "mi355x",
            "--no-validate",
        ).code
        == 0
    )
    selector = Selector.load()
    assert selector.model.constraints.waived == {}
    assert not selector.model.measured.works.any()
    assert len(selector.rank({"m": 1, "n": 1024, "k": 1024})) == 2
    assert selector.rank({"m": 1024, "n": 1000, "k": 1024}) == []

"""What the real Triton makes of our build specs. benchmarks/builds.py checks every configuration."""

from importlib.util import find_spec

import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.tilings import configurations
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline_tests.support import catch_up, drop, timings, true_efficiency

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs the gpu extra")
DEVICES = Catalog.load(Settings())
MI300X = DEVICES.named("mi300x")
PREFIX = "triton_gemm_fp16_rcr_"
SMALL = {"m": 64, "n": 64, "k": 64}


def gemm(end):
    return Kernel.named(PREFIX + end)


@pytest.mark.parametrize("device", ["mi250x", "mi300x", "mi355x", "rx7900xtx"])
def test_each_amd_target_has_enough_configurations(workspace, device):
    for op, least in (("gemm", 120), ("conv", 100)):
        kernels = choose_target(workspace, "triton", op).kernels(DEVICES.named(device))
        assert len({str(kernel.parameters) for kernel in kernels}) == len(kernels) >= least


@pytest.mark.parametrize("op", ["gemm", "conv"])
@pytest.mark.parametrize(
    ("family", "device"),
    [("cpu", "cpu"), ("triton", "h200"), ("triton", "mi300x"), ("triton", "rx7900xtx")],
)
def test_a_kernels_name_says_all_that_it_carries(workspace, family, device, op):
    for kernel in choose_target(workspace, family, op).kernels(DEVICES.named(device)):
        assert vars(kernel) == vars(Kernel.named(kernel.name))


def test_the_lists_hold_amds_own_choice_and_keep_the_bundled_models_kernels(workspace):
    target = choose_target(workspace, "triton", "gemm")
    assert gemm("256x256x64_w8_s2_mfma16_eu2") in target.kernels(MI300X)
    assert len(target.kernels(DEVICES.named("h200"))) == 142
    assert len(configurations("grouped_conv", DEVICES.named("h200"))) == 119


def test_an_older_name_sets_no_knob():
    assert parse_name(PREFIX + "16x64x128_w4_s2_sk4").parameters == {
        "tile_m": 16,
        "tile_n": 64,
        "tile_k": 128,
        "num_warps": 4,
        "num_stages": 2,
        "split_k_factor": 4,
    }


def test_the_model_learns_from_the_knobs(workspace):
    tiles = ("32x32x32", "64x64x32", "128x128x32")
    knobs = ("_mfma16", "_mfma32", "_mfma16_eu2")
    table = timings(kernels=[f"{PREFIX}{tile}_w4_s2{knob}" for tile in tiles for knob in knobs])
    best = table["m"].gt(900).map({True: "_mfma32", False: "_eu2"})
    fast = [name.endswith(end) for name, end in zip(table["kernel"], best, strict=True)]
    table["latency_ms"] = [1.0 if name else 2.0 for name in fast]
    drop(workspace, "a.csv", table)
    catch_up(workspace)
    assert true_efficiency(table) > 0.95


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize("device", ["mi300x", "mi355x", "rx7900xtx"])
def test_no_build_needs_more_shared_memory_than_was_reckoned(workspace, device):
    target = choose_target(workspace, "triton", "gemm")
    part = DEVICES.named(device)
    tile = [
        config
        for config in configurations("gemm_universal", part)
        if (config.m, config.n) == (16, 32)
    ]
    deepest = max(tile, key=lambda config: config.stages)
    problem = target.problem(SMALL)
    target.family.build(part, [(problem, [gemm(deepest.name)])], Observer())
    (step,) = target.family.plan(gemm(deepest.name), problem, part).steps
    assert 0.9 < step.shared_bytes / deepest.shared_bytes(part.arch) <= 1


@needs_triton
@pytest.mark.slow
def test_a_build_has_buffer_loads_and_the_knobs_of_its_name(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_KERNEL_DUMP", "1")
    monkeypatch.setenv("TRITON_DUMP_DIR", str(tmp_path / "stages"))
    target = choose_target(workspace, "triton", "gemm")
    task = (target.problem(SMALL), [gemm("64x64x32_w4_s2_mfma16_eu2")])
    target.family.build(MI300X, [task], Observer())
    code = "".join(path.read_text() for path in (tmp_path / "stages").glob("*/*.amdgcn"))
    assert "buffer_load" in code
    assert "global_load" not in code
    assert "v_mfma_f32_16x16" in code
    assert "Occupancy: 2" in code


@needs_triton
@pytest.mark.slow
def test_only_buffers_under_2_gib_get_a_pointer_range(workspace):
    family = choose_target(workspace, "triton", "gemm").family

    def small(op, name, device=MI300X, **fields):
        problem = BenchmarkTarget.choose(family, op).problem(fields)
        launches = family.launches_of(Kernel.named(name), problem, device)
        return [launch.build.options["small_buffers"] for launch in launches]

    plain = PREFIX + "64x64x64_w4_s2"
    assert small("gemm", plain, m=2**15, n=8, k=2**15) == [["b", "c"]]
    assert small("gemm", plain, m=2**15 - 1, n=8, k=2**15) == [["a", "b", "c"]]
    # The partial products are fp32, one for each split.
    assert small("gemm", plain + "_sk2", m=2**14, n=2**14, k=8) == [["a", "b"], ["c"]]
    assert small("gemm", plain, DEVICES.named("h200"), **SMALL) == [[]]
    sizes = {"N": 2**10, "C": 8, "K": 2**10, "Hi": 32, "Wi": 32, "Y": 1, "X": 1}
    name = "triton_conv_fwd_fp16_nhwgc_64x64x32_w4_s2"
    assert small("conv", name, **sizes) == [["image", "weights"]]
    with pytest.raises(Failure, match="only for AMD"):
        small("gemm", plain + "_mfma16", DEVICES.named("h200"), **SMALL)


@needs_triton
@pytest.mark.slow
def test_tritons_knobs_make_another_build_and_another_toolchain(workspace, monkeypatch):
    def now():
        target = choose_target(workspace, "triton", "gemm")
        (launch,) = target.family.launches_of(gemm("64x64x64_w4_s2"), target.problem(SMALL), MI300X)
        return launch.build.file_name, target.family.toolchain(MI300X)

    usual = now()
    monkeypatch.setenv("AMDGCN_ENABLE_DUMP", "1")
    assert now() == usual
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")
    file_name, toolchain = now()
    assert file_name != usual[0]
    assert "AMDGCN_USE_BUFFER_OPS=0" in toolchain


@needs_triton
@pytest.mark.slow
def test_spills_and_a_build_that_cannot_fit_are_pointed_out(workspace):
    target = choose_target(workspace, "triton", "gemm")
    warnings = []
    kernels = [gemm("128x128x32_w4_s2_mfma16_eu8"), gemm("16x64x256_w4_s4")]
    target.family.build(MI300X, [(target.problem(SMALL), kernels)], Observer(warnings.append))
    spills, too_large = warnings
    assert spills.startswith(kernels[0].name)
    assert "spills" in spills
    assert "needs 122880 bytes of shared memory" in too_large

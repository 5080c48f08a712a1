"""Real AMD builds, launched through the real hip-python into a stand-in library."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure import diagnosis, local_devices
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline_tests.support import call, configure, normalize

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("triton"), reason="needs the gpu extra"),
]
PLAIN = "triton_gemm_fp16_rcr_32x32x32_w4_s2"
SPLIT = "triton_gemm_fp16_rcr_16x64x32_w4_s2_sk4"
EM_AMDGPU = 224


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.mark.parametrize(
    ("device", "op"),
    [("mi250x", "gemm"), *((part, "conv") for part in ("mi300x", "mi355x", "rx7900xtx"))],
)
def test_builds_for_amd_with_no_gpu(workspace, tmp_path, device, op):
    (tmp_path / "p.csv").write_text(
        "m,n,k\n64,64,64\n" if op.startswith("gemm") else "N,C,K,Hi,Wi,Y,X\n1,16,16,8,8,3,3\n"
    )
    flags = ["--device", device, "--build-only", "--limit", 1, "--problems", tmp_path / "p.csv"]
    called = call("sweep", "--family", "triton", "--op", op, *flags)
    (image,) = (Path(line).read_bytes() for line in called.out.splitlines())
    assert called.code == 0
    assert image[:4] == b"\x7fELF"
    assert int.from_bytes(image[18:20], "little") == EM_AMDGPU
    assert Catalog.load(workspace.settings).named(device).arch.encode() in image


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("", None),
        ("wrong", "wrong result"),
        ("overrun", "wrong result"),
        ("crash", "crash"),
        ("hang", "timeout"),
        ("refuse", "launch"),
    ],
)
def test_the_hip_back_end_survives_each_fault(workspace, mi300x, builds, monkeypatch, fault, kind):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    monkeypatch.chdir(workspace.root)
    (workspace.root / "cache").symlink_to(builds)
    configure(workspace, validation={"run_seconds": 2 if fault == "hang" else 60})
    target = choose_target(workspace, "triton", "gemm")
    cards = target.cards(Catalog.load(workspace.settings))
    task = (target.problem({"m": 9, "n": 24, "k": 40}), [Kernel.named(SPLIT), Kernel.named(PLAIN)])
    assert [(gpu.device.name, gpu.card.driver, gpu.card.arch) for gpu in cards] == [
        ("mi300x", "hip", "gfx942")
    ]
    with target.family.open(cards, [task], Observer()) as (runner,):
        split, plain = runner.measure(*task, workspace.settings.validation.sweep_timing)
    assert (split.failure and split.failure.kind) == kind
    assert plain.failure is None
    assert plain.latency_ms > 0
    if fault == "crash":
        assert "Memory access fault" in split.failure.detail
        assert not list(workspace.root.glob("gpucore*"))


def test_a_sweep_uses_every_matching_card(workspace, mi300x, builds, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_CARDS", "2")
    (workspace.root / "cache").symlink_to(builds)
    (tmp_path / "k.txt").write_text(PLAIN)
    (tmp_path / "p.csv").write_text("m,n,k\n" + "".join(f"{m},24,40\n" for m in range(1, 7)))
    files = ["--config", tmp_path / "k.txt", "--problems", tmp_path / "p.csv"]
    called = call("sweep", "--family", "triton", "--op", "gemm", *files)
    assert sorted(pd.read_csv(called.out.strip())["m"]) == [1, 2, 3, 4, 5, 6]
    assert len(list(local_devices.LOCK_FOLDER.iterdir())) == 2


def sweep_plain(tmp_path, *flags):
    (tmp_path / "k.txt").write_text(PLAIN)
    (tmp_path / "p.csv").write_text("m,n,k\n9,24,40\n")
    files = ["--config", tmp_path / "k.txt", "--problems", tmp_path / "p.csv"]
    return call("sweep", "--family", "triton", "--op", "gemm", *files, *flags)


def attach(monkeypatch, **facts):
    for name, value in facts.items():
        monkeypatch.setenv(f"STAND_IN_{name.upper()}", str(value))


@pytest.mark.parametrize("has_profile", [False, True], ids=["no profile", "a profile of two keys"])
def test_a_radeon_that_is_not_listed_launches(
    workspace, mi300x, builds, monkeypatch, tmp_path, has_profile
):
    attach(monkeypatch, name="Radeon RX 7900 XT", arch="gfx1100", cus=42, gib=20)
    (workspace.root / "cache").symlink_to(builds)
    if has_profile:
        configure(workspace, devices={"my_gpu": {"arch": "gfx1100", "num_cus": 42}})
    swept = Path(sweep_plain(tmp_path).out.strip())
    name = "my_gpu" if has_profile else "rx7900xt-gfx1100-84cu"
    assert swept.parent.name == name
    assert pd.read_csv(swept)["is_valid"].all()
    attach(monkeypatch, cards=0)
    device = Catalog.load(workspace.settings).named(name)
    assert device.wavefront_size == 32
    assert device.simds_per_cu == 2
    assert device.l2_cache_kb == (None if has_profile else 6144)


def test_a_sweep_records_registers_and_they_are_no_part_of_the_problem(
    workspace, mi300x, builds, tmp_path
):
    (workspace.root / "cache").symlink_to(builds)
    table = normalize(tmp_path, Path(sweep_plain(tmp_path).out.strip()).read_text())
    assert table.rows["n_regs"][0] > 0
    assert table.rows["n_spills"][0] == 0
    assert not {"n_regs", "n_spills"} & {*table.problem_columns, *table.kernel_columns}


def test_a_nameless_card_is_swept_as_the_part_that_is_named_and_says_so(
    workspace, mi300x, builds, monkeypatch, tmp_path
):
    attach(monkeypatch, name="AMD Radeon Graphics", gib=0)
    (workspace.root / "cache").symlink_to(builds)
    called = sweep_plain(tmp_path, "--device", "mi325x")
    assert Path(called.out.strip()).parent.name == "mi325x"
    assert "fits mi325x, mi300x; it is taken as mi325x" in called.err
    attach(monkeypatch, chip="74a1")
    assert "this machine has mi300x" in sweep_plain(tmp_path, "--device", "mi325x").err


def test_doctor_on_a_working_machine_of_partitions(workspace, mi300x, monkeypatch, tmp_path):
    attach(monkeypatch, cards=8, partitions=1, cus=38)
    monkeypatch.setattr(diagnosis, "DEVICE_FOLDER", tmp_path)
    lines = call("doctor").out.splitlines()
    assert lines[1].startswith("ok       8 GPUs: AMD Instinct MI300X is mi300x-38cu")
    assert "HIP 6.4.43483" in lines[1]
    assert "one measures at a time" in lines[1]
    assert any(line.endswith("a kernel ran right on mi300x-38cu") for line in lines)
    assert not any("NVIDIA" in line for line in lines)


def test_more_threads_than_hip_can_launch_are_unsupported(workspace, mi300x, builds):
    (workspace.root / "cache").symlink_to(builds)
    target = choose_target(workspace, "triton", "conv")
    problem = target.problem(
        {"N": 256, "C": 256, "K": 256, "G": 256, "Hi": 64, "Wi": 64, "Y": 1, "X": 1}
    )
    task = (problem, [Kernel.named("triton_conv_fwd_fp16_nhwgc_16x64x16_w4_s2")])
    cards = target.cards(Catalog.load(workspace.settings))
    with target.family.open(cards, [task], Observer()) as (runner,):
        (measurement,) = runner.measure(*task, workspace.settings.validation.sweep_timing)
    assert measurement.failure.kind == "unsupported"
    assert "4294967296 threads" in measurement.failure.detail

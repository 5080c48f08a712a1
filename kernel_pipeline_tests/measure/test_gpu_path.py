"""Real AMD builds, launched through the real hip-python into a stand-in library."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from kernel_pipeline.hardware.devices import Catalog
from kernel_pipeline.measure import attached
from kernel_pipeline.measure.session import Observer
from kernel_pipeline.measure.subject import Subject
from kernel_pipeline_tests.support import call, configure

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs the gpu extra")
PLAIN, SPLIT = "triton_gemm_fp16_rcr_32x32x32_w4_s2", "triton_gemm_fp16_rcr_16x64x32_w4_s2_sk4"
EM_AMDGPU = 224


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.mark.parametrize("device", ["mi250x", "mi300x", "mi355x", "rx7900xtx"])
@pytest.mark.parametrize("op", ["gemm_universal", "grouped_conv"])
def test_builds_for_amd_with_no_gpu(workspace, tmp_path, device, op):
    (tmp_path / "p.csv").write_text(
        "m,n,k\n64,64,64\n" if op.startswith("gemm") else "N,C,K,Hi,Wi,Y,X\n1,16,16,8,8,3,3\n"
    )
    done = call(
        "sweep",
        "--family",
        "triton",
        "--op",
        op,
        "--device",
        device,
        "--build-only",
        "--limit",
        1,
        "--problems",
        tmp_path / "p.csv",
    )
    (image,) = (Path(line).read_bytes() for line in done.out.splitlines())
    assert (done.code, image[:4], int.from_bytes(image[18:20], "little")) == (
        0,
        b"\x7fELF",
        EM_AMDGPU,
    )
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
def test_the_hip_driver_survives_each_fault(workspace, mi300x, builds, monkeypatch, fault, kind):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    (workspace.root / "cache").symlink_to(builds)
    configure(workspace, validation={"run_seconds": 2 if fault == "hang" else 60})
    subject = Subject.choose(workspace, "triton", "gemm")
    cards, task = (
        subject.cards(Catalog.load(workspace.settings), None),
        (subject.work({"m": 9, "n": 24, "k": 40}), [SPLIT, PLAIN]),
    )
    assert [(each.device.name, each.card.driver, each.card.arch) for each in cards] == [
        ("mi300x", "hip", "gfx942")
    ]
    with subject.family.open(cards, [task], Observer()) as (session,):
        split, plain = session.measure(*task, workspace.settings.validation.sweep_timing)
    assert (split.failure and split.failure.kind, plain.failure) == (kind, None)
    assert plain.latency_ms > 0


def test_a_sweep_uses_every_matching_card(workspace, mi300x, builds, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_CARDS", "2")
    (workspace.root / "cache").symlink_to(builds)
    (tmp_path / "k.txt").write_text(PLAIN)
    (tmp_path / "p.csv").write_text("m,n,k\n" + "".join(f"{m},24,40\n" for m in range(1, 7)))
    done = call(
        "sweep",
        "--family",
        "triton",
        "--op",
        "gemm",
        "--config",
        tmp_path / "k.txt",
        "--problems",
        tmp_path / "p.csv",
    )
    assert sorted(pd.read_csv(done.out.strip())["m"]) == [1, 2, 3, 4, 5, 6]
    assert len(list(attached.LOCK_FOLDER.iterdir())) == 2


def test_hip_python_6_and_7_fill_the_callers_structure(monkeypatch):
    driver = pytest.importorskip("kernel_pipeline.measure.drivers.hip")

    def properties(into, index):
        vars(into).update(
            name=b"AMD Instinct MI210",
            gcnArchName=b"gfx90a:sramecc+:xnack-",
            multiProcessorCount=104,
            warpSize=64,
            sharedMemPerBlock=65536,
            pciDomainID=0,
            pciBusID=3,
            pciDeviceID=0,
        )
        return (0,)

    older = SimpleNamespace(
        hipGetDeviceProperties=properties,
        hipDeviceProp_t=SimpleNamespace,
        hipGetDeviceCount=lambda: (0, 1),
        hipRuntimeGetVersion=lambda: (0, 60300),
    )
    monkeypatch.setattr(driver, "hip", older)
    (card,) = driver.HipDriver().cards()
    assert (card.product, card.arch, card.cus) == ("AMD Instinct MI210", "gfx90a", 104)


def test_the_worker_imports_nothing_heavy():
    code = "import sys, kernel_pipeline.measure.worker; print({'dagster', 'pandas', 'xgboost'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

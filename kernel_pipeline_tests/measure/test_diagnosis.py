"""Finding the cards through a driver, and saying why there is none."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure import diagnosis
from kernel_pipeline.measure.diagnosis import diagnose
from kernel_pipeline.measure.local_devices import probe
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline import demo


@pytest.fixture
def dev(tmp_path, monkeypatch):
    """A /dev with a card in it, and nothing that hides one."""
    (tmp_path / "dev" / "dri").mkdir(parents=True)
    for name in ("kfd", "dri/renderD128"):
        (tmp_path / "dev" / name).touch()
    monkeypatch.setattr(diagnosis, "DEVICE_FOLDER", tmp_path / "dev")
    for name in ("HIP", "ROCR", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return tmp_path / "dev"


def diagnosed():
    with pytest.raises(Failure) as failure:
        probe("hip")
    return str(diagnose("hip", failure.value.detail))


def test_a_library_that_the_runtime_needs_is_named(hip_library, tmp_path, monkeypatch, dev):
    (tmp_path / "lib").mkdir()
    build = ["cc", "-shared", "-xc", "/dev/null", "-Wl,--no-as-needed", f"-L{tmp_path}"]
    subprocess.run([*build, "-o", tmp_path / "libabsent_comgr.so"], check=True)
    subprocess.run([*build, "-labsent_comgr", "-o", tmp_path / "lib/libamdhip64.so"], check=True)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    message = diagnosed()
    assert "libabsent_comgr.so: cannot open" in message
    assert "The runtime was found" in message
    assert "install ROCm" not in message


def test_a_runtime_with_only_a_versioned_name(tmp_path, monkeypatch, dev):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so.6").touch()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    cause = (
        "failed to dlopen 'b'libamdhip64.so'': b'libamdhip64.so: cannot open shared object file'"
    )
    message = str(diagnose("hip", cause))
    assert message.startswith("failed to dlopen 'libamdhip64.so': libamdhip64.so: cannot open")
    assert "libamdhip64.so.6, and hip-python needs the bare name" in message


def test_an_old_system_library_is_named(dev):
    cause = "failed to dlopen 'libamdhip64.so': libstdc++.so.6: version `CXXABI_1.3.15' not found"
    message = str(diagnose("hip", cause))
    assert cause in message
    assert "newer system library" in message


@pytest.mark.parametrize(
    ("gone", "closed", "variable", "cause"),
    [
        ("kfd", None, None, "--device /dev/kfd"),
        ("dri/renderD128", None, None, "--device /dev/dri"),
        (None, "kfd", None, "usermod -aG"),
        (None, "renderD128", None, "`render`"),
        (None, None, "ROCR_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES is set to ''"),
        (None, None, "CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES is set to ''"),
        (None, None, None, "rocminfo"),
    ],
)
def test_a_runtime_that_sees_no_card_gives_the_one_cause(
    dev, monkeypatch, gone, closed, variable, cause
):
    if gone:
        (dev / gone).unlink()
    if variable:
        monkeypatch.setenv(variable, "")
    monkeypatch.setattr(os, "access", lambda path, _: path.name != closed)  # root may do anything
    remedy = diagnose("hip", "hipErrorNoDevice").remedy
    assert cause in remedy
    assert sum(word in remedy for word in ("--device", "usermod", "is set to", "rocminfo")) == 1
    assert "install" not in remedy


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"STAND_IN_CARDS": "0"}, "hipErrorNoDevice"),
        pytest.param(
            {"STAND_IN_ARCH": "gfx803", "STAND_IN_CUS": "64"},
            "cannot build for gfx803",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_demo_says_why_it_times_the_processor(
    workspace, mi300x, dev, monkeypatch, setting, cause
):
    for name, value in setting.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(demo, "_PROBLEMS", 1)
    monkeypatch.setattr("kernel_pipeline.measure.families.cpu.product", lambda *_: [(1, 16, 64)])
    warnings = []
    swept = demo.sweep_this_machine(workspace, Observer(warnings.append))
    assert swept.parent.name.startswith("cpu-")
    assert any("GPU is not used" in line and cause in line for line in warnings)


def test_only_a_runtime_that_lacks_a_call_is_too_old(hip_library, tmp_path, monkeypatch, dev):
    (tmp_path / "lib").mkdir()
    subprocess.run(
        ["cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "lib/libamdhip64.so"], check=True
    )
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert "too old" in diagnosed()
    assert "rocminfo" in diagnose("hip", "no answer in 60 s").remedy


def test_hip_python_6_and_7_fill_the_callers_structure(monkeypatch):
    backend = pytest.importorskip("kernel_pipeline.measure.backends.hip")

    def properties(into, index):
        vars(into).update(
            name=b"AMD Instinct MI210",
            gcnArchName=b"gfx90a:sramecc+:xnack-",
            multiProcessorCount=104,
            warpSize=64,
            sharedMemPerBlock=65536,
            totalGlobalMem=2**36,
            l2CacheSize=2**23,
            clockRate=1700000,
            pciDomainID=0,
            pciBusID=3,
            pciDeviceID=0,
        )
        return (0,)

    older = SimpleNamespace(
        hipGetDeviceProperties=properties,
        hipDeviceProp_t=SimpleNamespace,
        hipGetDeviceCount=lambda: (0, 1),
        hipRuntimeGetVersion=lambda: (0, 60342134),
    )
    monkeypatch.setattr(backend, "hip", older)
    (card,) = backend.HipBackend().cards()
    assert card.product == "AMD Instinct MI210"
    assert card.arch == "gfx90a"
    assert card.cus == 104
    assert card.driver_version == "6.3.42134"


def test_the_worker_imports_nothing_heavy():
    code = "import sys, kernel_pipeline.measure.device_worker; print({'dagster', 'pandas', 'xgboost'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

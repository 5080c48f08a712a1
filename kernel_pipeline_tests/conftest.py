import gc
import hashlib
import os
import pickle
import shutil
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from filelock import FileLock
from matplotlib.figure import Figure

from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.local_devices import probe
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.training.mlp import fit_networks
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.stand_ins import build_hip_library
from kernel_pipeline_tests.stand_ins.device import Device
from kernel_pipeline_tests.support import configure

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# The tests' own workers fill the cores. Those that are about cores ask for more.
os.environ["KERNEL_PIPELINE_CORES"] = "1"
gc.set_threshold(100_000)  # as the command line does


@pytest.fixture(autouse=True)
def _apart_from_the_users_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_PIPELINE_WORKSPACE", str(tmp_path / "workspace"))


@pytest.fixture(scope="session", autouse=True)
def _each_network_is_fitted_once():
    """Most tests start from the same table, and a fit depends on nothing but its arguments."""
    fitted = {}

    def remembered(*arguments):
        key = hashlib.sha256(pickle.dumps(arguments)).digest()
        if key not in fitted:
            fitted[key] = fit_networks(*arguments)
        return fitted[key]

    with pytest.MonkeyPatch.context() as patch:
        for module in ("training.ensemble", "training.student"):
            patch.setattr(f"kernel_pipeline.{module}.fit_networks", remembered)
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_query_is_compiled_once():
    """Dagster makes an engine for every query. A kept one holds no connection, only its SQL."""
    engines = {}

    def create_engine(url, **options):
        if len(engines) > 64:
            engines.clear()
        if (key := (url, repr(options))) not in engines:
            engines[key] = sqlalchemy.create_engine(url, **options)
        return engines[key]

    with pytest.MonkeyPatch.context() as patch:
        for module in (
            "event_log.sqlite.sqlite_event_log",
            "runs.sqlite.sqlite_run_storage",
            "schedules.sqlite.sqlite_schedule_storage",
        ):
            patch.setattr(f"dagster._core.storage.{module}.create_engine", create_engine)
        yield


@pytest.fixture(scope="session", autouse=True)
def _dagsters_migrations_are_read_once():
    """Dagster reads them all for each database that it opens, and each run has its own."""
    read = ScriptDirectory.from_config
    scripts = {}

    def remembered(config):
        if (folder := config.get_main_option("script_location")) not in scripts:
            scripts[folder] = read(config)
        return scripts[folder]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", remembered)
        yield


@pytest.fixture(scope="session", autouse=True)
def _an_absent_gpu_is_looked_for_once():
    """Each look starts a process. A stand-in card is attached through the environment."""
    failures = {}

    def remembered(driver):
        own = ("PYTEST_", "KERNEL_PIPELINE_", "DAGSTER_")
        key = (driver, *(each for each in os.environ.items() if not each[0].startswith(own)))
        if key in failures:
            raise failures[key].with_traceback(None)
        try:
            return probe(driver)
        except Failure as failure:
            if "ROCM_PATH" not in os.environ:
                failures[key] = failure
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernel_pipeline.measure.local_devices.probe", remembered)
        yield


@pytest.fixture(autouse=True)
def _charts_are_rendered_only_where_asked(request, monkeypatch):
    """They are still built. Rendering them would take a fifth of every `run`."""
    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture(autouse=True)
def _no_wait_for_growing_files(monkeypatch):
    """A test's files are whole before `run` looks."""
    monkeypatch.setattr("kernel_pipeline.pipeline.ingestion._STILL_SECONDS", 0)


@pytest.fixture
def workspace(tmp_path):
    return configure(Workspace.open(tmp_path / "workspace"))


@pytest.fixture
def stored(workspace, tmp_path_factory, worker_id):
    """Fills the workspace by `prepare(workspace, *arguments)`, which runs once for all tests.

    A test of a decision thus starts from a stored model, and trains none.
    """
    shared = tmp_path_factory.getbasetemp()
    shared = shared if worker_id == "master" else shared.parent

    def fill(prepare, *arguments):
        template = shared / f"stored-{digest(prepare.__module__, prepare.__name__, arguments)}"
        with FileLock(template.with_suffix(".lock")):
            if template.exists():
                shutil.copytree(template, workspace.root, symlinks=True, dirs_exist_ok=True)
            else:
                prepare(workspace, *arguments)
                shutil.copytree(workspace.root, template, symlinks=True)
        return workspace

    return fill


@pytest.fixture
def shared_data():
    folder = Path(os.environ.get("KERNEL_PIPELINE_DATA", SHARED_DATA))
    if not folder.is_dir():
        pytest.skip("the real data is absent: set KERNEL_PIPELINE_DATA")
    return folder


@pytest.fixture(scope="session")
def hip_library(tmp_path_factory):
    pytest.importorskip("hip")
    if not find_spec("triton"):
        pytest.skip("the HIP headers come with Triton, in the gpu extra")
    return build_hip_library("hip_on_host", tmp_path_factory.mktemp("rocm"))


@pytest.fixture
def mi300x(hip_library, monkeypatch, tmp_path):
    """A stand-in card behind the real hip-python."""
    monkeypatch.setenv("ROCM_PATH", str(hip_library))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(
        "kernel_pipeline.measure.local_devices.LOCK_FOLDER", tmp_path / "device-locks"
    )


@pytest.fixture
def device(monkeypatch):
    made = Device()
    monkeypatch.setattr(CpuFamily, "open", contextmanager(lambda *_, **__: (yield [made])))
    monkeypatch.setattr(CpuFamily, "missing", lambda *_: [])
    monkeypatch.setattr(CpuFamily, "toolchain", lambda *_: "cc 99.0")
    return made


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    program = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened

import gc
import hashlib
import os
import pickle
import shutil
import sqlite3
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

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
from kernel_pipeline_tests.support import SMALL_MODELS, configure

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
FITS = [f"kernel_pipeline.training.{module}.fit_networks" for module in ("ensemble", "student")]
# The tests' own workers fill the cores. Those that are about cores ask for more.
os.environ["KERNEL_PIPELINE_CORES"] = "1"
gc.set_threshold(100_000)  # as the command line does


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _apart_from_the_users_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_PIPELINE_WORKSPACE", str(tmp_path / "workspace"))


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory, worker_id):
    """A folder that all workers of this session share."""
    folder = tmp_path_factory.getbasetemp()
    return folder if worker_id == "master" else folder.parent


@pytest.fixture(scope="session", autouse=True)
def _no_wait_for_the_disk():
    """No test loses power."""

    def sqlite_does_not_sync(connection, _):
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.DatabaseError):  # the product must meet a damaged file itself
                connection.execute("PRAGMA synchronous = OFF")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", sqlite_does_not_sync)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_network_is_fitted_once(session_folder):
    """Most tests start from the same table, and a fit depends on nothing but its arguments.

    A test that two fits agree must therefore take the fixture `real_fits`.
    """

    def remembered(*arguments):
        path = session_folder / f"fit-{hashlib.sha256(pickle.dumps(arguments)).hexdigest()}"
        if not path.exists():
            with NamedTemporaryFile(dir=session_folder, delete=False) as file:
                pickle.dump(fit_networks(*arguments), file)
            Path(file.name).replace(path)
        return pickle.loads(path.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        for name in FITS:
            patch.setattr(name, remembered)
        yield


@pytest.fixture
def real_fits(monkeypatch):
    """Fits each network anew."""
    for name in FITS:
        monkeypatch.setattr(name, fit_networks)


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
        ignored = ("PYTEST_", "KERNEL_PIPELINE_", "DAGSTER_")
        key = (driver, *(item for item in os.environ.items() if not item[0].startswith(ignored)))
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
    """A test's files are complete before `run` looks."""
    monkeypatch.setattr("kernel_pipeline.pipeline.ingestion._STILL_SECONDS", 0)


@pytest.fixture
def without_jobs(monkeypatch):
    """Has `run` call each stage's function, with no Dagster job around it. None may fail."""

    @contextmanager
    def open_launcher(workspace, observer):
        def execute_all(stage, tasks):
            for task in tasks:
                stage.do(workspace, task, observer)
                yield task, None

        yield SimpleNamespace(execute_all=execute_all)

    monkeypatch.setattr("kernel_pipeline.defs.launcher.open_launcher", open_launcher)


@pytest.fixture
def workspace(tmp_path):
    return configure(Workspace.open(tmp_path / "workspace"))


@pytest.fixture
def amd_tools(tmp_path, monkeypatch):
    """Installs the stand-ins of MIOpenDriver, hipblaslt-bench and AITER's block-scale tuner."""
    stand_ins, tools = Path(__file__).parent / "stand_ins", tmp_path / "tools"
    tuner = tools / "csrc/ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune.py"
    tuner.parent.mkdir(parents=True)
    shutil.copy(stand_ins / "aiter_tuner.py", tuner)
    for tool, name in {
        "MIOpenDriver": "miopen_driver",
        "hipblaslt-bench": "hipblaslt_bench",
    }.items():
        (tools / tool).write_text(
            f"#!{sys.executable} -IS\n{(stand_ins / f'{name}.py').read_text()}"
        )
        (tools / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("AITER_ROOT", str(tools))


@pytest.fixture
def good_models(workspace):
    """Trains well enough for a test of how good the picks are."""
    configure(workspace, training=SMALL_MODELS)


@pytest.fixture
def stored(workspace, session_folder):
    """Fills the workspace by `prepare(workspace, *arguments)`, which runs once for all tests.

    A test of a decision thus starts from a stored model, and trains none.
    """

    def fill(prepare, *arguments):
        training = (workspace.root / "assets_config" / "training.yaml").read_text()
        name = digest(prepare.__module__, prepare.__name__, arguments, training)
        template = session_folder / f"stored-{name}"
        with FileLock(template.with_suffix(".lock")):
            if template.exists():
                shutil.copytree(template, workspace.root, symlinks=True, dirs_exist_ok=True)
            else:
                prepare(workspace, *arguments)
                shutil.copytree(workspace.root, template, symlinks=True)
        return workspace

    return fill


@pytest.fixture
def shared_data(request):
    """The real data. With no workspace, a test of it trains with the product's own settings."""
    if "workspace" in request.fixturenames:
        request.getfixturevalue("good_models")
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
    device = Device()
    monkeypatch.setattr(CpuFamily, "open", contextmanager(lambda *_, **__: (yield [device])))
    monkeypatch.setattr(CpuFamily, "missing", lambda *_: [])
    monkeypatch.setattr(CpuFamily, "toolchain", lambda *_: "cc 99.0")
    return device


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

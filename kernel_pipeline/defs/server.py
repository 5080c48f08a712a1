"""Starts Dagster's UI and daemon on a workspace, and stops them together."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

from filelock import Timeout

from kernel_pipeline.common.config import read_mapping, set_keys, shipped
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import write_text
from kernel_pipeline.defs.history import check_history
from kernel_pipeline.defs.project import UPDATE_ALL
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.workspace import ENVIRONMENT_VARIABLE, Workspace

_HOST = "127.0.0.1"
_GRACE_SECONDS = 15
TOKEN_VARIABLE = "KERNEL_PIPELINE_UI_TOKEN"


def serve(workspace: Workspace, port: int, tell: Callable[[str], None]) -> None:
    """Runs the UI and the daemon until SIGINT, SIGTERM or SIGHUP."""
    _check_before_starting(workspace, port)
    stop = threading.Event()
    # Set even where they were inherited as ignored: `dagster dev` copies what it finds.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    try:
        lock = workspace.lock("ui").acquire(blocking=False)
    except Timeout:
        raise PipelineError(
            f"another `kernel-pipeline ui` is running on {workspace.root}"
        ) from None
    with lock, new_token(workspace) as token:
        dagster = _start(workspace, port)
        tell(f"Dagster is starting. Drop files in {workspace.inbox}/DEVICE/")
        is_up = False
        try:
            while not stop.wait(0.2):
                if dagster.poll() is not None:
                    raise PipelineError(
                        f"Dagster stopped by itself, with status {dagster.returncode}"
                    )
                if not is_up and (is_up := _answers(port)):
                    address, query = f"http://{_HOST}:{port}", urlencode({"token": token})
                    tell(f"Open {address}/?{query}")
                    tell(f"All models: {address}/assets/report?{query}")
                    tell(f"To bring everything up to date at once, launch {UPDATE_ALL} under Jobs.")
        finally:
            _stop(dagster)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _check_before_starting(workspace: Workspace, port: int) -> None:
    """Checks the settings, the port and the history. Dagster's log would bury a mistake."""
    workspace.settings.check()
    Catalog.load(workspace.settings)
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise PipelineError(
                f"port {port}: {error.strerror}; choose another with --port"
            ) from None
    check_history(workspace)
    _quieten(workspace)


def _quieten(workspace: Workspace) -> None:
    """Gives an older workspace the log level of a new one, unless it has its own."""
    path = workspace.root / "dagster" / "dagster.yaml"
    if "python_logs" not in read_mapping(path):
        set_keys(path, {"python_logs": read_mapping(shipped("dagster.yaml"))["python_logs"]})


def _start(workspace: Workspace, port: int) -> subprocess.Popen[bytes]:
    home = workspace.dagster_home()
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        ENVIRONMENT_VARIABLE: str(workspace.root),
    }
    options = f"--host {_HOST} --port {port} --module-name kernel_pipeline.definitions"
    options += " --log-level warning --code-server-log-level warning"
    command = [sys.executable, "-m", "kernel_pipeline.defs.dev_server", *options.split()]
    return subprocess.Popen(
        command,
        env=environment,
        cwd=home,
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        start_new_session=True,
    )


def _stop(dagster: subprocess.Popen[bytes]) -> None:
    """Stops Dagster, and kills what outstays its time: every write is atomic."""
    dagster.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        dagster.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(dagster.pid, signal.SIGKILL)
    dagster.wait()


@contextmanager
def new_token(workspace: Workspace) -> Iterator[str]:
    """Gives the token of one start of the UI. A random one is in a private file for that time."""
    if fixed := os.environ.get(TOKEN_VARIABLE):
        yield fixed
        return
    write_text(_token_path(workspace), token := secrets.token_hex(24), private=True)
    try:
        yield token
    finally:
        _token_path(workspace).unlink(missing_ok=True)


def current_token(workspace: Workspace) -> str:
    return os.environ.get(TOKEN_VARIABLE) or _token_path(workspace).read_text()


def _token_path(workspace: Workspace) -> Path:
    return workspace.root / "ui-token"

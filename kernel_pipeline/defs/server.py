"""Starts Dagster's UI and daemon on a workspace, and stops them together.

Run as a module, this is `dagster dev`, in a process group that cannot outlive the `ui` command.
"""

import os
import runpy
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from dagster_shared.ipc import open_ipc_subprocess
from filelock import Timeout

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import write_text
from kernel_pipeline.defs.history import check_history
from kernel_pipeline.defs.project import UPDATE_ALL
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.exports import shared_export_settings
from kernel_pipeline.workspace.workspace import ENVIRONMENT_VARIABLE, Workspace

_HOST = "127.0.0.1"
_GRACE_SECONDS = 15
TOKEN_VARIABLE = "KERNEL_PIPELINE_UI_TOKEN"


def serve(workspace: Workspace, port: int, announce: Callable[[str], None]) -> None:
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
        announce(f"Dagster is starting. Drop files in {workspace.inbox}/DEVICE/")
        is_up = False
        try:
            while not stop.wait(0.2):
                if dagster.poll() is not None:
                    raise PipelineError(
                        f"Dagster stopped by itself, with status {dagster.returncode}"
                    )
                if not is_up and (is_up := _is_listening(port)):
                    address, query = f"http://{_HOST}:{port}", urlencode({"token": token})
                    announce(f"Open {address}/?{query}")
                    announce(f"All models: {address}/assets/report?{query}")
                    announce(
                        f"To bring everything up to date at once, launch {UPDATE_ALL} under Jobs."
                    )
        finally:
            _stop(dagster)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _check_before_starting(workspace: Workspace, port: int) -> None:
    """Checks the settings, the port and the history. Dagster's log would bury a mistake."""
    workspace.settings.check()
    shared_export_settings(workspace.settings)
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


def _start(workspace: Workspace, port: int) -> subprocess.Popen[bytes]:
    home = workspace.dagster_home()
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        ENVIRONMENT_VARIABLE: str(workspace.root),
    }
    options = f"--host {_HOST} --port {port} --module-name kernel_pipeline.definitions"
    options += " --log-level warning --code-server-log-level warning"
    command = [sys.executable, "-m", "kernel_pipeline.defs.server", *options.split()]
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
    """Yields the token for one start of the UI. A random one is in a private file meanwhile."""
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


def _run_dagster_dev() -> None:
    from dagster._cli import dev

    dev.open_ipc_subprocess = _start_dagster_process  # type: ignore[assignment]
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Its successor, `dg dev`, is a separate package that lags Dagster's releases.
    warnings.filterwarnings("ignore", message=".*dev_command.*superseded")
    sys.argv = ["dagster", "dev", *sys.argv[1:]]
    runpy.run_module("dagster", run_name="__main__")


def _start_dagster_process(command: Sequence[str], **options: Any) -> Any:
    """Starts one of Dagster's processes, with our web server in place of Dagster's."""
    replacements = {"dagster_webserver": "kernel_pipeline.defs.web_server"}
    return open_ipc_subprocess([replacements.get(word, word) for word in command], **options)


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(10)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _run_dagster_dev()

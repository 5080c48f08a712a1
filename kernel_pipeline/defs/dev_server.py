"""`dagster dev`, in a process group that ends when the `ui` command does, however it ends."""

import os
import runpy
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

from dagster._cli import dev
from dagster_shared.ipc import open_ipc_subprocess


def _follow_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(10)
    os.killpg(0, signal.SIGKILL)


def _start_part(command: Sequence[str], **options: Any) -> Any:
    """Starts one of Dagster's processes, with our web server in place of its own."""
    ours = {"dagster_webserver": "kernel_pipeline.defs.web_server"}
    return open_ipc_subprocess([ours.get(word, word) for word in command], **options)


if __name__ == "__main__":
    dev.open_ipc_subprocess = _start_part  # type: ignore[assignment]
    threading.Thread(target=_follow_parent, daemon=True).start()
    # Its successor, `dg dev`, is a separate package that lags Dagster's releases.
    warnings.filterwarnings("ignore", message=".*dev_command.*superseded")
    sys.argv = ["dagster", "dev", *sys.argv[1:]]
    runpy.run_module("dagster", run_name="__main__")

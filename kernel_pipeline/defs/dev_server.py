"""`dagster dev`, in a process group that ends when the `ui` command does, however it ends."""

import os
import runpy
import signal
import sys
import threading
import time
import warnings


def _follow_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(10)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_follow_parent, daemon=True).start()
    # Its successor, `dg dev`, is a separate package that lags Dagster's releases.
    warnings.filterwarnings("ignore", message=".*dev_command.*superseded")
    sys.argv = ["dagster", "dev", *sys.argv[1:]]
    runpy.run_module("dagster", run_name="__main__")

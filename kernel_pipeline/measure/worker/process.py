"""A child process that answers requests, one JSON line each, under a time limit."""

import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

import msgspec

from kernel_pipeline.measure.messages import Failure

# After a GPU fault, ROCm would otherwise write a core file the size of the GPU's memory in use.
_NO_GPU_CORE = {"HSA_DISABLE_COREDUMP_ON_EXCEPTION": "1"}
_GPU_FAULT = re.compile("Memory access fault|HW Exception|HSA_STATUS_ERROR")
_LOG_TAIL_BYTES = 65536


class WorkerProcess:
    """Starts on the first request, and again after a crash or a hang."""

    def __init__(self, module: str, environment: dict[str, str] | None = None) -> None:
        self._module, self._environment = module, environment or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None

    def __enter__(self) -> "WorkerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None

    def ask(self, request: object, seconds: float) -> Any:
        process = self._process or self._start()
        assert process.stdin and process.stdout
        deadline, answer = time.monotonic() + seconds, b""
        try:
            process.stdin.write(msgspec.json.encode(request) + b"\n")
            process.stdin.flush()
        except BrokenPipeError:
            self._report_crash(process)
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        while not answer.endswith(b"\n"):
            if not waiting.poll(max(0.0, deadline - time.monotonic()) * 1000):
                self.stop()
                raise Failure("timeout", f"no answer in {seconds:g} s")
            if not (more := os.read(process.stdout.fileno(), 1 << 20)):
                self._report_crash(process)
            answer += more
        reply = msgspec.json.decode(answer)
        if "failure" in reply:
            raise Failure(*reply["failure"])
        return reply["result"]

    def stop(self) -> None:
        process, self._process = self._process, None
        if process and self._log:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it started
            with suppress(BrokenPipeError), process, self._log:
                process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        paths = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]
        importable = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_NO_GPU_CORE | dict(os.environ) | importable | self._environment,
            start_new_session=True,
        )
        return self._process

    def _report_crash(self, process: subprocess.Popen[bytes]) -> NoReturn:
        assert self._log
        code = process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        words = last_words(self._log.read().decode(errors="replace").splitlines())
        self.stop()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise Failure("crash", f"{cause}; {words}" if words else str(cause))


def last_words(lines: Sequence[str]) -> str:
    """Gives the line that says why a process died. ROCm prints more after a GPU's fault."""
    said = [line.strip() for line in lines if line.strip()]
    return next(filter(_GPU_FAULT.search, said), said[-1] if said else "")[:400]


def serve(request_type: Any, handle: Callable[[Any], object]) -> None:
    """The child's side."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not be taken for an answer
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    for line in sys.stdin.buffer:
        reply: dict[str, object]
        try:
            reply = {"result": handle(msgspec.json.decode(line, type=request_type))}
        except Failure as failure:
            reply = {"failure": (failure.kind, failure.detail)}
        answers.write(msgspec.json.encode(reply) + b"\n")
        answers.flush()


def _exit_with_parent(parent: int) -> None:
    """A killed parent's device lock is free at once, so its child must leave the device too."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.killpg(0, signal.SIGKILL)

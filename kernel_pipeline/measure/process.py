"""Child processes whose output is awaited under a time limit, and that never outlive this one."""

import codecs
import math
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from kernel_pipeline.measure.messages import Failure

# After a GPU fault, ROCm would otherwise write a core file the size of the GPU's memory in use.
_NO_GPU_CORE = {"HSA_DISABLE_COREDUMP_ON_EXCEPTION": "1"}
_GPU_FAULT = re.compile("Memory access fault|HW Exception|HSA_STATUS_ERROR")
_LOG_TAIL_BYTES = 65536
_READ_BYTES = 1 << 20
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # directly, and as a wrapper script reports it
SETUP_SECONDS = 600
# A killed parent's device lock is free at once, so its child must leave the device too. This shell
# waits for a line, or for the parent's end of the pipe to close. It then kills the child's process
# group, and whatever left that: `timeout` stays in the session, and a daemon keeps the variable $1.
_WATCHDOG = r"""
read _
kill -s KILL -- "-$0"
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
    left=$(grep -lsaE "$1=|\) [^ZX] [0-9]+ [0-9]+ $0 " /proc/[0-9]*/environ /proc/[0-9]*/stat)
    [ -n "$left" ] || break
    for file in $left; do
        process=${file#/proc/}
        kill -s KILL "${process%/*}"
    done
    sleep 0.02
done
"""
_TAIL_CHARACTERS = 1 << 20
_MAX_LINE_LENGTH = 300
_POLL_MS = 100


class Cancelled(Exception):
    """A child was ended because its caller ran out of time. That is no kernel's fault."""


@dataclass
class Deadline:
    """A time on the monotonic clock. Any thread may move it."""

    at: float = math.inf

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Makes each wait for a child raise Cancelled from then on, within this context."""
        token = _DEADLINE.set(self)
        try:
            yield
        finally:
            _DEADLINE.reset(token)


_DEADLINE: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


class ContextThreadPool(ThreadPoolExecutor):
    """Runs each job under the deadline of the thread that submitted it."""

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(copy_context().run, job, *args, **kwargs)


def check_deadline() -> None:
    if (deadline := _DEADLINE.get()) and time.monotonic() >= deadline.at:
        raise Cancelled


class OutputTail:
    """The end of a stream's text. What falls out of it is first searched for some patterns."""

    def __init__(self, patterns: Sequence[str], length: int = _TAIL_CHARACTERS) -> None:
        self.text = ""
        self.earlier: dict[str, str] = {}
        """The first line that matched each pattern in the text that fell out."""
        self._patterns = patterns
        self._length = length
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, more: bytes) -> None:
        self.text += self._decoder.decode(more, final=not more)
        if len(self.text) <= 2 * self._length:
            return
        cut = len(self.text) - self._length
        # A match that starts before the cut has the entire tail to end in.
        for pattern in self._patterns:
            if pattern not in self.earlier and (line := line_with(pattern, self.text, cut)):
                self.earlier[pattern] = line
        # The ellipsis keeps `^` from matching in the middle of a line.
        self.text = ("\n" if self.text[cut - 1] == "\n" else "…") + self.text[cut:]


def line_with(pattern: str, text: str, before: int | None = None) -> str | None:
    """Returns the line where the first match starts, if that is `before` a place."""
    match = re.search(pattern, text, re.MULTILINE)
    if match is None or (before is not None and match.start() >= before):
        return None
    start = text.rfind("\n", 0, match.start()) + 1
    start = max(start, match.start() - _MAX_LINE_LENGTH // 2)  # a long path must not hide the match
    return text[start:].partition("\n")[0].strip()[:_MAX_LINE_LENGTH] or repr(pattern)


class FinishedCommand(NamedTuple):
    code: int
    out: str
    errors: str
    earlier: Mapping[str, str] = {}
    """The first line that matched each pattern in the output that was discarded."""

    def line_with(self, pattern: str) -> str | None:
        """Finds a line of the whole output that matches a pattern which `run_command` was given."""
        return self.earlier.get(pattern) or line_with(pattern, f"{self.out}\n{self.errors}")

    def cause(self) -> str:
        """Describes the failure, with the command's last line of output if it had any."""
        words = last_words(self.errors.splitlines() or self.out.splitlines())
        return f"{_exit_cause(self.code)}; {words}".removesuffix("; ")


class ChildProcess:
    """A running process, read line by line."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        self.stdin = process.stdin
        self._process = process
        self._output = process.stdout.fileno()
        self._unread = b""

    def lines(self, seconds: float) -> Iterator[str]:
        """Yields the output until a clean end. Raises Failure at a crash, or after `seconds`."""
        deadline = time.monotonic() + seconds
        timeout = Failure("timeout", f"no answer in {seconds:g} s")
        waiting = select.poll()
        waiting.register(self._output, select.POLLIN)
        while True:
            while b"\n" in self._unread:
                line, _, self._unread = self._unread.partition(b"\n")
                yield line.decode(errors="replace") + "\n"
            check_deadline()
            if (left := deadline - time.monotonic()) <= 0:
                raise timeout
            if not waiting.poll(min(1000 * left, _POLL_MS)):
                continue
            if not (more := os.read(self._output, _READ_BYTES)):
                break
            self._unread += more
        if self._unread:
            yield self._unread.decode(errors="replace")
        try:
            code = self._process.wait(left)
        except subprocess.TimeoutExpired:
            raise timeout from None
        if code:
            raise Failure("crash", _exit_cause(code), was_killed=code in _KILLED)

    def finish(self, seconds: float, patterns: Sequence[str]) -> "FinishedCommand":
        """Waits for the end, and keeps the last of both outputs. Raises Failure after `seconds`.

        All of the output is searched for `patterns`.
        """
        assert self._process.stderr
        deadline = time.monotonic() + seconds
        streams = (self._output, self._process.stderr.fileno())
        tails = {stream: OutputTail(patterns) for stream in streams}
        waiting = select.poll()
        for stream in tails:
            waiting.register(stream, select.POLLIN)
        still_open = len(tails)
        while time.monotonic() < deadline:
            check_deadline()
            has_ended = self._process.poll() is not None
            # A helper that it left behind may hold the pipes open.
            ready = waiting.poll(0 if has_ended else _POLL_MS if still_open else 1)
            if has_ended and not ready:
                out, errors = tails.values()
                earlier = errors.earlier | out.earlier
                return FinishedCommand(self._process.returncode, out.text, errors.text, earlier)
            for stream, _ in ready:
                more = os.read(stream, _READ_BYTES)
                tails[stream].add(more)
                if not more:
                    waiting.unregister(stream)
                    still_open -= 1
        raise Failure("timeout", f"it did not end in {seconds:g} s")


def _exit_cause(code: int) -> str:
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"


@contextmanager
def _started(
    command: Sequence[str],
    environment: Mapping[str, str],
    stdin: IO[bytes] | int,
    stderr: IO[bytes] | int,
    folder: Path | None = None,
) -> Iterator[ChildProcess]:
    marker = f"KERNEL_PIPELINE_CHILD_{uuid.uuid4().hex}"
    process = subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env={**_NO_GPU_CORE, **os.environ, **environment, marker: ""},
        cwd=folder,
        start_new_session=True,
    )
    watch = ["/bin/sh", "-c", _WATCHDOG, str(process.pid), marker]
    with (
        process,
        subprocess.Popen(
            watch, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        ) as watchdog,
    ):
        try:
            yield ChildProcess(process)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it started
            watchdog.communicate(b"\n")
            if process.stdin:
                with suppress(BrokenPipeError):  # of a request that the child never read
                    process.stdin.close()


@contextmanager
def run_script(
    command: Sequence[str], environment: Mapping[str, str], request: object
) -> Iterator[ChildProcess]:
    """Starts another tool's script with a JSON request as its input. Its errors join its output."""
    with tempfile.TemporaryFile() as request_file:
        request_file.write(msgspec.json.encode(request))
        request_file.seek(0)
        with _started(command, environment, request_file, subprocess.STDOUT) as child:
            yield child


def run_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path | None,
    seconds: float,
    patterns: Sequence[str] = (),
) -> FinishedCommand:
    """Runs a user's program, with no shell. Raises Failure if it cannot start, or does not end."""
    try:
        with _started(command, environment, subprocess.DEVNULL, subprocess.PIPE, folder) as child:
            return child.finish(seconds, patterns)
    except OSError as error:
        raise Failure("launch", f"{command[0]}: {error.strerror}") from None


class WorkerProcess(ExitStack):
    """A module of ours that answers requests, one JSON line each.

    It starts on the first request, and again after a crash, a hang or `close`.
    """

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        super().__init__()
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self._command = [sys.executable, "-P", "-m", module]
        self._environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        self._environment.update(environment or {})
        self.is_running = False

    def ask(self, request: object, seconds: float) -> Any:
        """Returns the answer to a request. Raises Failure if there is none."""
        if not self.is_running:
            self._start()
        assert self._child.stdin
        with suppress(BrokenPipeError):  # the reading that follows reports why
            self._child.stdin.write(msgspec.json.encode(request) + b"\n")
            self._child.stdin.flush()
        try:
            answer = next((line for line in self._child.lines(seconds) if line.endswith("\n")), "")
            if not answer:
                raise Failure("crash", "exit status 0")
        except Cancelled:
            self.close()  # its answer would be taken for that of the next request
            raise
        except Failure as failure:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            words = last_words(self._log.read().decode(errors="replace").splitlines())
            self.close()
            if failure.kind == "crash" and words:
                raise Failure("crash", f"{failure.detail}; {words}") from None
            raise
        reply = msgspec.json.decode(answer)
        if "failure" in reply:
            raise Failure(*reply["failure"])
        return reply["result"]

    def _start(self) -> None:
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        started = _started(self._command, self._environment, subprocess.PIPE, self._log)
        self._child = self.enter_context(started)
        self.is_running = True
        self.callback(setattr, self, "is_running", False)


def last_words(lines: Sequence[str]) -> str:
    """Returns the line that says why a process died. ROCm prints more after a GPU's fault."""
    stripped = [line.strip() for line in lines if line.strip()]
    return next(filter(_GPU_FAULT.search, stripped), stripped[-1] if stripped else "")[:400]


def serve(request_type: Any, handle: Callable[[Any], object]) -> None:
    """Answers a WorkerProcess's requests, in the child."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not be taken for an answer
    for line in sys.stdin.buffer:
        reply: dict[str, object]
        try:
            reply = {"result": handle(msgspec.json.decode(line, type=request_type))}
        except Failure as failure:
            reply = {"failure": (failure.kind, failure.detail)}
        answers.write(msgspec.json.encode(reply) + b"\n")
        answers.flush()

"""A child that runs one of CK's scripts and hands over its lines, so each can have a time limit."""

import os
import signal
import subprocess
import tempfile

from msgspec import Struct

from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.worker.process import serve


class Start(Struct, tag=True):
    command: list[str]
    environment: dict[str, str]
    given: str


class Next(Struct, tag=True):
    """Answered by the next line of output, by None at a clean end, and else by a crash."""


class Relay:
    def handle(self, request: Start | Next) -> str | None:
        if isinstance(request, Start):
            self._start(request)
            return None
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return line.decode(errors="replace")
        if code := self._process.wait():
            raise Failure(
                "crash", str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"
            )
        return None

    def _start(self, request: Start) -> None:
        with tempfile.TemporaryFile() as given:
            given.write(request.given.encode())
            given.seek(0)
            environment = os.environ | request.environment
            self._process = subprocess.Popen(
                request.command,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
            )


if __name__ == "__main__":
    serve(Start | Next, Relay().handle)

"""Reads what a family's command printed: one line of JSON, or the tool's own wording."""

import json
import re
from typing import Any, NamedTuple

from kernel_pipeline.measure.families.own.file import FamilyFile
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.worker.process import Finished
from kernel_pipeline.timings.sidecar import MS_PER_UNIT

_SHOWN = 200


class Reply(NamedTuple):
    latency_ms: float
    is_checked: bool


def read_reply(file: FamilyFile, done: Finished) -> Reply:
    """Gives the time, or raises Failure. The command's words outrank its exit status."""
    last_line = done.out.rstrip().rpartition("\n")[2].strip()
    reply = {} if file.time_pattern else _as_json(last_line)
    if line := file.wrong_pattern and done.line_with(file.wrong_pattern):
        raise Failure("wrong result", line)
    if reply.get("correct") is False:
        raise Failure("wrong result", "the command's own check failed")
    refusal = file.unsupported_pattern and done.line_with(file.unsupported_pattern)
    if why := refusal or reply.get("unsupported"):
        raise Failure("unsupported", str(why)[:_SHOWN])
    if done.code:
        raise Failure("crash", done.cause())
    if file.time_pattern:
        ms = _matched_ms(file, done)
    elif type(ms := reply.get("latency_ms", "")) not in (int, float):
        shown = repr(last_line[:_SHOWN]) if last_line else "nothing"
        raise Failure("garbled reply", f"it ended with {shown}, not with JSON that has latency_ms")
    if reply.get("correct") not in (None, True):
        raise Failure("garbled reply", f"correct is {str(reply['correct'])[:_SHOWN]!r}")
    if not 0 < ms < 1e12:
        raise Failure("garbled reply", f"the time is {str(ms)[:_SHOWN]}")
    return Reply(float(ms), bool(file.wrong_pattern or reply.get("correct")))


def _as_json(line: str) -> dict[str, Any]:
    try:
        reply = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return reply if isinstance(reply, dict) else {}


def _matched_ms(file: FamilyFile, done: Finished) -> float:
    """Reads the last time that was printed: any before it may be of a warm-up."""
    pattern = re.compile(str(file.time_pattern), re.MULTILINE)
    if not (found := pattern.findall(done.out) or pattern.findall(done.errors)):
        raise Failure("garbled reply", "time_pattern matches nothing that it printed")
    try:
        return float(found[-1]) * MS_PER_UNIT[str(file.time_unit)]
    except ValueError:
        raise Failure("garbled reply", f"the time is {found[-1][:_SHOWN]!r}") from None

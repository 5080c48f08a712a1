"""Tells the user's webhook when something needs a person, and keeps what it did not take."""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, HttpUrl

from kernel_pipeline.common.settings import Event
from kernel_pipeline.runtime.errors import cause_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.webhook import Failure

_SECOND_TRY_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 5
_FIRST_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_KEPT_DAYS = 7
_log = logging.getLogger(__name__)


class Notice(BaseModel):
    event: Event
    text: str
    made_at: float
    misses: int = 0
    due_at: float = 0
    """When the daemon next tries it."""
    not_before: float = 0
    """The receiver asked for no POST before this."""


def notify(workspace: Workspace, event: Event, text: str, *, occasion: object = None) -> None:
    """Sends a notice, once for each text and occasion. A webhook that is down stops no work."""
    settings = workspace.settings.upkeep
    if not settings.webhook_url or event not in settings.webhook_events:
        return
    path = _queue(workspace) / digest(event, text, occasion)
    notice = Notice(
        event=event, text=text.encode(errors="backslashreplace").decode(), made_at=time.time()
    )
    try:
        with workspace.lock("notices"):
            if path.exists() or _receipt(path).exists():
                return
            write_record(path, notice)
    except OSError:  # a full disk is just when a person is needed
        _post(workspace, settings.webhook_url, notice)
        return
    send_queued(workspace)


def send_queued(workspace: Workspace, *, early: bool = False) -> None:
    """Sends the notices that are due, oldest first. `early` waits only where the receiver asked."""
    queue = _queue(workspace)
    if not any(queue.glob("[!.]*")) or not (url := workspace.settings.upkeep.webhook_url):
        return
    try:
        with workspace.lock("notices"):
            notices = _read_queue(queue)
            if any(time.time() < notice.not_before for notice in notices.values()):
                return
            for path, notice in notices.items():
                if early or notice.due_at <= time.time():
                    failure = _post(workspace, url, notice)
                    _note(path, notice, failure)
                    if failure and (failure.is_down or failure.retry_after):
                        return
    except OSError as error:
        _log.warning("the webhook's queue cannot be kept: %s", cause_of(error))


def _queue(workspace: Workspace) -> Path:
    return workspace.root / "notices" / "queue"


def _receipt(queued: Path) -> Path:
    return queued.parent.parent / queued.name


def _read_queue(queue: Path) -> dict[Path, Notice]:
    """Reads the notices, oldest first, and gives up those that are damaged or too old."""
    notices = {}
    for path in queue.glob("[!.]*"):
        notice = sound_record(Notice, path)
        if notice and time.time() - notice.made_at < _KEPT_DAYS * 24 * 3600:
            notices[path] = notice
        else:
            path.replace(_receipt(path))
            _log.warning("the notice in %s was never taken, and is given up", _receipt(path))
    return dict(sorted(notices.items(), key=lambda item: item[1].made_at))


def _post(workspace: Workspace, url: HttpUrl, notice: Notice) -> "Failure | None":
    """Posts a notice. A new one gets a second try at once, if the pause for it is short."""
    from kernel_pipeline.pipeline.webhook import post

    body = {"event": notice.event, "text": notice.text, "workspace": str(workspace.root)}
    failure = post(url, body)
    may_pass_soon = failure and failure.may_pass and failure.retry_after <= _LONGEST_PAUSE_SECONDS
    if failure and may_pass_soon and not notice.misses:
        time.sleep(failure.retry_after or _SECOND_TRY_SECONDS)
        failure = post(url, body)
    if failure:
        _log.warning("the webhook did not take a %s notice: %s", notice.event, failure.cause)
    return failure


def _note(path: Path, notice: Notice, failure: "Failure | None") -> None:
    if failure is None:
        path.replace(_receipt(path))
        return
    wait = min(_FIRST_WAIT_SECONDS * 2**notice.misses, _LONGEST_WAIT_SECONDS)
    notice.misses += 1
    notice.due_at = time.time() + wait
    notice.not_before = time.time() + min(failure.retry_after, _LONGEST_WAIT_SECONDS)
    write_record(path, notice)

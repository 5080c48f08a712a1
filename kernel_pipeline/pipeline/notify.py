"""Posts a notice to the user's webhook when something needs a person, and queues what is missed.

The webhook's address may hold a secret, so no message repeats it.
"""

import logging
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, HttpUrl

from kernel_pipeline.common.settings import Event
from kernel_pipeline.runtime.errors import cause_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.workspace import Workspace

_TIMEOUT_SECONDS = 10
_SECOND_TRY_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 5
_FIRST_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_EXPIRY_DAYS = 7
_BUSY = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_log = logging.getLogger(__name__)


class Notice(BaseModel, defer_build=True):
    event: Event
    text: str
    made_at: float
    misses: int = 0
    due_at: float = 0
    """The time of the daemon's next try."""
    not_before: float = 0
    """The receiver asked for no POST before this time."""


@dataclass(frozen=True)
class _PostFailure:
    cause: str
    is_down: bool
    """Whether the receiver would refuse every other notice too."""
    is_transient: bool
    retry_after: float = 0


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
        _deliver(workspace, settings.webhook_url, notice)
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
                    failure = _deliver(workspace, url, notice)
                    _record_outcome(path, notice, failure)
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
        notice = read_if_intact(Notice, path)
        if notice and time.time() - notice.made_at < _EXPIRY_DAYS * 24 * 3600:
            notices[path] = notice
        else:
            path.replace(_receipt(path))
            _log.warning("the notice in %s was never taken, and is given up", _receipt(path))
    return dict(sorted(notices.items(), key=lambda item: item[1].made_at))


def _record_outcome(path: Path, notice: Notice, failure: _PostFailure | None) -> None:
    if failure is None:
        path.replace(_receipt(path))
        return
    wait = min(_FIRST_WAIT_SECONDS * 2**notice.misses, _LONGEST_WAIT_SECONDS)
    notice.misses += 1
    notice.due_at = time.time() + wait
    notice.not_before = time.time() + min(failure.retry_after, _LONGEST_WAIT_SECONDS)
    write_record(path, notice)


def _deliver(workspace: Workspace, url: HttpUrl, notice: Notice) -> _PostFailure | None:
    """Posts a notice. A new one gets a second try at once, if the pause for it is short."""
    body = {"event": notice.event, "text": notice.text, "workspace": str(workspace.root)}
    failure = _post(url, body)
    is_brief = failure and failure.is_transient and failure.retry_after <= _LONGEST_PAUSE_SECONDS
    if failure and is_brief and not notice.misses:
        time.sleep(failure.retry_after or _SECOND_TRY_SECONDS)
        failure = _post(url, body)
    if failure:
        _log.warning("the webhook did not take a %s notice: %s", notice.event, failure.cause)
    return failure


def _post(url: HttpUrl, body: dict[str, str]) -> _PostFailure | None:
    """Sends `body` as JSON. Returns None if the receiver accepted it."""
    import requests  # slow to import, and most workspaces have no webhook

    login = None
    if url.username or url.password:
        name, password = (unquote_to_bytes(part or "") for part in (url.username, url.password))
        login = requests.auth.HTTPBasicAuth(name, password)
    try:
        # A redirect would turn the POST into a GET, or hand the notice to another host.
        response = requests.post(
            str(url),
            json=body,
            auth=login,
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        )
    except (OSError, ValueError) as error:
        cause = f"it cannot be reached ({type(error).__name__})"
        return _PostFailure(cause, is_down=True, is_transient=True)
    response.close()
    status = response.status_code
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return None
    cause = f"it answered {status}"
    if status < HTTPStatus.BAD_REQUEST:
        cause += ", a redirect; set webhook_url to the address that it moved to"
    return _PostFailure(
        cause,
        is_down=status in _BUSY,
        is_transient=status in _BUSY or status >= HTTPStatus.INTERNAL_SERVER_ERROR,
        retry_after=_retry_seconds(response.headers.get("Retry-After", "0")),
    )


def _retry_seconds(header: str) -> float:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        return Retry().parse_retry_after(header)
    except (InvalidHeader, ValueError, OverflowError):
        return 0

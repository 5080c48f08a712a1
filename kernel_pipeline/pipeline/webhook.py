"""One POST to the user's webhook. Its address may hold a secret, so no answer repeats it."""

from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

import requests
from pydantic import HttpUrl
from requests.auth import HTTPBasicAuth
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

_SECONDS = 10
_BUSY = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


@dataclass(frozen=True)
class Failure:
    cause: str
    is_down: bool
    """It would take no other notice either."""
    may_pass: bool
    retry_after: float = 0


def post(url: HttpUrl, body: dict[str, str]) -> Failure | None:
    """Sends `body` as JSON, and gives None if the receiver took it."""
    login = None
    if url.username or url.password:
        login = HTTPBasicAuth(*(unquote_to_bytes(s or "") for s in (url.username, url.password)))
    try:
        # A redirect would turn the POST into a GET, or hand the notice to another host.
        answer = requests.post(
            str(url), json=body, auth=login, timeout=_SECONDS, allow_redirects=False, stream=True
        )
    except (OSError, ValueError) as error:
        cause = f"it cannot be reached ({type(error).__name__})"
        return Failure(cause, is_down=True, may_pass=True)
    answer.close()
    status = answer.status_code
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return None
    cause = f"it answered {status}"
    if status < HTTPStatus.BAD_REQUEST:
        cause += ", a redirect; set webhook_url to the address that it moved to"
    return Failure(
        cause,
        is_down=status in _BUSY,
        may_pass=status in _BUSY or status >= HTTPStatus.INTERNAL_SERVER_ERROR,
        retry_after=_retry_after(answer),
    )


def _retry_after(answer: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(answer.headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0

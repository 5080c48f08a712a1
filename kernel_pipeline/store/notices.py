"""Tells the user's webhook when something needs a person."""

import json
import logging
import urllib.request
from http.client import HTTPException

from kernel_pipeline.files import digest, write_text
from kernel_pipeline.settings import Event
from kernel_pipeline.store.workspace import Workspace

_ATTEMPTS, _SECONDS = 2, 10


def notify(workspace: Workspace, event: Event, text: str, *, occasion: object = None) -> None:
    """Once for each text and occasion. A webhook that is down never stops the work."""
    settings, sent = (
        workspace.settings.upkeep,
        workspace.root / "notices" / digest(event, text, occasion),
    )
    if not settings.webhook_url or event not in settings.webhook_events or sent.exists():
        return
    body = json.dumps({"event": event, "text": text, "workspace": str(workspace.root)})
    request = urllib.request.Request(
        str(settings.webhook_url), body.encode(), {"Content-Type": "application/json"}
    )
    for _ in range(_ATTEMPTS):
        try:
            with urllib.request.urlopen(request, timeout=_SECONDS):
                write_text(sent, body)
            return
        except (OSError, HTTPException) as error:
            cause = error
    # The address may hold a secret, so it stays out of the log.
    logging.getLogger(__name__).warning("the webhook did not take a %s notice: %s", event, cause)

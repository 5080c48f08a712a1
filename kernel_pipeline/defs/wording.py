"""Rewords messages for the UI, which has settings and sidecars where a command has flags."""

import re
from collections.abc import Collection

from kernel_pipeline.timings.sidecar import Sidecar

_COMMAND_OR_FLAG = re.compile(r"`[^`]*`|(?<!\S)--([a-z][a-z-]*)(?![\w=.-]\w)")


def in_ui_terms(message: str, settings: Collection[str] = ()) -> str:
    """Replaces each flag, outside a quoted command, by the setting or sidecar key of its name."""

    def reworded(match: re.Match[str]) -> str:
        name = (match[1] or "").replace("-", "_")
        name = "start_from" if name == "from" else name
        if name in settings:
            return f"the setting “{name}”"
        return f"“{name}” (in a sidecar)" if name in Sidecar.model_fields else match[0]

    return _COMMAND_OR_FLAG.sub(reworded, message)

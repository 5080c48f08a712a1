"""The names of a user's own kernels, which spell out the op and each parameter.

One is `blur:BLOCK=16:UNROLL=2`. Any other sign in a word is escaped as in a URL.
"""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from ..model_key import safe_name
from ..values import Value, typed_setting, value_text
from .base import ParsedName

_WORD = r"[A-Za-z0-9_.%+-]+"
_FORM = re.compile(rf"[a-z0-9_-]+(:{_WORD}={_WORD})+")


def own_name(op_type: str, parameters: Mapping[str, Value]) -> str:
    """Names a kernel. The order in which its parameters are given makes no difference."""
    words = {
        name: str(value).lower() if isinstance(value, bool) else value_text(value)
        for name, value in parameters.items()
    }
    return _joined(safe_name(op_type.lower()), words)


def parse_own(name: str) -> ParsedName | None:
    if not _FORM.fullmatch(name):
        return None
    op_type, *settings = name.split(":")
    pairs = (setting.split("=") for setting in settings)
    parameters = {unquote(key): typed_setting(unquote(text)) for key, text in pairs}
    identity = _joined(op_type, {key: value_text(value) for key, value in parameters.items()})
    return ParsedName(identity, {"op_type": op_type}, parameters)


def _joined(op_type: str, words: Mapping[str, str]) -> str:
    given = (f"{_escaped(name)}={_escaped(words[name])}" for name in sorted(words) if words[name])
    return ":".join([op_type, *given])


def _escaped(text: str) -> str:
    return quote(text, safe="+", errors="replace").replace("~", "%7E")

"""The names that kernel-pipeline itself makes: of its Triton and C kernels, and of a user's.

A custom name spells out the op and each parameter, as in `blur:BLOCK=16:UNROLL=2`. Any other
sign in a word is escaped as in a URL.
"""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from ..model_key import safe_name
from ..values import Value, typed_setting, value_text
from .base import KernelFamily, ParsedName, split_groups, triple_pattern

_BODY = (
    r"_(?:gemm|(?P<variant>conv_fwd))_(?P<dtype>[a-z]+[0-9]+)_"
    rf"(?P<layout>(?(variant)nhwgc|[rc]{{3}}))_{triple_pattern('tile')}"
)
_LAUNCH = r"_w(?P<num_warps>[0-9]{1,2})_s(?P<num_stages>[0-9]{1,2})"
_SPLIT = r"(?:_sk(?P<split_k_factor>[1-9][0-9]?))?"
_AMD = (
    r"(?:_mfma(?P<matrix_instr_nonkdim>16|32))?(?:_eu(?P<waves_per_eu>[1-9][0-9]?))?"
    r"(?:_kp(?P<kpack>2))?"
)
_LEFT_TO_TRITON = {"matrix_instr_nonkdim": 0, "waves_per_eu": 0}
AMD_KNOBS = (*_LEFT_TO_TRITON, "kpack")
_BUILTIN_FORMS = (
    re.compile(rf"(?P<family>triton){_BODY}{_LAUNCH}{_SPLIT}{_AMD}"),
    re.compile(rf"(?P<family>cpu){_BODY}"),
)
_WORD = r"[A-Za-z0-9_.%+-]+"
_CUSTOM_FORM = re.compile(rf"[a-z0-9_-]+(:{_WORD}={_WORD})+")


class Builtin(KernelFamily):
    def parse(self, name: str) -> ParsedName | None:
        return parse_builtin(name)


def parse_builtin(name: str) -> ParsedName | None:
    match = next(filter(None, (form.fullmatch(name) for form in _BUILTIN_FORMS)), None)
    if match is None:
        return None
    key, parameters = split_groups(match)
    if any(knob in parameters for knob in AMD_KNOBS):
        parameters |= {knob: parameters.get(knob, usual) for knob, usual in _LEFT_TO_TRITON.items()}
    if "variant" in key:
        return ParsedName(name, key | {"op_type": "grouped_conv", "variant": "forward"}, parameters)
    if key["family"] == "triton":
        parameters.setdefault("split_k_factor", 1)
    return ParsedName(name, {**key, "op_type": "gemm_universal"}, parameters)


def custom_name(op_type: str, parameters: Mapping[str, Value]) -> str:
    """Names a kernel. The order in which its parameters are given makes no difference."""
    words = {
        name: str(value).lower() if isinstance(value, bool) else value_text(value)
        for name, value in parameters.items()
    }
    return _joined(safe_name(op_type.lower()), words)


def parse_custom(name: str) -> ParsedName | None:
    if not _CUSTOM_FORM.fullmatch(name):
        return None
    op_type, *settings = name.split(":")
    pairs = (setting.split("=") for setting in settings)
    parameters = {unquote(key): typed_setting(unquote(text)) for key, text in pairs}
    identity = _joined(op_type, {key: value_text(value) for key, value in parameters.items()})
    return ParsedName(identity, {"op_type": op_type}, parameters)


def _joined(op_type: str, words: Mapping[str, str]) -> str:
    settings = (
        f"{_escaped(name)}={_escaped(words[name])}" for name in sorted(words) if words[name]
    )
    return ":".join([op_type, *settings])


def _escaped(text: str) -> str:
    return quote(text, safe="+", errors="replace").replace("~", "%7E")

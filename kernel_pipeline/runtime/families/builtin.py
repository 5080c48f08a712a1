"""The product's own Triton and C kernels."""

import re

from .base import Family, ParsedName, split_groups, triple_pattern

_BODY = (
    r"_(?:gemm|(?P<variant>conv_fwd))_(?P<dtype>[a-z]+[0-9]+)_"
    rf"(?P<layout>(?(variant)nhwgc|[rc]{{3}}))_{triple_pattern('tile')}"
)
_LAUNCH = r"_w(?P<num_warps>[0-9]{1,2})_s(?P<num_stages>[0-9]{1,2})"
_SPLIT = r"(?:_sk(?P<split_k_factor>[1-9][0-9]?))?"
_AMD = r"(?:_mfma(?P<matrix_instr_nonkdim>16|32))?(?:_eu(?P<waves_per_eu>[1-9][0-9]?))?"
AMD_KNOBS = ("matrix_instr_nonkdim", "waves_per_eu")
_FORMS = (
    re.compile(rf"(?P<family>triton){_BODY}{_LAUNCH}{_SPLIT}{_AMD}"),
    re.compile(rf"(?P<family>cpu){_BODY}"),
)


class Builtin(Family):
    def parse(self, name: str) -> ParsedName | None:
        return parse_builtin(name)


def parse_builtin(name: str) -> ParsedName | None:
    match = next(filter(None, (form.fullmatch(name) for form in _FORMS)), None)
    if match is None:
        return None
    key, parameters = split_groups(match)
    if any(knob in parameters for knob in AMD_KNOBS):
        parameters |= {knob: parameters.get(knob, 0) for knob in AMD_KNOBS}
    if "variant" in key:
        return ParsedName(name, key | {"op_type": "grouped_conv", "variant": "forward"}, parameters)
    if key["family"] == "triton":
        parameters.setdefault("split_k_factor", 1)
    return ParsedName(name, {**key, "op_type": "gemm_universal"}, parameters)

"""Composable Kernel's attention names."""

import re

from ..values import Value
from .base import ParsedName, split_groups, triple_pattern

FEATURES: dict[str, Value] = {
    "mode": "batch",
    "mask": "no",
    "bias": "no",
    "lse": False,
    "dropout": False,
    "logits": False,
    "sink": False,
    "skip": False,
    "qscale": "no",
    "paged_kv": False,
    "rope": "none",
    "deterministic": False,
    "dbias": False,
}
"""What a kernel is compiled for, with the defaults. It serves only problems that ask for the same.

They are problem fields under these names, and kernel parameters under `for_` and these names."""
TILES = ("tile_m0", "tile_n0", "tile_k0", "tile_n1", "tile_k1", "tile_k0max")
PADS = ("pad_s", "pad_sk", "pad_d", "pad_dv")

_SHORT = {"drop": "dropout", "qs": "qscale", "pkv": "paged_kv", "det": "deterministic"}
_NAME = re.compile(
    r"fmha_(?P<variant>[a-z_]+?)_(?P<dtype>(?:[a-z]+[0-9]+)+)_(?P<mode>batch|group)_"
    r"h(?P<max_hdim_q>[0-9]{1,9})(?:x(?P<max_hdim_v>[0-9]{1,9}))?_(?P<pipeline>[a-z0-9_]+?)_t"
    + "x".join(rf"(?P<{name}>[0-9]{{1,9}})" for name in TILES)
    + rf"(?:\.(?P<tag>\w+?))?_w{triple_pattern('warp_tile')}_pad"
    + "".join(rf"(?P<{name}>[0-9])" for name in PADS)
    + r"(?P<options>_mask=[\w=-]+)_bpc=(?P<blocks_per_cu>-?[0-9]{1,9})"
)
_OPTION = re.compile(r"_([a-z]+)=([\w-]+?)(?=_[a-z]+=|$)")


def parse_fmha(name: str) -> ParsedName | None:
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    key, parameters = split_groups(match)
    parameters.setdefault("max_hdim_v", parameters["max_hdim_q"])
    features = FEATURES | {"mode": parameters.pop("mode")}
    for short, value in _OPTION.findall(str(parameters.pop("options"))):
        option = _SHORT.get(short, short)
        if option in FEATURES:
            features[option] = value == "1" if isinstance(FEATURES[option], bool) else value
        else:
            parameters[f"option_{option}"] = int(value) if value.isdecimal() else value
    parameters |= {f"for_{feature}": value for feature, value in features.items()}
    return ParsedName(name, key | {"op_type": "fmha", "family": "ck"}, parameters)

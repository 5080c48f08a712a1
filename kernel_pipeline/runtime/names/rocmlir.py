"""rocMLIR: its PerfConfig strings, and how its tiles lie over a convolution.

A string's prefix and its number of fields together fix its layout.
"""

import re
from typing import Any

import numpy as np

from ..model_key import ModelKey
from ..ops import CONV, Fields, GemmView, Op, output_sizes
from ..values import Value
from .base import KernelFamily, ParsedName

_FORM = re.compile(r"(?:(?P<kind>attn|gemm):)?(?:v(?P<version>[0-9]):)?(?P<fields>[\w=, -]+)")
_INTEGER = re.compile(r"-?[0-9]{1,9}")

# `fifth` is the instruction's edge on MFMA chips, and the wave's width on WMMA chips.
_HEAD = "tile_m tile_n kpack_per_block m_per_wave"
_ATTENTION = "tile_m tile_m_g1 tile_n kpack_per_block m_per_wave"
_TUNING = "split_k_factor schedule_version output_swizzle"
_PLAIN = "threads tile_m tile_n tile_k m_per_thread n_per_thread"
_TRITON = (
    "tile_m tile_n tile_k kpack num_ctas num_waves mn_per_xdl split_k_factor num_stages "
    "waves_per_eu grid_group_size"
)
_SWITCHES = (
    "use_async_copy use_block_pingpong use_in_thread_transpose use_buffer_ops use_buffer_atomics"
)
_TRITON_V5 = f"{_TRITON} {_SWITCHES} use_reduction_layout use_optimize_epilogue"
_TRITON_FORMS = (
    _TRITON,
    f"{_TRITON} {_SWITCHES} _",
    f"{_TRITON} {_SWITCHES}",
    f"{_TRITON} {_SWITCHES} use_reduction_layout",
    _TRITON_V5,
)
_ROWS = [
    ("", 1, _PLAIN),
    ("", 2, f"{_PLAIN} split_k_factor"),
    ("", 3, f"{_PLAIN} {_TUNING}"),
    ("", 1, f"{_HEAD} fifth kpack force_unroll _"),
    ("", 2, f"{_HEAD} fifth kpack split_k_factor force_unroll _"),
    ("", 3, f"{_HEAD} fifth kpack {_TUNING} force_unroll _"),
    ("", 4, f"{_HEAD} n_per_wave mn_per_xdl kpack {_TUNING} force_unroll _"),
    (
        "",
        4,
        (
            f"{_HEAD} n_per_wave mn_per_xdl kpack {_TUNING} waves_per_eu grid_group_size"
            " force_unroll _"
        ),
    ),
    ("attn", 1, f"{_ATTENTION} fifth kpack force_unroll"),
    ("attn", 2, f"{_ATTENTION} fifth kpack {_TUNING} force_unroll"),
    ("attn", 3, f"{_ATTENTION} n_per_wave mn_per_xdl kpack {_TUNING} force_unroll"),
    ("attn", 3, f"{_ATTENTION} n_per_wave mn_per_xdl kpack {_TUNING} waves_per_eu force_unroll"),
    *(
        (kind, number, form)
        for kind in ("gemm", "attn")
        for number, form in enumerate(_TRITON_FORMS, 1)
    ),
    ("attn", 6, _TRITON_V5.replace("tile_k", "tile_n_g1 tile_k")),
]
_LAYOUTS = {(kind, version, len(form.split())): form.split() for kind, version, form in _ROWS}
_DEFAULTS = {
    "split_k_factor": 1,
    "schedule_version": 1,
    "output_swizzle": 2,
    "waves_per_eu": 0,
    "grid_group_size": 0,
}
_TRITON_DEFAULTS = dict.fromkeys([*_TRITON_V5.split(), "use_fast_atomics"], -1) | dict(
    zip(_TRITON.split(), (32, 32, 16, 1, 1, 4, 0, 1, 1, 0, 0), strict=True)
)
_NAMED = {
    "mPerBlock": "tile_m",
    "mPerBlockG0": "tile_m",
    "nPerBlock": "tile_n",
    "nPerBlockG0": "tile_n",
    "nPerBlockG1": "tile_n_g1",
    "kPerBlock": "tile_k",
    "numCTAs": "num_ctas",
    "matrixInstrNonkdim": "mn_per_xdl",
    "wavesPerEU": "waves_per_eu",
}


class RocMlir(KernelFamily):
    def parse(self, name: str) -> ParsedName | None:
        return parse_perf_config(name)

    def parse_for(self, name: str, key: ModelKey, arch: str) -> ParsedName | None:
        return parse_perf_config(name, arch, key.dtype or "")

    def tiled_view(self, key: ModelKey, op: Op, problem: Fields) -> GemmView | None:
        view = op.as_gemm(problem, key.variant)
        if view is None or op is not CONV or key.variant == "bwd_weight":
            return view
        # rocMLIR puts a convolution's channels on M. The others put its pixels there.
        if key.variant != "bwd_data":
            return view._replace(m=view.n, n=view.m)
        p = op.filled(problem)
        _, height, width = output_sizes(problem)
        rows, taps_y = _first_phase(p, "h", p["Hi"], p["Y"], height)
        columns, taps_x = _first_phase(p, "w", p["Wi"], p["X"], width)
        pixels = p["N"] * rows * columns
        return GemmView(view.batch, view.n, pixels, p["K"] / p["G"] * taps_y * taps_x)


def parse_perf_config(name: str, arch: str = "", dtype: str = "") -> ParsedName | None:
    """Reads a PerfConfig. The chip and the type decide what some fields mean, not the identity."""
    match = _FORM.fullmatch(name)
    if match is None:
        return None
    fields = _fields(match["kind"] or "", int(match["version"] or 1), match["fields"])
    if not fields:
        return None
    # -1 leaves a knob to the compiler, as an older string that lacks the knob does.
    chosen = [f"{key}={value}" for key, value in sorted(fields.items()) if value != -1]
    identity = f"{match['kind']}:" + ",".join(chosen)
    parameters: dict[str, Value] = {**fields, **_derived(fields, arch, dtype)}
    parameters.pop("fifth", None)
    return ParsedName(identity, {}, parameters)


def _fields(kind: str, version: int, text: str) -> dict[str, int] | None:
    parts = [part.strip().rpartition("=") for part in text.split(",")]
    if not all(_INTEGER.fullmatch(value) for _, _, value in parts):
        return None
    if kind and all(key for key, _, _ in parts):
        named = {
            _NAMED.get(key) or re.sub("([A-Z])", r"_\1", key).lower(): int(v) for key, _, v in parts
        }
        return _TRITON_DEFAULTS | named
    layout = _LAYOUTS.get((kind, version, len(parts)))
    if layout is None or "=" in text:
        return None
    fields = {
        key: int(value) for key, (_, _, value) in zip(layout, parts, strict=True) if key != "_"
    }
    return (_TRITON_DEFAULTS if "num_ctas" in fields else _DEFAULTS) | fields


def _derived(fields: dict[str, int], arch: str, dtype: str) -> dict[str, int]:
    radeon = bool(re.fullmatch(r"gfx1[0-9]{3}", arch))
    if "num_waves" in fields:
        return {}
    if "threads" in fields:
        return {"kpack": 1, "num_waves": max(1, fields["threads"] // (32 if radeon else 64))}
    m = fields["m_per_wave"]
    n = fields.get("n_per_wave", 0)
    edge = fields.get("mn_per_xdl", 16)
    # Strings from 2023 held the wave's width here on MFMA too. No instruction is wider than 32.
    if "fifth" in fields and ((radeon and dtype != "fp32") or fields["fifth"] > 32):
        n = fields["fifth"]
    elif "fifth" in fields:  # the compiler fits four waves at most
        edge = fields["fifth"]
        across = min(max(fields["tile_m"] // max(m, 1), 1), 4)
        m = fields["tile_m"] // across
        n = max(fields["tile_n"] // (4 // across), edge)
    return {
        "tile_k": fields["kpack_per_block"] * fields["kpack"],
        "m_per_wave": m,
        "n_per_wave": n,
        "mn_per_xdl": edge,
        "num_waves": max(fields["tile_m"] // max(m, 1), 1) * max(fields["tile_n"] // max(n, 1), 1),
    }


def _first_phase(problem: Fields, axis: str, size: Any, taps: Any, out: Any) -> tuple[Any, Any]:
    """Returns the positions and taps, on one axis, of a strided backward pass's first phase.

    rocMLIR splits such a pass into phases, and tunes for the first, the longest.
    """
    stride, dilation, pad = (problem[f"{name}_{axis}"] for name in ("stride", "dilation", "pad"))
    phases = stride / np.gcd(stride, dilation, dtype=np.int64, casting="unsafe")
    first = np.floor(np.maximum(0, pad - dilation * (phases - 1)) / stride)
    end = np.minimum(
        out + np.ceil(dilation * (taps - 1) / stride), np.ceil((pad + size - 1) / stride) + 1
    )
    return end - first, np.ceil(taps / phases)

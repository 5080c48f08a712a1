"""The ops: problem fields, FLOPs, bytes and the view as a GEMM, all computed on columns.

To add an op, add an `Op` and a row to `OPS`.
"""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .cache import cached_property
from .rules import OTHER_DIMENSIONS, Parameters, Rule

Fields = Mapping[str, Any]
"""Problem fields by name: float arrays of one length, or plain numbers."""


class GemmView(NamedTuple):
    """A problem as `batch` products of (m × k) by (k × n)."""

    batch: Any
    m: Any
    n: Any
    k: Any


def _spellings(names: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Turns {"fields": "their other names"}, each a list of words, into `Op.spellings`."""
    return {
        word: tuple(fields.split()) for fields, words in names.items() for word in words.split()
    }


class Op:
    """An operation. This base is the generic one, of which only the problem columns are known."""

    required: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, int]] = {}
    later_switches: ClassVar[tuple[str, ...]] = ()
    """Columns that only newer writers have. At 0 they leave the problem what it was."""
    spellings: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The fields that other usual names stand for, in a question."""
    has_axes: ClassVar[bool] = False
    """Whether a name for several fields may hold a value for each, as `stride=2x1` does."""
    sizes: ClassVar[tuple[str, ...]] = ()
    """The fields to scale, to make new problems from known ones."""
    aligned: ClassVar[tuple[str, ...]] = ()
    """The fields whose alignment usually decides how wide a kernel's loads may be."""
    tensors: ClassVar[tuple[str, ...]] = ()
    """Each tensor's number of elements, as an expression."""
    stages_tiles: ClassVar[bool] = False
    """Whether the op's kernels keep a tile of each input in shared memory."""
    rule_parameters: ClassVar[frozenset[str]] = frozenset()
    """The kernel parameters that `rules` reads."""

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return (*self.required, *self.defaults)

    def flops(self, problem: Fields) -> Any:
        """Counts the FLOPs. None where the op has no such count."""
        return None

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any] | None:
        """Counts the elements read, and the elements written."""
        return None

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView | None:
        """Returns the problem as a GEMM, if it tiles like one."""
        return None

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        """Returns the extent that is contiguous in memory, for both inputs and the output."""
        return []

    def extra_sizes(self, problem: Fields, variant: str | None) -> dict[str, Any]:
        """Returns further sizes that decide a kernel's speed. A model sees their logarithms."""
        return {}

    def channels_per_tap(self, problem: Fields, variant: str | None) -> Any:
        """Returns the run of K that a kernel may pad to whole tiles, or None for all of K."""
        return None

    def rules(self, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        """Returns, for each rule that holds in every family, a mask of the pairs that it bars."""
        return {}

    def narrowed(self, problem: Fields, shared: Collection[str]) -> dict[str, Any]:
        """Resets the fields that a name for several, such as `stride`, was not meant for."""
        return {}

    def faults(self, problem: Fields) -> list[tuple[Any, str]]:
        """Returns masks of the problems that cannot exist, each with the reason."""
        filled = self.filled(problem)
        return [(filled[name] < least, reason) for name, least, reason in self._limits]

    @cached_property
    def _limits(self) -> list[tuple[str, int, str]]:
        return [(n, self.least(n), f"{n} must be at least {self.least(n)}") for n in self.fields]

    def least(self, field: str) -> int:
        return min(self.defaults.get(field, 1), 1)

    def filled(self, problem: Fields) -> Fields:
        """Adds the defaults of the fields that are left out."""
        return {**self.defaults, **problem}


LAYOUTS = ("rcr", "rrr", "crr", "ccr")
AMBIGUOUS_BATCH_NAMES = ("g", "l", "groups", "num_groups", "group_count")
"""Names of a batch that may as well count a quantisation's groups, or number a layer."""


def contiguous_axes(layout: str | None) -> str:
    """Returns the contiguous axis of A, B and C. Layout letters are r(ow) or c(olumn)-major."""
    known = layout and len(layout) >= 3 and set(layout) <= {"r", "c"}
    a, b, c = list(layout[:3] if layout and known else "rcr")
    return ("k" if a == "r" else "m") + ("n" if b == "r" else "k") + ("n" if c == "r" else "m")


class Gemm(Op):
    """GEMM, plain or batched."""

    required = ("m", "n", "k")
    defaults: ClassVar[dict[str, int]] = {"split_k": 1, "batch_count": 1}
    spellings = _spellings(
        {
            "batch_count": "batch batches batch_size batchsize batchcount b bs bsz num_batches"
            f" {' '.join(AMBIGUOUS_BATCH_NAMES)}",
            "split_k": "k_batch",
        }
    )
    sizes = ("m", "n", "k")
    aligned = ("n", "k")
    tensors = ("m*k*batch_count", "n*k*batch_count", "m*n*batch_count")
    stages_tiles = True

    def flops(self, problem: Fields) -> Any:
        batch, m, n, k = self.as_gemm(problem, None)
        return 2.0 * batch * m * n * k

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any]:
        batch, m, n, k = self.as_gemm(problem, None)
        return batch * (m + n) * k, batch * m * n

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView:
        return GemmView(problem.get("batch_count", 1), problem["m"], problem["n"], problem["k"])

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        return [problem[axis] for axis in contiguous_axes(layout)]


CONV_AXES = (("Di", "Z", "d"), ("Hi", "Y", "h"), ("Wi", "X", "w"))
DIRECTIONS = ("forward", "bwd_data", "bwd_weight")
_DIRECTION_ALIASES = {
    "fwd": "forward",
    "bwd": "bwd_data",
    "bwdd": "bwd_data",
    "bwdw": "bwd_weight",
    "wrw": "bwd_weight",
}


def canonical_direction(name: str) -> str:
    return _DIRECTION_ALIASES.get(name, name)


def output_sizes(problem: Fields) -> list[Any]:
    """Computes Do, Ho and Wo."""
    p = {**Conv.defaults, **problem}
    return [
        (p[size] + 2 * p[f"pad_{axis}"] - (p[taps] - 1) * p[f"dilation_{axis}"] - 1)
        // np.maximum(p[f"stride_{axis}"], 1)
        + 1
        for size, taps, axis in CONV_AXES
    ]


def is_3d(problem: Fields) -> Any:
    return np.logical_or(problem.get("Di", 1) > 1, problem.get("Z", 1) > 1)


class _Volumes(NamedTuple):
    groups: Any
    channels_in: Any  # of one group
    channels_out: Any
    pixels_in: Any  # over the batch
    pixels_out: Any
    taps: Any


class Conv(Op):
    """Grouped convolution, 2-D and 3-D, in all three directions. C and K count all groups."""

    required = ("N", "C", "K", "Hi", "Wi", "Y", "X")
    defaults: ClassVar[dict[str, int]] = {
        "G": 1,
        "Di": 1,
        "Z": 1,
        **{f"stride_{axis}": 1 for axis in "dhw"},
        **{f"pad_{axis}": 0 for axis in "dhw"},
        **{f"dilation_{axis}": 1 for axis in "dhw"},
    }
    spellings = _spellings(
        {
            "N": "batch batch_size batchsize",
            "C": "in_channels cin c_in channels_in",
            "K": "out_channels cout c_out channels_out",
            "G": "groups group group_count num_groups",
            "Di": "d depth in_d",
            "Hi": "h height in_h ih",
            "Wi": "w width in_w iw",
            "Z": "kd kernel_d filter_d fil_d",
            "Y": "r kh kernel_h filter_h fil_h",
            "X": "s kw kernel_w filter_w fil_w",
            "Z Y X": "kernel_size filter_size",
            "stride_d": "conv_stride_d stride_z",
            "stride_h": "conv_stride_h stride_y sh u",
            "stride_w": "conv_stride_w stride_x sw v",
            "stride_d stride_h stride_w": "stride strides",
            "pad_d": "padding_d pad_z",
            "pad_h": "padding_h pad_y padding_y ph",
            "pad_w": "padding_w pad_x padding_x pw",
            "pad_d pad_h pad_w": "pad pads padding paddings",
            "dilation_d": "dil_d dilation_z",
            "dilation_h": "dil_h dilation_y dh",
            "dilation_w": "dil_w dilation_x dw",
            "dilation_d dilation_h dilation_w": "dilation dilations dil",
        }
    )
    has_axes = True
    sizes = ("N", "C", "K", "Hi", "Wi")
    aligned = ("C", "K")
    tensors = (
        "N*C*Di*Hi*Wi",
        "K*C/G*Z*Y*X",
        "N*K*cdiv(Di,stride_d)*cdiv(Hi,stride_h)*cdiv(Wi,stride_w)",
    )
    stages_tiles = True
    rule_parameters = frozenset({"ndim_spatial"})

    def flops(self, problem: Fields) -> Any:
        return 2.0 * prod(self.as_gemm(problem, "forward"))

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any]:
        v = self._volumes(problem)
        image = v.groups * v.channels_in * v.pixels_in
        weights = v.groups * v.channels_in * v.channels_out * v.taps
        result = v.groups * v.channels_out * v.pixels_out
        written = {"bwd_data": image, "bwd_weight": weights}.get(variant or "", result)
        return image + weights + result - written, written

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView:
        v = self._volumes(problem)
        if variant == "bwd_data":
            return GemmView(v.groups, v.pixels_in, v.channels_in, v.channels_out * v.taps)
        if variant == "bwd_weight":
            return GemmView(v.groups, v.channels_out, v.channels_in * v.taps, v.pixels_out)
        return GemmView(v.groups, v.pixels_out, v.channels_out, v.channels_in * v.taps)

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        v = self._volumes(problem)
        if variant in ("bwd_data", "bwd_weight"):
            return [v.channels_out, v.channels_in, v.channels_in]
        return [v.channels_in, v.channels_in, v.channels_out]

    def extra_sizes(self, problem: Fields, variant: str | None) -> dict[str, Any]:
        p = self.filled(problem)
        return {
            "taps": p["Z"] * p["Y"] * p["X"],
            "group_channels": self.contiguous(problem, variant, None)[0],
            "pixels": p["Hi"] * p["Wi"],
        }

    def channels_per_tap(self, problem: Fields, variant: str | None) -> Any:
        # Some kernels loop over the filter's taps, and pad the channels of each.
        return None if variant == "bwd_weight" else self.contiguous(problem, variant, None)[0]

    def rules(self, problem: Fields, kernel: Parameters) -> dict[Rule, Any]:
        if "ndim_spatial" not in kernel:
            return {}
        return {OTHER_DIMENSIONS: kernel["ndim_spatial"] == np.where(is_3d(problem), 2, 3)}

    def narrowed(self, problem: Fields, shared: Collection[str]) -> dict[str, Any]:
        is_flat = problem["Di"] == 1
        if "Z" not in shared:
            is_flat &= problem["Z"] == 1
        depth = (name for name in ("Z", "stride_d", "pad_d", "dilation_d") if name in shared)
        return {name: np.where(is_flat, self.defaults[name], problem[name]) for name in depth}

    def faults(self, problem: Fields) -> list[tuple[Any, str]]:
        groups = np.maximum(problem.get("G", 1), 1)
        depth, height, width = output_sizes(problem)
        return [
            *super().faults(problem),
            (problem["C"] % groups + problem["K"] % groups > 0, "G must divide C and K"),
            (np.minimum(depth, np.minimum(height, width)) < 1, "the filter exceeds the input"),
        ]

    def _volumes(self, problem: Fields) -> _Volumes:
        p = self.filled(problem)
        groups = np.maximum(p["G"], 1)
        return _Volumes(
            groups,
            p["C"] / groups,
            p["K"] / groups,
            p["N"] * p["Di"] * p["Hi"] * p["Wi"],
            p["N"] * prod(output_sizes(p)),
            p["Z"] * p["Y"] * p["X"],
        )


class Attention(Op):
    """Fused multi-head attention."""

    required = ("batch", "seqlen_q", "seqlen_k", "nhead_q", "nhead_k", "hdim_q", "hdim_v")
    tensors = (
        "batch*nhead_q*seqlen_q*hdim_q",
        "batch*nhead_k*seqlen_k*hdim_q",
        "batch*nhead_q*seqlen_q*seqlen_k",
    )
    later_switches = ("SlidingWindowSize", "TransBias")
    spellings = _spellings(
        {
            "batch": "batch_size b",
            "seqlen_q": "seq_len_q q_len",
            "seqlen_k": "seq_len_k seqlen_kv kv_len",
            "seqlen_q seqlen_k": "seqlen seq_len",
            "nhead_q": "num_heads_q q_heads",
            "nhead_k": "num_heads_k num_heads_kv num_kv_heads kv_heads",
            "nhead_q nhead_k": "nhead heads num_heads",
            "hdim_q": "head_dim_q head_dim_qk",
            "hdim_v": "head_dim_v",
            "hdim_q hdim_v": "hdim head_dim head_size",
        }
    )

    def flops(self, problem: Fields) -> Any:
        # No discount for masks: neither CK nor rocMLIR gives one.
        p = problem
        scores = p["batch"] * p["nhead_q"] * p["seqlen_q"] * p["seqlen_k"]
        return 2.0 * scores * (p["hdim_q"] + p["hdim_v"])

    def elements(self, problem: Fields, variant: str | None) -> tuple[Any, Any]:
        p = problem
        queries = p["batch"] * p["nhead_q"] * p["seqlen_q"]
        keys = p["batch"] * p["nhead_k"] * p["seqlen_k"]
        return queries * p["hdim_q"] + keys * (p["hdim_q"] + p["hdim_v"]), queries * p["hdim_v"]

    def as_gemm(self, problem: Fields, variant: str | None) -> GemmView:
        """Returns the first product, Q·Kᵀ."""
        p = problem
        return GemmView(p["batch"] * p["nhead_q"], p["seqlen_q"], p["seqlen_k"], p["hdim_q"])

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        return [problem["hdim_q"], problem["hdim_q"], problem["hdim_v"]]


GEMM = Gemm()
CONV = Conv()
ATTENTION = Attention()
GENERIC = Op()
# The first name of each op is the one that a file gets when only its columns tell.
OPS: dict[str, Op] = {
    "grouped_conv": CONV,
    "fmha": ATTENTION,
    "attention": ATTENTION,
    "gemm_universal": GEMM,
    "gemm": GEMM,
    "batched_gemm": GEMM,
    "gemm_preshuffle": GEMM,
    "gemm_multi_d": GEMM,
    "gemm_multi_abd": GEMM,
    "gemm_streamk": GEMM,
    "mx_gemm": GEMM,
}


def op_type_of(columns: Collection[str]) -> str | None:
    """Names the op whose fields these columns hold."""
    return next((name for name, op in OPS.items() if set(op.required) <= set(columns)), None)


def op_for(op_type: str, columns: Collection[str]) -> Op:
    """Finds the op that defines the FLOP count. An unknown op has none, whatever its columns."""
    op = OPS.get(op_type, GENERIC)
    return op if set(op.required) <= set(columns) else GENERIC


def op_by_columns(op_type: str, columns: Collection[str]) -> Op:
    """Finds the op that defines the problem's shape. An unknown op with m, n and k is a GEMM."""
    op = op_for(op_type, columns)
    return OPS.get(op_type_of(columns) or "", GENERIC) if op is GENERIC else op

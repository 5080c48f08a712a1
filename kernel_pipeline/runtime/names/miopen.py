"""What MIOpen's solvers need of a convolution, as their `IsApplicable` tests it.

These are the tests that follow from how a solver works. Those that come and go with releases,
such as limits on sizes, are left for a model to learn.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..model_key import ModelKey
from ..ops import CONV, Fields, Op, is_3d
from ..rules import Parameters, Rule
from .base import KernelFamily, Requirements, differs, not_plain_gemm, not_pointwise, split_settings

_STRIDES = ("stride_h", "stride_w")
_DIRECT_1X1 = "ConvAsm1x1U(V2)?|ConvAsmBwdWrW1x1|ConvOclDirectFwd1x1"
_WINOGRAD = "ConvBinWinogradRxSf(2x3|2x3g1|3x2)"


def _not_multiples(problem: Fields, of_pixels: int, of_filters: int, of_depth: int) -> Any:
    _, pixels, filters, depth = CONV.as_gemm(problem, "forward")
    return pixels % of_pixels + filters % of_filters + depth % of_depth > 0


def _no_xdlops_grid(problem: Fields) -> Any:
    """Negates `IsValidGridGemmXdlops`."""
    _, n, m, k = CONV.as_gemm(problem, "forward")
    rest = (m % 16) * (n % 64) + m * n % 256 + k * m % 64 + k * n % 64
    return (rest > 0) | _not_multiples(problem, 16, 4, 4)


def _odd_strides(problem: Fields) -> Any:
    return (problem["stride_w"] > 2) | (problem["stride_w"] != problem["stride_h"])


class _SolverTest(NamedTuple):
    solvers: str
    """A pattern."""
    message: str
    fails: Callable[[Fields], Any]


_TESTS = {
    "2d": _SolverTest(
        rf"{_DIRECT_1X1}|{_WINOGRAD}|ConvOclBwdWrW1x1|ConvAsm3x3U|GemmFwd1x1_0_2|GemmBwd1x1_stride2"
        r"|ConvAsmImplicitGemmGTCDynamic(Fwd|Bwd|Wrw)XdlopsNHWC"
        r"|ConvHipImplicitGemm(Forward|Wrw)V4R[45]Xdlops(_Padded_Gemm)?",
        "the solver is for 2-D problems",
        is_3d,
    ),
    "one_group": _SolverTest(
        f"{_DIRECT_1X1}|ConvOclBwdWrW1x1|ConvOclDirectFwd11x11|ConvHipImplicitGemmV4R4Fwd",
        "the solver takes no groups",
        lambda p: p["G"] > 1,
    ),
    "pointwise": _SolverTest(
        f"{_DIRECT_1X1}|GemmFwd1x1_0_2|GemmBwd1x1_stride2",
        "the solver needs a 1×1 filter with no padding",
        not_pointwise,
    ),
    "1x1": _SolverTest(
        "ConvOclBwdWrW1x1",
        "the solver needs a 1×1 filter, and channels in sixteens",
        lambda p: differs(p, 1, *"YX") | (p["C"] % 16 + p["K"] % 16 > 0),
    ),
    "not_1x1": _SolverTest(
        "ConvHipImplicitGemmForwardV4R5Xdlops",
        "the solver takes no 1×1 filter",
        lambda p: p["Y"] * p["X"] == 1,
    ),
    "3x3": _SolverTest(
        "ConvAsm3x3U",
        "the solver needs a 3×3 filter, with padding and stride 1",
        lambda p: differs(p, 3, *"YX") | differs(p, 1, "pad_h", "pad_w", *_STRIDES),
    ),
    "11x11": _SolverTest(
        "ConvOclDirectFwd11x11",
        "the solver needs an 11×11 filter with stride 4",
        lambda p: differs(p, 11, *"YX") | differs(p, 4, *_STRIDES),
    ),
    "plain_gemm": _SolverTest(
        "GemmFwd1x1_0_1(_int8)?|Gemm(Bwd|Wrw)1x1_stride1",
        "the solver needs a 1×1 filter with stride 1 and no padding",
        not_plain_gemm,
    ),
    "no_plain_gemm": _SolverTest(
        "Gemm(Fwd|Bwd)Rest|GemmWrwUniversal",
        "the solver leaves a 1×1 filter with stride 1 to another",
        lambda p: not_plain_gemm(p) == 0,
    ),
    "stride_2": _SolverTest(
        "GemmFwd1x1_0_2|GemmBwd1x1_stride2",
        "the solver needs stride 2",
        lambda p: differs(p, 2, *_STRIDES),
    ),
    "small_stride": _SolverTest(
        "ConvAsm1x1U(V2)?|ConvAsmBwdWrW1x1",
        "the solver needs one stride, of 1 or 2",
        _odd_strides,
    ),
    "winograd": _SolverTest(
        _WINOGRAD,
        "the solver needs one stride, of 1 or 2, and no dilation",
        lambda p: _odd_strides(p) | differs(p, 1, "dilation_h", "dilation_w"),
    ),
    "xdlops_grid": _SolverTest(
        "ConvHipImplicitGemmForwardV4R[45]Xdlops",
        "the solver's waves do not divide this problem",
        _no_xdlops_grid,
    ),
    "ragged": _SolverTest(
        "ConvHipImplicitGemmForwardV4R4Xdlops_Padded_Gemm",
        "the solver takes only problems that need padding",
        lambda p: _not_multiples(p, 64, 16, 4) == 0,
    ),
    "whole_tiles": _SolverTest(
        "ConvHipImplicitGemmV4R4Fwd",
        "the solver's tiles do not divide this problem",
        lambda p: _not_multiples(p, 32, 32, 4),
    ),
}
_ANY_SOLVER = re.compile("|".join(test.solvers for test in _TESTS.values()))


class MiopenRequirements(Requirements):
    prefix = "miopen_"
    neutral = dict.fromkeys(_TESTS, 0)

    def claims(self, name: str) -> bool:
        return bool(_ANY_SOLVER.fullmatch(split_settings(name)[0]))

    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        solver = split_settings(name)[0]
        return {word: 1 for word, test in _TESTS.items() if re.fullmatch(test.solvers, solver)}

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        if op is not CONV:
            return {}
        filled = CONV.filled(problem)
        return {
            Rule(f"miopen_{word}", test.message): (needs[word] == 1) & test.fails(filled)
            for word, test in _TESTS.items()
            if word in needs
        }


class Miopen(KernelFamily):
    """Solvers, whose names hold no parameters."""

    requirements = MiopenRequirements()

"""The tests of a problem's sizes that CK Tile and CK's classic instances have in common."""

from typing import Any

import numpy as np

from ..ops.base import Fields
from ..ops.dtypes import element_bytes
from ..rules import Rule

_WIDEST_BYTES = 16


def padding_rule(problem: Fields, axis: str, tile: Any, is_padded: Any) -> dict[Rule, Any]:
    message = f"{axis} is not a multiple of tile_{axis}, and it is built without pad_{axis}"
    return {Rule(f"ck_pad_{axis}", message): _is_ragged(problem[axis], tile) & (is_padded == 0)}


def split_of(problem: Fields, own_split: Any) -> Any:
    """Gives the number of parts of K, which the problem or the kernel may set."""
    return np.fmax(problem.get("split_k", 1), own_split)


def split_rule(problem: Fields, tile_k: Any, split: Any) -> dict[Rule, Any]:
    rule = Rule("ck_split_k", "k is not a multiple of tile_k × split_k")
    return {rule: (split > 1) & _is_ragged(problem["k"], tile_k * split)}


def vector_rule(operand: str, label: str, extent: Any, width: Any) -> dict[Rule, Any]:
    """Checks an operand's contiguous extent, which the message calls `label`."""
    message = f"{label} is not a multiple of its vector width for {operand.upper()}"
    return {Rule(f"ck_vector_{operand}", message): _is_ragged(extent, width)}


def widest_vector(dtype: str | None) -> float:
    """Gives the most elements that CK moves at once. A size that suits it suits any width."""
    return _WIDEST_BYTES // (element_bytes(dtype) or 2)


def _is_ragged(size: Any, step: Any) -> Any:
    return size % np.maximum(step, 1) > 0

"""The same kernel as a family, so that `sweep` and `validate` can time it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from attention import attend, attention, expected, operands


@lru_cache(maxsize=1)
def _case(*sizes: int, causal: bool) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Makes a problem's tensors once, for all its configurations."""
    tensors = operands(*sizes)
    return tensors, expected(tensors, causal)


def set_up(problem: dict[str, Any], parameters: dict[str, int]) -> tuple[Callable, Callable]:
    sizes = (problem[name] for name in ("heads", "seqlen_q", "seqlen_k", "HEAD_DIM"))
    tensors, right = _case(*sizes, causal=problem["CAUSAL"])
    tensors[-1].fill_(torch.nan)  # so that no kernel passes on what an earlier one wrote

    def launch() -> None:
        attend(tensors, problem["CAUSAL"], attention.fn, **parameters)

    def check() -> bool:
        return torch.allclose(tensors[-1], right, atol=5e-3, rtol=1e-2)

    return launch, check

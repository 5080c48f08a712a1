"""GEMM, plain or batched."""

from typing import Any, ClassVar

from .base import Fields, GemmView, Op, spelt

LAYOUTS = ("rcr", "rrr", "crr", "ccr")


def contiguous_axes(layout: str | None) -> str:
    """Gives the contiguous axis of A, B and C. Layout letters are r(ow) or c(olumn)-major."""
    known = layout and len(layout) >= 3 and set(layout) <= {"r", "c"}
    a, b, c = list(layout[:3] if layout and known else "rcr")
    return ("k" if a == "r" else "m") + ("n" if b == "r" else "k") + ("n" if c == "r" else "m")


DOUBTFUL_BATCHES = ("g", "l", "groups", "num_groups", "group_count")
"""Names of a batch that may as well count a quantisation's groups, or number a layer."""


class Gemm(Op):
    required = ("m", "n", "k")
    defaults: ClassVar[dict[str, int]] = {"split_k": 1, "batch_count": 1}
    spellings = spelt(
        {
            "batch_count": "batch batches batch_size batchsize batchcount b bs bsz num_batches"
            f" {' '.join(DOUBTFUL_BATCHES)}",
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

"""Fused multi-head attention."""

from typing import Any

from .base import Fields, GemmView, Op, spelt


class Attention(Op):
    required = ("batch", "seqlen_q", "seqlen_k", "nhead_q", "nhead_k", "hdim_q", "hdim_v")
    tensors = (
        "batch*nhead_q*seqlen_q*hdim_q",
        "batch*nhead_k*seqlen_k*hdim_q",
        "batch*nhead_q*seqlen_q*seqlen_k",
    )
    later_switches = ("SlidingWindowSize", "TransBias")
    spellings = spelt(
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
        """Gives the first product, Q·Kᵀ."""
        p = problem
        return GemmView(p["batch"] * p["nhead_q"], p["seqlen_q"], p["seqlen_k"], p["hdim_q"])

    def contiguous(self, problem: Fields, variant: str | None, layout: str | None) -> list[Any]:
        return [problem["hdim_q"], problem["hdim_q"], problem["hdim_v"]]

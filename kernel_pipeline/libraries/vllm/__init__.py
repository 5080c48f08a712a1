"""vLLM: its fused-MoE configurations."""

# What the decorator wrote for 40 shapes of attention.py on an NVIDIA H100, joined into one file.
op_type: attention
dtype: fp16
device: h100
family: autotune
toolchain: triton 3.6.0, kernel b8eabdf7dc6abc37
measured_at: 2026-12-30 05:09
problem_columns: [heads, seqlen_q, seqlen_k, HEAD_DIM, CAUSAL]

op: attention
runs_on: gpu
dtype: fp16
problem:
  heads: {min: 4, max: 512, step: 4}
  seqlen_q: {min: 1, max: 8192}
  seqlen_k: {min: 64, max: 8192}
  HEAD_DIM: [64, 128]
  CAUSAL: [false, true]
parameters:
  BLOCK_M: [16, 32, 64, 128]
  BLOCK_N: [32, 64, 128]
  num_warps: [2, 4, 8]
  num_stages: [1, 2, 3]
where: >-
  2 * num_warps < BLOCK_M < 64 * num_warps
  and seqlen_q <= seqlen_k and heads * seqlen_k <= 2**20 and heads * seqlen_q * seqlen_k <= 2**29
as_gemm:
  batch: heads
  m: seqlen_q
  n: HEAD_DIM
  k: seqlen_k - CAUSAL * seqlen_q // 2
  tile_m: BLOCK_M
  tile_n: HEAD_DIM
  tile_k: BLOCK_N
sources: [attention.py]
python: flash.py:set_up

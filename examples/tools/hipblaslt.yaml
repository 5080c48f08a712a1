# NOT RUN: written from hipBLASLt's documentation and logs, and tried only against a stand-in.
op: gemm_universal
runs_on: gpu
dtype: {fp16: f16_r, bf16: bf16_r}
# hipBLASLt is column-major, so a row-major product swaps A with B, and m with n.
layout:
  rcr: [--transA, T, --transB, N]
  rrr: [--transA, N, --transB, N]
problem:
  m: {min: 1, max: 8192}
  n: {min: 256, max: 16384, step: 64}
  k: {min: 256, max: 16384, step: 64}
# An index holds for one build only. Put here the range that
# `hipblaslt-bench --algo_method all --print_kernel_info` lists for your type and layout.
parameters:
  solution_index: {min: 0, max: 499}
run: [
  hipblaslt-bench, -m, "{n}", -n, "{m}", -k, "{k}", "{layout}",
  --precision, "{dtype}", --compute_type, f32_r, --use_gpu_timer,
  --algo_method, index, --solution_index, "{solution_index}",
]
# The time ends the line of values. --verify would add columns after it, so no output is checked.
time_pattern: '^\s*[NT],[NT],.*,([0-9.e+]+)\s*$'
time_unit: us
unsupported_pattern: 'NO solution found'

# NOT RUN: written from rocMLIR's source and tests, and tried only against a stand-in.
# It validates the fp16 GEMM models that rocMLIR's .tsv.debug files train. The driver checks no output.
op: gemm_universal
runs_on: gpu
dtype: {fp16: [-t, f16, -out_datatype, f16]}
# The letters say whether A, B and the output are transposed.
layout:
  rrr: [-transA=false, -transB=false]
  rcr: [-transA=false, -transB=true]
  crr: [-transA=true, -transB=false]
  ccr: [-transA=true, -transB=true]
problem:
  m: {min: 16, max: 8192}
  n: {min: 16, max: 8192}
  k: {min: 16, max: 8192}
  batch_count: 1
  out_dtype: fp16
parameters:
  perf_config: {pattern: '[a-z0-9][A-Za-z0-9:,=-]*'}
# This depends on the problem alone, so it is made once for each.
build: [
  rocmlir-gen, --operation, gemm, --arch, "{arch}", "{dtype}", "{layout}",
  -g, "{batch_count}", -m, "{m}", -n, "{n}", -k, "{k}", --perf_config=, -o, "{output}",
]
run: [rocmlir-tuning-driver, "--benchmark-config={perf_config}", "{output}"]
time_pattern: '\t([0-9.e+]+)$'
time_unit: ns
unsupported_pattern: '\tN/A$'

# NOT RUN: written from MIOpenDriver's source, and tried only against a stand-in.
# It validates the models that MIOpen's find-db files train, for 2-D convolutions.
op: grouped_conv
runs_on: gpu
variant: {forward: 1, bwd_data: 2, bwd_weight: 4}
dtype: {fp32: conv, fp16: convfp16, bf16: convbfp16}
layout: {nchw: NCHW, nhwc: NHWC}
# Recorded problems may have any sizes. These ranges are for `sweep` and `validate --fresh`.
problem:
  N: {min: 1, max: 128}
  C: {min: 8, max: 1024, step: 8}
  K: {min: 8, max: 1024, step: 8}
  Hi: {min: 7, max: 112}
  Wi: {min: 7, max: 112}
  Y: [1, 3]
  X: [1, 3]
  G: 1
  stride_h: [1, 2]
  stride_w: [1, 2]
  pad_h: [0, 1]
  pad_w: [0, 1]
  dilation_h: 1
  dilation_w: 1
parameters:
  solver: {pattern: '[A-Za-z][A-Za-z0-9_<>, -]*'}
run: [
  MIOpenDriver, "{dtype}", --forw, "{variant}", --solution, "{solver}", --time, 1, --verify, 1,
  --in_layout, "{layout}", --fil_layout, "{layout}", --out_layout, "{layout}",
  -n, "{N}", -c, "{C}", -k, "{K}", -H, "{Hi}", -W, "{Wi}", -y, "{Y}", -x, "{X}", -g, "{G}",
  -u, "{stride_h}", -v, "{stride_w}", -p, "{pad_h}", -q, "{pad_w}",
  -l, "{dilation_h}", -j, "{dilation_w}",
]
time_pattern: 'GPU Kernel Time .* Elapsed: ([0-9.]+) ms'
time_unit: ms
wrong_pattern: '(?i)Convolution( Data| Weights)? FAILED'
unsupported_pattern: 'is not applicable'

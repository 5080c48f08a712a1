# Composable Kernel's architecture rules, from dispatcher/codegen/arch_specs.json 1.2.0 and
# gemm_utils.expand_sweep. Triples are m x n x k. Warp tiles go by "A" or "A_B" types.

# gemm_waves: a narrower list for GEMM. cdna5 has rules of its own for the TDM pipelines.
# async_loads: CK is known to build the asynchronous pipelines for it.
archs:
  gfx908:
    lds_bytes: 65536
    waves: &four [1x4x1, 2x2x1, 4x1x1]
    warp_tiles:
      fp32: &fp32 [16x16x4, 16x16x8, 16x16x16, 32x32x4, 32x32x8]
      fp16: &half908 [32x32x8, 16x16x16, 32x32x16, 16x16x32]
      bf16: *half908
      int8: &int8 [32x32x16, 16x16x32]
  gfx90a:
    lds_bytes: 65536
    waves: *four
    gemm_waves: *four
    warp_tiles: &tiles90a
      fp32: *fp32
      fp16: &half [32x32x8, 16x16x16, 32x32x16, 16x16x32, 4x64x16, 64x4x16]
      bf16: *half
      fp8: &eight90a [32x32x16, 32x32x32]
      bf8: *eight90a
      int8: *int8
    preshuffle_warp_tiles:
      fp16: &shuffled [32x32x8, 16x16x16, 32x32x16, 16x16x32, 64x4x16]
      bf16: *shuffled
      fp8: *eight90a
      bf8: *eight90a
  gfx942:
    lds_bytes: 65536
    waves: [1x1x1, 1x2x1, 1x4x1, 2x1x1, 2x1x2, 2x2x1, 4x1x1]
    gemm_waves: *four
    warp_tiles:
      <<: *tiles90a
      fp8: &eight942 [32x32x16, 32x32x32, 16x16x32, 16x16x64]
      bf8: *eight942
      fp8_bf8: [32x32x16, 16x16x32, 32x32x32]
      bf8_fp8: [32x32x16]
    preshuffle_warp_tiles: {fp16: *shuffled, bf16: *shuffled, fp8: *eight942, bf8: *eight942, int8: *int8}
  gfx950:
    async_loads: true
    lds_bytes: 163840
    waves: [1x1x1, 1x2x1, 1x4x1, 2x1x1, 2x1x2, 2x2x1, 4x1x1, 8x2x1, 4x4x1]
    gemm_waves: *four
    warp_tiles:
      <<: *tiles90a
      fp8: &eight950 [32x32x16, 32x32x32, 16x16x32, 16x16x64, 16x16x128, 32x32x64]
      bf8: *eight950
      fp8_bf8: [32x32x16, 16x16x32, 32x32x32, 16x16x128, 32x32x64]
      bf8_fp8: [32x32x16, 16x16x128, 32x32x64]
      pk_fp4: [16x16x128]
    preshuffle_warp_tiles:
      fp16: &shuffled950 [32x32x8, 16x16x16, 32x32x16, 16x16x32, 64x4x16, 32x32x32, 16x16x64]
      bf16: *shuffled950
      fp8: *eight950
      bf8: *eight950
  gfx1100:
    lds_bytes: 65536
    waves: &eight [2x4x1, 1x8x1, 8x1x1, 4x2x1]
    warp_tiles: &wmma {fp16: &square [16x16x16], bf16: *square, int8: *square}
  gfx1200: &rdna4
    lds_bytes: 65536
    waves: *eight
    warp_tiles: {<<: *wmma, fp8: *square, bf8: *square, fp8_bf8: *square, bf8_fp8: *square}
  gfx1201: *rdna4
  gfx1250:
    cdna5: true
    async_loads: true
    lds_bytes: 327680
    waves: [2x4x1, 1x8x1, 8x1x1, 4x2x1, 2x1x1, 1x2x2, 4x1x1, 1x4x1, 2x2x1]
    warp_tiles:
      fp32: [16x16x4]
      fp16: [16x16x32]
      bf16: [16x16x32]
      fp8: [16x16x64, 16x16x128]
      bf8: [16x16x64, 16x16x128]
      int8: [16x16x64]

# The least tile, and what it must be a multiple of.
operators:
  gemm: {least: 16x16x8, multiple: 16x16x8}
  preshuffle: {least: 64x64x32, multiple: 32x32x16}
  forward: {least: 1x16x16, multiple: 1x16x16}
  bwd_data: {least: 1x16x16, multiple: 1x16x16}
  bwd_weight: {least: 16x16x1, multiple: 16x16x1}

pipelines:
  # The share of the LDS that one stage may take. A pipeline that is not listed has all of it.
  lds_share:
    {mem: 1, compv1: 1, compv2: 1, compv3: 1, compv5: 1, wavelet: 1, basic_v1: 1, basic_async_v1: 1,
     preshuffle_tdm: 1, compv4: 0.5, compv6: 0.5, preshufflev1: 0.5, preshufflev2: 0.5,
     comp_async: 0.5, comp_tdm: 0.5, comp_tdm_v2: 0.5, comp_tdm_pc: 0.25}
  for_preshuffle: [preshufflev2, preshuffle_tdm, comp_tdm, comp_tdm_v2, comp_async]
  only_for_preshuffle: [preshufflev1, preshufflev2, preshuffle_tdm]
  for_backward_conv: [compv3, mem]
  no_interwave: [compv3, compv4, compv5, compv6, comp_async, comp_tdm, comp_tdm_v2]
  asynchronous: [comp_async, basic_async_v1]

# The only tiles on which a convolution takes compv4, from grouped_config_rules_default.py.
conv_compv4_tiles: [16x64x64, 32x64x64, 64x64x64, 16x64x128, 32x64x128, 64x64x128]

# What a convolution set means when it names no data_type.
conv_dtypes:
  gfx908: [fp16, fp32]
  gfx90a: [fp16, bf16, fp32]
  gfx942: [fp16, bf16, fp32, fp8, bf8, int8]
  gfx950: [fp16, bf16, fp32, fp8, bf8, int8]

# A larger set can be counted, but not filtered, listed or exported.
max_combinations: 20000000

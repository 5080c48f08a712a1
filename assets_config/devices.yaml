# One entry a part. docs/configuration.md gives the fields and the sources.
# Peaks are dense TFLOPS on the matrix units. l2_cache_kb is for the whole device.
# default_for_arch: assumed when only the arch is known, as CK's converter does.
# commoner: assumed when arch and CU count fit two parts.

mi100:
  {arch: gfx908, num_cus: 120, simds_per_cu: 4, shader_engines: 8, max_clock_mhz: 1502,
   max_waves_per_cu: 40, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 16,
   l2_cache_kb: 8192, l3_cache_kb: 0, num_xcd: 1, memory_gb_s: 1228,
   peak_tflops: {fp32: 46.1, fp16: 184.6, bf16: 92.3, int8: 184.6}}

mi210: &cdna2
  {arch: gfx90a, num_cus: 104, simds_per_cu: 4, shader_engines: 8, max_clock_mhz: 1700,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 16,
   l2_cache_kb: 8192, l3_cache_kb: 0, num_xcd: 1, memory_gb_s: 1640,
   peak_tflops: {fp32: 45.3, fp16: 181.0, bf16: 181.0, int8: 181.0}}

mi250x:  # one GCD: the card shows up as two devices
  <<: *cdna2
  num_cus: 110
  default_for_arch: true
  peak_tflops: {fp32: 47.9, fp16: 191.5, bf16: 191.5, int8: 191.5}

mi325x: &cdna3
  {arch: gfx942, num_cus: 304, simds_per_cu: 4, shader_engines: 32, max_clock_mhz: 2100,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 32,
   l2_cache_kb: 32768, l3_cache_kb: 262144, num_xcd: 8, memory_gb_s: 6000,
   peak_tflops: {fp32: 163.4, fp16: 1307.4, bf16: 1307.4, fp8: 2614.9, int8: 2614.9}}

mi300x:
  <<: *cdna3
  memory_gb_s: 5300
  commoner: true

mi300a:
  <<: *cdna3
  num_cus: 228
  shader_engines: 24
  l2_cache_kb: 24576
  num_xcd: 6
  memory_gb_s: 5300
  default_for_arch: true
  other_arch_names: [gfx940]
  peak_tflops: {fp32: 122.6, fp16: 980.6, bf16: 980.6, fp8: 1961.2, int8: 1961.2}

mi308x:  # no data sheet: clock and peaks are unknown; caches and bandwidth are unverified
  <<: *cdna3
  num_cus: 80
  shader_engines: null
  max_clock_mhz: null
  l2_cache_kb: 16384
  num_xcd: 4
  memory_gb_s: 5300
  peak_tflops: {}

mi350x: &cdna4  # shader_engines is unverified
  {arch: gfx950, num_cus: 256, simds_per_cu: 4, shader_engines: 32, max_clock_mhz: 2200,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 163840, l1_cache_kb: 32,
   l2_cache_kb: 32768, l3_cache_kb: 262144, num_xcd: 8, memory_gb_s: 8000,
   peak_tflops: {fp32: 144.2, fp16: 2306.9, bf16: 2306.9, fp8: 4613.7, int8: 4613.7}}

mi355x:
  <<: *cdna4
  max_clock_mhz: 2400
  default_for_arch: true
  commoner: true
  peak_tflops: {fp32: 157.3, fp16: 2516.6, bf16: 2516.6, fp8: 5033.2, int8: 5033.2}

rx7900xtx:
  {arch: gfx1100, num_cus: 96, num_wgps: 48, simds_per_cu: 2, max_clock_mhz: 2500,
   max_waves_per_cu: 32, wavefront_size: 32, lds_capacity: 65536, l1_cache_kb: 32,
   l2_cache_kb: 6144, l3_cache_kb: 98304, num_xcd: 1, memory_gb_s: 960,
   peak_tflops: {fp32: 61.4, fp16: 122.9, bf16: 122.9, int8: 122.9}}

rx9070xt:  # the fp8 peak is unverified
  {arch: gfx1201, num_cus: 64, num_wgps: 32, simds_per_cu: 2, shader_engines: 4,
   max_clock_mhz: 2970, max_waves_per_cu: 32, wavefront_size: 32, lds_capacity: 65536,
   l1_cache_kb: 32, l2_cache_kb: 8192, l3_cache_kb: 65536, num_xcd: 1, memory_gb_s: 640,
   peak_tflops: {fp32: 48.7, fp16: 194.6, bf16: 194.6, fp8: 389.3, int8: 389.3}}

r9nano:
  {arch: gfx803, num_cus: 64, simds_per_cu: 4, max_clock_mhz: 1000, wavefront_size: 64,
   lds_capacity: 65536, l1_cache_kb: 16, l2_cache_kb: 2048, l3_cache_kb: 0, num_xcd: 1,
   memory_gb_s: 512, peak_tflops: {fp32: 8.19, fp16: 8.19}}

h200: &hopper  # SXM
  {arch: sm_90, num_cus: 132, simds_per_cu: 4, max_clock_mhz: 1980, max_waves_per_cu: 64,
   wavefront_size: 32, lds_capacity: 232448, l2_cache_kb: 61440, l3_cache_kb: 0, num_xcd: 1,
   memory_gb_s: 4800, peak_tflops: {fp16: 990, bf16: 990}}

h100:  # SXM
  <<: *hopper
  l2_cache_kb: 51200
  memory_gb_s: 3350
  default_for_arch: true
  commoner: true

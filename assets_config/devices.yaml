# One entry a part. docs/devices.md gives the fields and the sources.
# Peaks are dense TFLOPS on the matrix units. l2_cache_kb is for the whole device.
# default_for_arch: assumed when only the arch is known, as CK's converter does.
# commoner: assumed when arch and CU count fit two parts.
# assumed_last: assumed only if no other profile fits, such as one of your own.
# memory_gb and chip_ids (PCI device ids) tell apart cards whose driver gives no product name.

mi100:
  {arch: gfx908, num_cus: 120, simds_per_cu: 4, shader_engines: 8, max_clock_mhz: 1502,
   max_waves_per_cu: 40, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 16,
   l2_cache_kb: 8192, l3_cache_kb: 0, num_xcd: 1, memory_gb_s: 1228,
   memory_gb: 32, chip_ids: [0x738c, 0x738e],
   peak_tflops: {fp32: 46.1, fp16: 184.6, bf16: 92.3, int8: 184.6}}

mi210: &cdna2
  {arch: gfx90a, num_cus: 104, simds_per_cu: 4, shader_engines: 8, max_clock_mhz: 1700,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 16,
   l2_cache_kb: 8192, l3_cache_kb: 0, num_xcd: 1, memory_gb_s: 1640,
   memory_gb: 64, chip_ids: [0x740f, 0x7410],
   peak_tflops: {fp32: 45.3, fp16: 181.0, bf16: 181.0, int8: 181.0}}

mi250x:  # one GCD: the card shows up as two devices
  <<: *cdna2
  num_cus: 110
  chip_ids: [0x7408, 0x740c]
  default_for_arch: true
  peak_tflops: {fp32: 47.9, fp16: 191.5, bf16: 191.5, int8: 191.5}

mi250:  # one GCD
  <<: *cdna2
  chip_ids: [0x740c]
  assumed_last: true

mi325x: &cdna3
  {arch: gfx942, num_cus: 304, simds_per_cu: 4, shader_engines: 32, max_clock_mhz: 2100,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 65536, l1_cache_kb: 32,
   l2_cache_kb: 32768, l3_cache_kb: 262144, num_xcd: 8, memory_gb_s: 6000,
   memory_gb: 256, chip_ids: [0x74a5, 0x74b9],
   peak_tflops: {fp32: 163.4, fp16: 1307.4, bf16: 1307.4, fp8: 2614.9, int8: 2614.9}}

mi300x:
  <<: *cdna3
  memory_gb_s: 5300
  memory_gb: 192
  chip_ids: [0x74a1, 0x74a9, 0x74b5, 0x74bd]
  commoner: true

mi300a:
  <<: *cdna3
  num_cus: 228
  shader_engines: 24
  l2_cache_kb: 24576
  num_xcd: 6
  memory_gb_s: 5300
  memory_gb: 128
  chip_ids: [0x74a0]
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
  memory_gb: null
  chip_ids: [0x74a2, 0x74a8, 0x74b6, 0x74bc]
  peak_tflops: {}

mi350x: &cdna4  # shader_engines is unverified
  {arch: gfx950, num_cus: 256, simds_per_cu: 4, shader_engines: 32, max_clock_mhz: 2200,
   max_waves_per_cu: 32, wavefront_size: 64, lds_capacity: 163840, l1_cache_kb: 32,
   l2_cache_kb: 32768, l3_cache_kb: 262144, num_xcd: 8, memory_gb_s: 8000,
   memory_gb: 288, chip_ids: [0x75a0, 0x75b0],
   peak_tflops: {fp32: 144.2, fp16: 2306.9, bf16: 2306.9, fp8: 4613.7, int8: 4613.7}}

mi355x:
  <<: *cdna4
  max_clock_mhz: 2400
  chip_ids: [0x75a3, 0x75b3]
  default_for_arch: true
  commoner: true
  peak_tflops: {fp32: 157.3, fp16: 2516.6, bf16: 2516.6, fp8: 5033.2, int8: 5033.2}

rx7900xtx: &rdna3
  {arch: gfx1100, num_cus: 96, num_wgps: 48, simds_per_cu: 2, max_clock_mhz: 2500,
   max_waves_per_cu: 32, wavefront_size: 32, lds_capacity: 65536, l1_cache_kb: 32,
   l2_cache_kb: 6144, l3_cache_kb: 98304, num_xcd: 1, memory_gb_s: 960,
   memory_gb: 24, chip_ids: [0x744c],
   peak_tflops: {fp32: 61.4, fp16: 122.9, bf16: 122.9, int8: 122.9}}

rx9070xt: &rdna4  # the fp8 peak is unverified
  {arch: gfx1201, num_cus: 64, num_wgps: 32, simds_per_cu: 2, shader_engines: 4,
   max_clock_mhz: 2970, max_waves_per_cu: 32, wavefront_size: 32, lds_capacity: 65536,
   l1_cache_kb: 32, l2_cache_kb: 8192, l3_cache_kb: 65536, num_xcd: 1, memory_gb_s: 640,
   memory_gb: 16, chip_ids: [0x7550],
   peak_tflops: {fp32: 48.7, fp16: 194.6, bf16: 194.6, fp8: 389.3, int8: 389.3}}

w7900:
  <<: *rdna3
  max_clock_mhz: 2495
  memory_gb_s: 864
  memory_gb: 48
  chip_ids: [0x7448, 0x744a, 0x744b]
  assumed_last: true
  peak_tflops: {fp32: 61.3, fp16: 122.6, bf16: 122.6, int8: 122.6}

w7800:  # with 32 GB
  {arch: gfx1100, num_cus: 70, max_clock_mhz: 2525, l1_cache_kb: 32, l2_cache_kb: 6144,
   l3_cache_kb: 65536, memory_gb_s: 576, memory_gb: 32, chip_ids: [0x745e], assumed_last: true,
   peak_tflops: {fp32: 45.2, fp16: 90.5, bf16: 90.5, int8: 90.5}}

r9700:  # the fp8 peak is unverified
  <<: *rdna4
  max_clock_mhz: 2920
  memory_gb: 32
  chip_ids: [0x7551]
  assumed_last: true
  peak_tflops: {fp32: 47.8, fp16: 191.4, bf16: 191.4, fp8: 382.7, int8: 382.7}

radeon8060s:  # Strix Halo. Its caches and bandwidth are unverified; peaks are the RX 7900's a CU
  {arch: gfx1151, num_cus: 40, max_clock_mhz: 2900, l1_cache_kb: 32, l2_cache_kb: 2048,
   l3_cache_kb: 32768, memory_gb_s: 256, chip_ids: [0x1586], assumed_last: true,
   peak_tflops: {fp32: 29.7, fp16: 59.4, bf16: 59.4, int8: 59.4}}

# gfx1030 and gfx906 have no matrix units, so their peaks are of the vector units.
rx6800xt: &rdna2
  {arch: gfx1030, num_cus: 72, max_clock_mhz: 2250, l1_cache_kb: 16, l2_cache_kb: 4096,
   l3_cache_kb: 131072, memory_gb_s: 512, memory_gb: 16, chip_ids: [0x73bf], assumed_last: true,
   peak_tflops: {fp32: 20.7, fp16: 41.5}}

rx6800:
  <<: *rdna2
  num_cus: 60
  max_clock_mhz: 2105
  peak_tflops: {fp32: 16.2, fp16: 32.3}

rx6900xt:
  <<: *rdna2
  num_cus: 80
  chip_ids: [0x73af, 0x73bf]
  peak_tflops: {fp32: 23.0, fp16: 46.1}

v620:
  <<: *rdna2
  max_clock_mhz: 2200
  memory_gb: 32
  chip_ids: [0x73a1, 0x73ae]
  peak_tflops: {fp32: 20.3, fp16: 40.6}

w6800:
  <<: *rdna2
  num_cus: 60
  max_clock_mhz: 2322
  memory_gb: 32
  chip_ids: [0x73a3]
  peak_tflops: {fp32: 17.8, fp16: 35.7}

mi50: &vega20
  {arch: gfx906, num_cus: 60, max_clock_mhz: 1746, max_waves_per_cu: 40, l1_cache_kb: 16,
   l2_cache_kb: 4096, l3_cache_kb: 0, memory_gb_s: 1024, chip_ids: [0x66a1], assumed_last: true,
   peak_tflops: {fp32: 13.4, fp16: 26.8}}

mi60:
  <<: *vega20
  num_cus: 64
  max_clock_mhz: 1800
  peak_tflops: {fp32: 14.7, fp16: 29.5}

r9nano:
  {arch: gfx803, num_cus: 64, simds_per_cu: 4, max_clock_mhz: 1000, wavefront_size: 64,
   lds_capacity: 65536, l1_cache_kb: 16, l2_cache_kb: 2048, l3_cache_kb: 0, num_xcd: 1,
   memory_gb_s: 512, memory_gb: 4, peak_tflops: {fp32: 8.19, fp16: 8.19}}

h200: &hopper  # SXM
  {arch: sm_90, num_cus: 132, simds_per_cu: 4, max_clock_mhz: 1980, max_waves_per_cu: 64,
   wavefront_size: 32, lds_capacity: 232448, l2_cache_kb: 61440, l3_cache_kb: 0, num_xcd: 1,
   memory_gb_s: 4800, memory_gb: 141, peak_tflops: {fp16: 990, bf16: 990}}

h100:  # SXM
  <<: *hopper
  l2_cache_kb: 51200
  memory_gb_s: 3350
  memory_gb: 80
  default_for_arch: true
  commoner: true

a100: &ampere  # SXM, with 80 GB
  {arch: sm_80, num_cus: 108, max_clock_mhz: 1410, l2_cache_kb: 40960, l3_cache_kb: 0,
   memory_gb_s: 2039, memory_gb: 80, assumed_last: true,
   peak_tflops: {fp16: 312, bf16: 312, int8: 624}}

a100-40gb:
  <<: *ampere
  memory_gb_s: 1555
  memory_gb: 40

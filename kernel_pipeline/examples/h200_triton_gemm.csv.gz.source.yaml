# Measured on an NVIDIA H200 by: kernel-pipeline sweep --family triton --op gemm_universal
device: h200
toolchain: triton 3.6.0
measured_at: '2026-12-25T08:51:37.084313Z'

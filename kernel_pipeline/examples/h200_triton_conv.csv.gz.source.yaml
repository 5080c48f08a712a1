# Measured on an NVIDIA H200 by: kernel-pipeline sweep --family triton --op grouped_conv
device: h200
toolchain: triton 3.6.0
measured_at: '2026-12-25T08:55:02.859892Z'

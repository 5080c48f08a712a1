# The root of a writable Composable Kernel checkout: the folder that holds dispatcher/.
checkout: null
# The Python that runs CK's scripts. It needs numpy. By default, the one that runs this product.
python: null
# CK always builds with this compiler and reads no setting. Here it only gives the version.
hipcc: /opt/rocm/bin/hipcc
# For each step of a kernel's build. Only newer revisions take it, and only for plain GEMM:
# elsewhere CK gives up on a step after 300 s.
build_seconds: 1500
# CK passes total channel counts where those of one group belong, so a convolution with G > 1
# overruns its GPU buffers. Turn this on only for a checkout in which that is mended.
allow_groups: false
# The largest error, as a share of the largest value, that a GEMM's output may have.
tolerance: {fp32: 0.001, fp16: 0.02, bf16: 0.05, fp8: 0.06, bf8: 0.12, int8: 0.02}

"""hipBLASLt, with Tensile, rocBLAS and PyTorch's TunableOp."""

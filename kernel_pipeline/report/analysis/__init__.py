"""Arithmetic intensity, occupancy and work imbalance of measured kernels."""

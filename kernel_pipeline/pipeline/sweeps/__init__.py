"""Measures a family of kernels, and writes the result as a drop."""

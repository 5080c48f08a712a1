"""Builds kernels and times them on the attached device."""

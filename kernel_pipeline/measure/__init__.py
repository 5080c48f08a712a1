"""Builds kernels and times them on the attached device.

A family (families/) builds its kernels and opens a `Runner` on each free card. Kernels run in child
processes (process.py), which reach the device through a back end (backends/).
"""

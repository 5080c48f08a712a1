"""The exports that are of no one library: the header, the package and the few kernels to compile.

The table of all formats is `libraries.FORMATS`. This module imports nothing, so that `--help` can
show the defaults.
"""

DEFAULT_WITHIN = 0.95
SHORT_NAMESPACE = "kernel_selector"

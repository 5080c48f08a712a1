"""Files of picks for a workload, each as a library loads it.

Beside `write`, a library's module has `is_own`, which tells the kernels that the library can run,
and OWN_KERNELS, which says in words which those are.
"""

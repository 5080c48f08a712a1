"""The command line. Each command imports what it needs when it runs, so --help is quick."""

import os
from importlib import import_module

# No command multiplies large matrices, and each thread that BLAS starts spins for a while.
# The setting is taken back, since it would change the timings of the programs that we start.
if "OPENBLAS_NUM_THREADS" not in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import_module("numpy")
    del os.environ["OPENBLAS_NUM_THREADS"]

"""The command line. Each command imports what it needs when it runs, so --help is quick."""

import os
from importlib import import_module


def import_with_one_blas_thread(name: str) -> None:
    """No command multiplies large matrices, and each thread that BLAS starts spins for a while."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        try:
            import_module(name)
        finally:  # it would change the timings of the programs that we start
            del os.environ["OPENBLAS_NUM_THREADS"]


import_with_one_blas_thread("numpy")

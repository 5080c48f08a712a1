"""All that a pick needs. It imports numpy and the standard library only, and `autotune` Triton.

`export --format python` copies this package, so its imports are relative, and it must run on
Python 3.10 with numpy 1.24.
"""

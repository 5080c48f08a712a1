"""The readers of workloads, one a format. `files.py` chooses among them."""

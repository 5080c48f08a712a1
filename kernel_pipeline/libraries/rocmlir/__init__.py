"""rocMLIR: its tuning logs, test vectors and tuning database."""

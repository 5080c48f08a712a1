"""TEMPORARY: only forwards."""

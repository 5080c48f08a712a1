"""Compares two sets of timings: what got slower or faster, beyond the noise, and where."""

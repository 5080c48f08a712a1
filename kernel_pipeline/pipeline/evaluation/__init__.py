"""Judges picks by timings that are already there: a user's table, or the workspace's own."""

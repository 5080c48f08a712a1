"""The measurement table, training sets, merging, quality checks and records."""

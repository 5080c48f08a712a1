"""Kernel sets: tile_engine's JSON, and CK's rules for what can be built."""

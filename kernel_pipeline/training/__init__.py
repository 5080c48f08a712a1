"""Fits models and judges them. It reads and writes no file."""

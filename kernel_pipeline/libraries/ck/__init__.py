"""Composable Kernel: its benchmark formats, kernel sets and builds."""

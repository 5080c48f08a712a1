"""The `ck` family: kernels that a Composable Kernel checkout builds and runs."""

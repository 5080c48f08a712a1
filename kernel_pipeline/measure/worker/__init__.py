"""The child process that launches, checks and times kernels, and the way to talk to it."""

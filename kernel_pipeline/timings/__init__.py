"""Tables of timings: how they are read, normalized and merged into a training set."""

# What you run, and what you ship today. Paths are relative to the workspace's assets_config.

# Files that `kernel-pipeline workload` reads. Their calls weight the report, the gate and the few
# kernels to compile, and their problems are among those of each validation.
files: []

# A kernel's name or a file of picks, or a list of those. On each problem the first that applies
# counts, and a file comes before a single kernel. Every version is set against it.
baseline: []

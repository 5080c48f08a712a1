telemetry:
  enabled: false
nux:
  enabled: false

# Training uses every core, so more runs at once would only cost memory.
concurrency:
  runs:
    max_concurrent_runs: 2

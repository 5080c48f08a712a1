telemetry:
  enabled: false
nux:
  enabled: false

# The UI has every event, so the terminal needs no DEBUG lines.
python_logs:
  python_log_level: INFO

# Training uses every core, so more runs at once would only cost memory.
concurrency:
  runs:
    max_concurrent_runs: 2

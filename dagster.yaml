telemetry:
  enabled: false
nux:
  enabled: false

# The UI has every event, so the terminal needs no DEBUG lines.
python_logs:
  python_log_level: INFO

# A run's folds fill about a dozen cores. On a larger machine, with many models, allow more runs.
concurrency:
  runs:
    max_concurrent_runs: 2

# If true, steps run on `kernel-pipeline worker` hosts, and run history is kept in PostgreSQL.
# It needs the cluster extra. docs/cluster.md says how to deploy it.
enabled: false
broker_url: redis://127.0.0.1:6379/0
database_url: postgresql://kernel_pipeline@127.0.0.1/kernel_pipeline
max_runs: 8
# A step fails if no CPU worker is running for this long.
worker_wait_seconds: 120

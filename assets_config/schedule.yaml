nightly_cron: "0 2 * * *"
timezone: UTC
sensor_seconds: 5

# A sensor starts the same work this many times at most. The wait doubles after each failure.
attempts: 3
retry_wait_seconds: 30

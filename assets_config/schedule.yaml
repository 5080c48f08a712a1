# Restart `ui` after a change to these three.
nightly_cron: "0 2 * * *"
timezone: UTC
sensor_seconds: 5

# If true, drops are ingested as they come, but the sensor trains nothing: the night does, once.
train_only_at_night: false
# The night validates a served version again once its last validation is this many days old.
revalidate_after_days: null

# A sensor starts the same work this many times at most. The wait doubles after each failure.
attempts: 3
retry_wait_seconds: 30

nightly_cron: "0 2 * * *"
timezone: UTC
sensor_seconds: 5

# Each event is sent here as a JSON POST: {"event", "text", "workspace"}.
webhook_url: null
webhook_events: [run_failed, drop_refused, promotion_refused, validation_failed, slowdown]

# The check no_slowdown turns red when a drop's best times, or a kernel that was some problem's
# best, are slower than before by more than this share: 0.03 is 3%.
slowdown_limit: 0.03

# The newest versions of each model are kept. So, always, are the one in service, its fallback,
# one that waits for validation, the best earlier one, its source, and any pinned or exported one.
keep_versions: 10
# A build that nothing has used for this long is removed.
keep_builds_days: 30

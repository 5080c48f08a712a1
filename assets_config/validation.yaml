problems: 20
# While the 95% interval holds the pass mark, the sample is doubled, up to this many problems.
most_problems: 160
# held_out: each pick comes from a model that never saw the problem.
# training: picks come from the model in service, which saw them all.
sample: held_out

# Grades, by mean efficiency. Below `good`, the validation fails.
excellent: 0.95
good: 0.90

# Each kernel is launched until it has had budget_ms, within these counts.
timing: {budget_ms: 40, min_repeats: 15, max_repeats: 200}
sweep_timing: {budget_ms: 3, min_repeats: 5, max_repeats: 9}

# A problem that noise leaves in doubt is timed again, this many times at most.
extra_passes: 3
# A timing has drifted if it is this far from the recorded one, and three noise floors too.
drift: 0.05
# ...and this far as well. On an H200 a kernel takes about 1 µs longer among a sweep's many kernels
# than among a validation's three, whatever its size.
drift_least_ms: 0.002
# Before the data is called stale, what drifted is timed six more times, spread over this long.
drift_wait_seconds: 12

# Time limits: for one build, and for checking or timing one kernel on one problem.
build_seconds: 300
run_seconds: 60

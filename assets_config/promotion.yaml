# A new version is worse if it loses more efficiency than this, and more than this many
# standard errors of the paired difference.
least_loss: 0.002
standard_errors: 2.5

# A new drop is suspect if no model comes within this of its usual efficiency on it...
unexplained_loss: 0.04
# ...or if one kernel becomes this many times faster under the same toolchain while the rest hold.
lone_jump: 1.6

# If true, a new version also needs a passed hardware validation before it goes into service.
require_validation: false

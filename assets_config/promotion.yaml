# A new version is worse if it loses more efficiency than this, and more than this many
# standard errors of the paired difference.
least_loss: 0.002
standard_errors: 2.5
# A larger loss than this is never put down to noise, whether it comes at once or adds up over
# several versions. With fewer than 25 problems the cap is half of one problem's share.
most_loss: 0.02

# A new drop is suspect if no model comes within this of its usual efficiency on it...
unexplained_loss: 0.04
# ...or if some kernels become this many times faster under the same toolchain while the rest hold.
lone_jump: 1.4

# If true, a new version also needs a passed hardware validation before it goes into service.
require_validation: false

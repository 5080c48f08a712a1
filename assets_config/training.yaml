folds: 5
# A problem is scored if this many kernels were timed on it, or all that apply to it.
min_candidates: 5

# XGBoost. A small table takes half the trees at twice the rate. So does one of 2,500 problems or
# more with few rivals, whose trees are also three levels deeper.
trees: 80
max_depth: 7
learning_rate: 0.2
row_share: 0.8
column_share: 0.3

# The networks that the trees are blended with. Small training sets take fewer steps, and those
# with that many problems and few rivals take one network and half the steps. A table that
# was cut to its best kernels takes twice as many networks.
networks: 2
network_steps: 1000

# One fit uses this many pairs at most, as whole problems. Every problem is still scored.
max_pairs: 1000000
seed: 0

# The related model (same op and family) to start from, as far as held-out problems show that it
# helps. `auto` finds one for a model with few timings. Any part of a key names one. `none` is off.
start_from: auto

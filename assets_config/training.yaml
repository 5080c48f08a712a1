folds: 5
# A problem is scored if this many kernels were timed on it, or all that apply to it.
min_candidates: 5

trees: 500
max_depth: 8
learning_rate: 0.05
row_share: 0.8
column_share: 0.6
seed: 0

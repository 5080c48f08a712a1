"""A faster `triton.autotune`, which learns. It imports Triton only once the program has."""

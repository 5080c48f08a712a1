"""MIOpen: its find-db, driver commands and solvers."""

"""Sets of problems: read from a file, routed to their models, or drawn at random."""

"""Lists of problems: built in, or from a file."""

"""Lists of problems: built in, or from a file that says how often each is called."""

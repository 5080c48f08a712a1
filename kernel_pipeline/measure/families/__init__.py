"""The kernel families. Their builders run as children, so nothing is imported here."""

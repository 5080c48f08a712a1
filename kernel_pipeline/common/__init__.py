"""Settings, device profiles, atomic files, decoding and progress."""

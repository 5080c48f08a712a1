"""The workspace on disk. Files are the truth, and each is written atomically."""

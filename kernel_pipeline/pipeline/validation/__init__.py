"""Times a version's picks on hardware, and acts on the verdict."""

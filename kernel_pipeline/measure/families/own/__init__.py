"""A user's own families, each from one file in assets_config/families."""

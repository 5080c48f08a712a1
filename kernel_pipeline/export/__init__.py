"""A model in the forms that a dispatcher takes."""

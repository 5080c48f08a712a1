"""The use cases. Commands and assets both call these."""

NO_REASON = "no reason was given"
"""What is recorded with the decision of a person who gave no reason."""

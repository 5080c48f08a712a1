"""The use cases. Commands and assets both call these."""

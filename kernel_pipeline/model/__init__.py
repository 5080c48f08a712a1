"""Features, training, evaluation, promotion and the Selector."""

"""What every export format is given, and what it gives back."""

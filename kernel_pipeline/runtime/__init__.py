"""All that a pick needs. It imports numpy and the standard library only."""

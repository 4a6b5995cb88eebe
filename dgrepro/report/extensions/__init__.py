"""The chapters on our own experiments."""

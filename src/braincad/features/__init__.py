"""A Scan becomes rows of numbers."""

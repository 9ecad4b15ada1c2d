"""The trained classes, and their file."""

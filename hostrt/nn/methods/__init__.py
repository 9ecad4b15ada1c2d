"""The ways to pool, one to a file."""

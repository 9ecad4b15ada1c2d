"""The Kompute host."""

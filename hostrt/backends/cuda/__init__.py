"""Sharing memory and ordering work with CUDA on the same card."""

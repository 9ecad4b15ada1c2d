"""Deriving the backward kernel of a `[Differentiable]` entry point."""

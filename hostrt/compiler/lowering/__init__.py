"""SPIR-V and its reflection to kernel records."""

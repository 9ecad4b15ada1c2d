"""Latency and transfer benchmarks of the runtime."""

"""Measurements that `hostrt bench` does not make, and what publishes its figures."""

"""Trying a kernel's configurations on a device, and keeping the fastest."""

"""The code that calls Vulkan. Both backends run on it, and `provider.py` provides the objects of the `vulkan` one."""

"""The direct Vulkan backend. Its `instance` module also tells the Kompute backend about devices."""

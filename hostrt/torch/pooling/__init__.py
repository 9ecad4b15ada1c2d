"""The pooling functions and layers of PyTorch, computed on a Vulkan device."""

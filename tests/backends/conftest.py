"""The devices of the runtime's tests."""

from tests.runtime.conftest import each_path, fresh, plain, vulkan

__all__ = ["each_path", "fresh", "plain", "vulkan"]

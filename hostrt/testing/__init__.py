"""NumPy references for the built-in kernels, and tools for testing kernels against references."""

from hostrt.compare import assert_matches
from hostrt.testing.gradients import check_gradients
from hostrt.testing.harness import check_kernel

__all__ = ["assert_matches", "check_gradients", "check_kernel"]

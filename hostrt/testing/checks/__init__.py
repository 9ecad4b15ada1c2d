"""The cases that `hostrt check` runs. Importing a module adds those that it marks with `check`."""

from hostrt.testing.checks import (  # noqa: F401
    elementwise,
    indexing,
    pooling,
    products,
    reductions,
    runtime,
    sorting,
    vq_assign,
    vq_codebook,
    vq_fit,
    vq_index,
    vq_quantizers,
    vq_search,
    vq_training,
)
from hostrt.testing.checks.check import CHECKS, Check

__all__ = ["CHECKS", "Check"]

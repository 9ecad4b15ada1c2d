"""The cases that `hostrt check` runs. Each module has a `checks` function."""

from collections.abc import Iterator

from hostrt.testing.checks import pooling, runtime, vq_assign, vq_codebook, vq_fit, vq_search, vq_training
from hostrt.testing.checks.check import Check

__all__ = ["Check", "builtin_checks"]


def builtin_checks() -> Iterator[Check]:
    for module in (runtime, pooling, vq_assign, vq_search, vq_training, vq_fit, vq_codebook):
        yield from module.checks()

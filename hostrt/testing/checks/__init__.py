"""The cases that `hostrt check` runs. Each module has a `checks` function."""

from collections.abc import Iterator

from hostrt.testing.checks import pooling, runtime, vq_assign, vq_codebook, vq_fit, vq_search, vq_training
from hostrt.testing.checks.check import Check

__all__ = ["Check", "builtin_checks"]


def builtin_checks() -> Iterator[Check]:
    yield from runtime.checks()
    yield from pooling.checks()
    yield from vq_assign.checks()
    yield from vq_search.checks()
    yield from vq_training.checks()
    yield from vq_fit.checks()
    yield from vq_codebook.checks()

"""NumPy's further ways to reshape a Tensor, which are its methods."""

from collections.abc import Sequence

from hostrt.errors import ArgumentError
from hostrt.runtime import Tensor
from hostrt.runtime.indexing import axis_of


def ravel(x: Tensor) -> Tensor:
    """As one row, which is a view if x is contiguous."""
    return x.packed().view(x.size)


def flatten(x: Tensor) -> Tensor:
    """A copy, as one row."""
    return x.copy().view(x.size)


def swapaxes(x: Tensor, first: int, second: int) -> Tensor:
    """A view with two axes exchanged."""
    order, (one, other) = list(range(x.ndim)), (axis_of("swapaxes", each, x.ndim) for each in (first, second))
    order[one], order[other] = other, one
    return x.transpose(order)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """A view without these axes of length 1, or without all such axes."""
    if axis is None:
        axis = [at for at, size in enumerate(x.shape) if size == 1]
    axes = [axis_of("squeeze", each, x.ndim) for each in (axis if isinstance(axis, Sequence) else [axis])]
    if any(x.shape[at] != 1 for at in axes):
        raise ArgumentError(f"squeeze: axis {axis} of the shape {x.shape} is not of length 1")
    return x[tuple(0 if at in axes else slice(None) for at in range(x.ndim))]

"""Walking the elements of strided, broadcast tensors together, as shaders/core/strided.slang does."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hostrt.errors import ArgumentError
from hostrt.runtime.spec import Shaped

# How a kernel reaches an operand.
ABSENT, DENSE, STRIDED = range(3)


class Walk(NamedTuple):
    """The byte of a storage at which a tensor's first element lies, and the bytes to the next on each axis."""

    start: int
    strides: Sequence[int]


def broadcast_shape(what: str, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    sizes = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(sizes) - len(shape)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size not in (sizes[axis], 1):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise ArgumentError(f"{what}: the shapes {listed} cannot be broadcast together")
    return tuple(sizes)


def walk_of(tensor: Shaped, shape: Sequence[int]) -> Walk:
    """Over a shape that the tensor can be broadcast to."""
    own = [0 if size == 1 else stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    return Walk(tensor.start, [0] * (len(shape) - len(own)) + own)


class Cursor:
    """The fewest axes on which the walks visit the elements of a shape, in the first one's order in memory."""

    def __init__(self, shape: Sequence[int], walks: Sequence[Walk]) -> None:
        self.starts = [each.start for each in walks]
        axes = [axis for axis in zip(shape, *(each.strides for each in walks), strict=True) if axis[0] != 1][::-1]
        # Each is a size, and then every walk's stride. The innermost comes first.
        self.axes = merged(sorted(axes, key=lambda axis: abs(axis[1])))

    def scalars(self, room: int) -> dict[str, object]:
        """For a kernel with room for that many axes."""
        sizes = [axis[0] for axis in self.axes]
        return {"count": math.prod(sizes), "sizes": sizes + [1] * (room - len(sizes)), "axes": max(len(sizes), 1)}

    def walk(self, operand: int, room: int) -> list[int]:
        strides = [axis[1 + operand] % 2**32 for axis in self.axes]
        return [self.starts[operand], *strides] + [0] * (room - len(strides))

    def access(self, operand: int, itemsize: int) -> int:
        stride = itemsize
        for size, *strides in self.axes:
            if strides[operand] != stride:
                return STRIDED
            stride *= size
        return STRIDED if self.starts[operand] % min(4 * itemsize, 16) else DENSE


def merged(axes: Iterable[Sequence[int]]) -> list[list[int]]:
    """Join each of a Cursor's axes to the one before it, if every walk just goes on there."""
    joined: list[list[int]] = []
    for size, *strides in axes:
        if joined and all(own == inner * joined[-1][0] for own, inner in zip(strides, joined[-1][1:], strict=True)):
            joined[-1][0] *= size
        elif size != 1:
            joined.append([size, *strides])
    return joined

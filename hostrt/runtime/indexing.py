"""The shapes and strides of views: by integers and slices, by a struct's field, reshaped or transposed."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError, IndexOutOfRangeError, suggest, type_name
from hostrt.runtime.spec import Shaped, as_shape, dense_strides
from hostrt.runtime.strides import merged
from hostrt.symbols import index


class View(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    start: int
    dtype: np.dtype[Any]


def is_basic(item: Any) -> bool:
    """Whether this part of an index leaves a view."""
    return item is None or item is Ellipsis or (isinstance(item, slice | Integral) and not isinstance(item, bool))


def expanded(items: Sequence[Any], shape: Sequence[int], taken: int) -> list[Any]:
    """The parts of an index that take that many axes, with a slice for each of the others."""
    gaps = [at for at, item in enumerate(items) if item is Ellipsis] or [len(items)]
    if len(gaps) > 1:
        raise IndexOutOfRangeError("index: it may have only one ellipsis")
    if taken > len(shape):
        raise IndexOutOfRangeError(f"index: {taken} indices are too many for a tensor of shape {shape}")
    return [*items[: gaps[0]], *[slice(None)] * (len(shape) - taken), *items[gaps[0] + 1 :]]


def part(tensor: Shaped, items: Sequence[Any]) -> View:
    start, shape, strides = tensor.start, list[int](), list[int]()
    axes = enumerate(zip(tensor.shape, tensor.strides, strict=True))
    for item in expanded(items, tensor.shape, sum(each is not None and each is not Ellipsis for each in items)):
        axis, (length, stride) = (0, (1, 0)) if item is None else next(axes)
        first, count, step = _picked(slice(None) if item is None else item, axis, length)
        start += stride * first
        if count is not None:
            shape.append(count)
            strides.append(stride * step)
    return View(shape, strides, start, tensor.dtype)


def field(tensor: Shaped, name: str) -> View:
    fields: Any = tensor.dtype.fields or {}
    if name not in fields:
        known = f"its fields are {', '.join(fields)}.{suggest(name, fields)}" if fields else f"it holds {tensor.dtype}"
        raise ArgumentError(f"index: the tensor has no field {name!r}; {known}")
    member, offset, *_ = fields[name]
    strides = (*tensor.strides, *dense_strides(member.shape, member.base.itemsize))
    return View((*tensor.shape, *member.shape), strides, tensor.start + offset, member.base)


def transposed(tensor: Shaped, axes: Sequence[Any]) -> View:
    order = [axis_of("transpose", each, tensor.ndim) for each in axes]
    if sorted(order) != list(range(tensor.ndim)):
        raise ArgumentError(f"transpose: axes must name each of the {tensor.ndim} axes once, got {tuple(axes)}")
    strides = tensor.strides
    return View([tensor.shape[at] for at in order], [strides[at] for at in order], tensor.start, tensor.dtype)


def reshaped(tensor: Shaped, shape: Sequence[int]) -> View | None:
    """None if no strides give the elements in C's order."""
    runs = merged(zip(tensor.shape[::-1], tensor.strides[::-1], strict=True)) if tensor.size else []
    strides, (left, stride) = list[int](), (1, tensor.dtype.itemsize)
    for size in reversed(shape):
        if left == 1 and size != 1 and runs:
            left, stride = runs.pop(0)
        if tensor.size and left % size:
            return None
        strides.insert(0, stride)
        left, stride = left // size if size else 1, stride * size
    return View(shape, strides, tensor.start, tensor.dtype)


def completed(what: str, shape: Any, size: int) -> tuple[int, ...]:
    """A shape for that many elements, with the right length in place of a -1."""
    sizes = list(shape) if isinstance(shape, tuple | list | np.ndarray) else [shape]
    free = [isinstance(each, Integral) and each == -1 for each in sizes]
    known = as_shape([1 if is_free else each for each, is_free in zip(sizes, free, strict=True)], what)
    if sum(free) > 1 or (any(free) and not (math.prod(known) and size % math.prod(known) == 0)):
        raise ArgumentError(f"{what}: no length for the -1 in {tuple(sizes)} gives {size} elements")
    return tuple(size // math.prod(known) if is_free else each for each, is_free in zip(known, free, strict=True))


def axis_of(what: str, axis: Any, ndim: int) -> int:
    """As NumPy takes an axis, but never negative."""
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise ArgumentError(f"{what}: axis must be an integer, got {type_name(axis)}")
    if not -ndim <= int(axis) < ndim:
        raise IndexOutOfRangeError(f"{what}: axis {axis} is out of range for {ndim} axes")
    return int(axis) % ndim


def _picked(item: Any, axis: int, length: int) -> tuple[int, int | None, int]:
    """The first position, how many unless it is an integer, and the step."""
    if not isinstance(item, slice):
        if not -length <= (at := index(item)) < length:
            raise IndexOutOfRangeError(f"index: {item} is out of range for axis {axis}, of length {length}")
        return at + length if at < 0 else at, None, 1
    try:
        if not (step := 1 if item.step is None else index(item.step)):
            raise TypeError
        low, high = (0, length) if step > 0 else (-1, length - 1)
        ends = zip((item.start, item.stop), (low, high) if step > 0 else (high, low), strict=True)
        first, end = (whole if each is None else _clamped(index(each), length, low, high) for each, whole in ends)
    except TypeError:
        raise ArgumentError(f"index: a slice takes integers, and a step that is not 0, got {item!r}") from None
    return first, max(-((first - end) // step), 0), step


def _clamped(position: int, length: int, low: int, high: int) -> int:
    return max(position + length, low) if position < 0 else min(position, high)

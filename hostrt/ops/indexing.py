"""Reading and assigning by arrays of integers and by masks, as NumPy does."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError, IndexOutOfRangeError, type_name
from hostrt.integers import gcd
from hostrt.operators import operator
from hostrt.operators.kernels import builtin
from hostrt.operators.kinds import is_array
from hostrt.ops.elementwise import convert
from hostrt.ops.mapping import apply
from hostrt.ops.selection import masked, nonzero
from hostrt.ops.types import BOOL, format_code, number_dtype, result_type
from hostrt.runtime import Tensor, Variable
from hostrt.runtime.copies import Offsets, strided_copy
from hostrt.runtime.debug.reports import reporting
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.indexing import axis_of, expanded, is_basic
from hostrt.runtime.strides import Walk, broadcast_shape, walk_of


class Picks(NamedTuple):
    """Arrays of indices, for some axes of a view."""

    indices: tuple[Tensor, ...]
    axes: tuple[int, ...]
    place: int  # of the indices' own axes, among the result's
    are_distinct: bool = False


def gathered(x: Tensor, items: Sequence[Any]) -> Any:
    """`x[items]`, for an index with arrays in it."""
    first, *others = items = [_index(x, each) for each in items]
    if not others and first.dtype == BOOL:
        _check_mask(x, first, 0)
        return masked(x, first)
    return _gather(*_picks(x, items))


def assign(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`. Of the values for an element that is picked twice, the last one stays."""
    items = [] if isinstance(key, str) else [_index(x, each) for each in (key if isinstance(key, tuple) else [key])]
    if all(map(is_basic, items)):
        view = x if key is Ellipsis else x[key]
        if not (isinstance(value, Tensor) and value.storage is x.storage and _is_same_view(value, view)):  # as after +=
            _store(view, _value(view, value))
        return
    value, mask = _value(x, value), items[0]
    if len(items) == 1 and mask.dtype == BOOL and not x.dtype.names and getattr(value, "ndim", 0) <= x.ndim - mask.ndim:
        _check_mask(x, mask, 0)
        _store_where(x, mask[(..., *[None] * (x.ndim - mask.ndim))], value)
    else:
        _scatter(*_picks(x, items), value)


@operator(strided=True)
def take(x: Tensor, indices: Tensor, axis: int | None = None) -> Any:
    """The elements at these indices of an axis, or of x as one row. A negative index counts from the end."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of("take", axis, x.ndim))
    return _gather(x, Picks((_checked(indices, "iu"),), (axis,), axis))


@operator(strided=True)
def take_along_axis(x: Tensor, indices: Tensor, axis: int | None = -1) -> Any:
    """From each row along the axis, the elements at that row's indices, such as those of `argsort`."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of("take_along_axis", axis, x.ndim))
    if indices.ndim != x.ndim:
        raise ArgumentError(f"take_along_axis: indices must have {x.ndim} axes, as x has, got shape {indices.shape}")
    every = [
        _checked(indices, "iu") if at == axis else x.device.arange(size)[(..., *[None] * (x.ndim - 1 - at))]
        for at, size in enumerate(x.shape)
    ]
    return _gather(x, Picks(tuple(every), tuple(range(x.ndim)), 0))


def _index(x: Tensor, item: Any) -> Any:
    """A part of an index, with an array as a Tensor."""
    if is_basic(item):
        return item
    if isinstance(item, Variable):
        item = x.device.full((), item)
    if not (is_array(item) or isinstance(item, list | tuple | range)):
        raise IndexOutOfRangeError(
            f"index: a Tensor takes integers, slices, None, ..., and arrays of integers or bools, got {type_name(item)}"
        )
    if not isinstance(item, Tensor):
        array = item if is_cuda_tensor(item) else as_array(item, "index: an array of indices")
        item = x.device.tensor(array if math.prod(array.shape) or is_array(item) else array.astype(np.int32))
    return _checked(item, "iub" if item.ndim else "iu")


def _checked(indices: Tensor, kinds: str) -> Tensor:
    if indices.dtype.kind not in kinds:
        raise IndexOutOfRangeError(f"index: indices must be integers, got {indices.dtype} of shape {indices.shape}")
    return indices


def _check_mask(x: Tensor, mask: Tensor, axis: int) -> None:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexOutOfRangeError(f"index: a mask of shape {mask.shape} does not match axis {axis} of {x.shape}")


def _picks(x: Tensor, items: Sequence[Any]) -> tuple[Tensor, Picks]:
    """The view that the other parts of an index give, and what its arrays pick from that."""

    def width(item: Any) -> int:
        is_mask = isinstance(item, Tensor) and item.dtype == BOOL
        return item.ndim if is_mask else int(item is not None and item is not Ellipsis)

    # To NumPy, integers are arrays too here. If anything parts two arrays, their axes go first.
    picking = [at for at, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))]
    basic, indices, axes, axis = list[Any](), list[Tensor](), list[int](), 0
    for item in expanded(items, x.shape, sum(map(width, items))):
        if isinstance(item, Tensor):
            if item.dtype == BOOL:
                _check_mask(x, item, axis)
            for each in nonzero(item) if item.dtype == BOOL else [item]:
                indices.append(each)
                axes.append(sum(own is None or isinstance(own, slice) for own in basic))
                basic.append(slice(None))
        else:
            basic.append(item)
        axis += width(item)
    place = axes[0] if picking[-1] - picking[0] + 1 == len(picking) else 0
    arrays = [item for item in items if isinstance(item, Tensor)]
    return x[tuple(basic)], Picks(tuple(indices), tuple(axes), place, len(arrays) == 1 and arrays[0].dtype == BOOL)


def _located(x: Tensor, picks: Picks, is_read: bool) -> tuple[Tensor, tuple[int, ...], Walk, Offsets]:
    """The places that are picked, the shape of `x[picks]`, the walk of x over that, and the places as offsets."""
    device, sizes = x.device, broadcast_shape("index", [each.shape for each in picks.indices])
    places = device.empty((math.prod(sizes), 2), np.uint32)
    message = "index: {wide} is out of range for axis {2}, of length {3}"
    for at, (indices, axis) in enumerate(zip(picks.indices, picks.axes, strict=True)):
        own = (
            indices.packed()
            if indices.shape == sizes
            else convert("index", indices, device.empty(sizes, indices.dtype))
        )
        device.dispatch(
            builtin("array_locate"),
            places=places,
            indices=own,
            format=format_code(own.dtype),
            is_first=at == 0,
            start=x.start,
            axis=axis,
            length=x.shape[axis],
            stride=x.strides[axis] % 2**32,
            **reporting(device, IndexOutOfRangeError, message),
        )
    shape, strides = ([each for at, each in enumerate(own) if at not in picks.axes] for own in (x.shape, x.strides))
    own_strides, inner = [0] * len(shape), slice(picks.place, picks.place)
    shape[inner], strides[inner], own_strides[inner] = sizes, [0] * len(sizes), places.view((*sizes, 2)).strides[:-1]
    offsets = Offsets(Walk(0, own_strides), is_read, gcd(x.start, *x.strides[: max(picks.axes) + 1]))
    return places, tuple(shape), Walk(0, strides), offsets


@operator(strided=True)
def _gather(x: Tensor, picks: Picks) -> Tensor:
    places, shape, walk, offsets = _located(x, picks, is_read=True)
    result: Tensor = x.device.empty(shape, x.dtype)
    if result.size:
        kernel, scalars = strided_copy(shape, x.dtype.itemsize, walk, walk_of(result, shape), offsets)
        x.device.dispatch(kernel, source=x.window(), offsets=places, result=result.window(), **scalars)
    return result


@operator(strided=True)
def _scatter(x: Tensor, picks: Picks, value: Any) -> None:
    places, shape, walk, offsets = _located(x, picks, is_read=False)
    if not isinstance(value, Tensor) or value.dtype != x.dtype or value.storage is x.storage:
        _store(own := x.device.empty(getattr(value, "shape", ()), x.dtype), value)
        value = own
    value = _fitted(value, shape)
    if not math.prod(shape):
        return
    if places.shape[0] > 1 and not picks.are_distinct:
        owners = x.device.zeros(math.prod(x.shape[axis] for axis in picks.axes), np.uint32)
        for is_claimed in (False, True):
            x.device.dispatch(builtin("array_claim"), places=places, owners=owners, is_claimed=is_claimed)
    kernel, scalars = strided_copy(shape, x.dtype.itemsize, walk_of(value, shape), walk, offsets)
    x.device.dispatch(kernel, source=value.window(), offsets=places, result=x.window(), **scalars)


@operator(strided=True)
def _store(view: Tensor, value: Any) -> None:
    if isinstance(value, Tensor):
        convert("assignment", _fitted(value, view.shape), view)
    else:
        result_type("assignment", [value])
        apply("assignment", "copy", [value], number_dtype("assignment", view.dtype), view)


@operator(strided=True)
def _store_where(x: Tensor, mask: Tensor, value: Any) -> None:
    if isinstance(value, Tensor):
        value = _fitted(value if value.dtype == x.dtype else value.astype(x.dtype), x.shape)
    else:
        result_type("assignment", [value])
    apply("assignment", "where", [mask, value, x], x.dtype, x)


def _value(x: Tensor, value: Any) -> Any:
    """A number or a Tensor. Host data is converted to the dtype of x as NumPy would, and uploaded."""
    if isinstance(value, Tensor | Variable) or not (
        x.dtype.names or is_array(value) or isinstance(value, list | tuple | range)
    ):
        return value
    if x.dtype.names or is_cuda_tensor(value) or not is_array(value):
        # Python's integers must fit, as one alone must.
        is_checked = x.dtype.names or (
            not is_array(value) and x.dtype.kind in "iu" and as_array(value).dtype.kind in "iuO"
        )
        return x.device.tensor(value, x.dtype if is_checked else None)
    array = as_array(value, "assignment: the value")
    number_dtype("assignment", array.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return x.device.tensor(array.astype(x.dtype))


def _fitted(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Without first axes of length 1 that the shape lacks."""
    own = (
        value[(0,) * spare] if (spare := value.ndim - len(shape)) > 0 and math.prod(value.shape[:spare]) == 1 else value
    )
    if own.ndim > len(shape) or any(
        size not in (1, other) for size, other in zip(own.shape[::-1], shape[::-1], strict=False)
    ):
        raise ArgumentError(f"assignment: a value of shape {value.shape} cannot be broadcast to the shape {shape}")
    return own


def _is_same_view(first: Tensor, second: Tensor) -> bool:
    return first.spec == second.spec and first.offset == second.offset

"""Copying elements on the device, between any two orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, gcd
from hostrt.registry import Kernel
from hostrt.registry.layout import Layout
from hostrt.runtime.plan import Builder, Role, builtin
from hostrt.runtime.spec import dense_strides, make_spec
from hostrt.runtime.strides import Cursor, Walk, merged

_INDEXED = 3  # the access of the side that has offsets
_KERNELS = {6: "copy_strided", 32: "copy_many_axes"}  # by their room for axes


class Offsets(NamedTuple):
    """A tensor of addresses that are added to those of the source, or else of the result."""

    walk: Walk
    are_of_source: bool
    divisor: int  # of every one of them


class Place(NamedTuple):
    """A role, and where the bytes start in it. None stands for all of it, with the rest of its last word."""

    role: int
    offset: int | None = None


def strided_copy(
    shape: Sequence[int], itemsize: int, source: Walk, result: Walk, offsets: Offsets | None = None
) -> tuple[Kernel, dict[str, Any]]:
    """The kernel and its scalars. Its buffers are `source`, `offsets` and `result`, and need not be large if unused."""
    cursor = Cursor(shape, [result, source, offsets.walk if offsets else Walk(0, [0] * len(shape))])
    if offsets and not offsets.are_of_source:  # the result's strides say nothing of the indexed axes
        cursor.axes.sort(key=lambda axis: axis[3])
    # The bytes of an element are one more axis, and are moved in the widest units that every address allows.
    axes = merged([(itemsize, 1, 1, 0), *cursor.axes])
    run = axes.pop(0)[0] if axes and axes[0][1:] == [1, 1, 0] else 1
    strides = [stride for axis in axes for stride in axis[1:3]]
    unit = gcd(8, run, source.start, result.start, offsets.divisor if offsets else 0, *strides)
    cursor.axes = merged([(run // unit, unit, unit, 0), *axes])
    room = min(each for each in _KERNELS if each >= len(cursor.axes))
    scalars = {f"{name}_walk": cursor.walk(at, room) for at, name in enumerate(("result", "source", "offsets"))}
    accesses = {"result_access": cursor.access(0, unit), "source_access": cursor.access(1, unit)}
    if offsets:
        accesses["source_access" if offsets.are_of_source else "result_access"] = _INDEXED
    return builtin(_KERNELS[room]), {**cursor.scalars(room), **scalars, **accesses, "bytes": unit}


def add_copy(plan: Builder, source: Place, result: Place, nbytes: int) -> None:
    """The two must not overlap."""
    ends = [Role(role, make_spec(ceil_div((start or 0) + nbytes, 4), np.uint32)) for role, start in (source, result)]
    if source.offset is None and result.offset is None:
        plan.dispatch(builtin("copy_words"), source=ends[0], result=ends[1], count=ends[0].size)
    else:
        kernel, scalars = strided_copy([nbytes], 1, Walk(source.offset or 0, [1]), Walk(result.offset or 0, [1]))
        plan.dispatch(kernel, source=ends[0], offsets=ends[0], result=ends[1], **scalars)


def add_repacking(plan: Builder, packed: Role, laid_out: Role, elements: Layout, *, inward: bool) -> None:
    """Between an array of vectors or matrices in C's order, and the layout that a kernel has for them."""
    shape = (packed.size // int(np.prod(elements.shape[1:])), *elements.shape[1:])
    ends = [(packed, dense_strides(shape, elements.item_bytes)), (laid_out, elements.strides)]
    (source, source_strides), (result, result_strides) = ends if inward else ends[::-1]
    kernel, scalars = strided_copy(shape, elements.item_bytes, Walk(0, source_strides), Walk(0, result_strides))
    source, result = (Role(each.number, each.window_spec) for each in (source, result))
    plan.dispatch(kernel, source=source, offsets=source, result=result, **scalars)

"""The steps that copy bytes on the device."""

from typing import NamedTuple

import numpy as np

from hostrt.integers import ceil_div
from hostrt.registry.layout import Layout
from hostrt.runtime.plan import Builder, Role, runtime_kernel, with_ranges
from hostrt.runtime.spec import make_spec


class Place(NamedTuple):
    """A role, and where the bytes start in it. None stands for all of it, with the rest of its last word."""

    role: int
    offset: int | None = None


def add_copy(plan: Builder, source: Place, result: Place, nbytes: int) -> None:
    """The two must not share a word."""
    if not nbytes:
        return
    starts = [(place.offset or 0) % plan.info.offset_alignment for place in (source, result)]
    words = [ceil_div(start + nbytes, 4) for start in starts]
    ends = {
        "source": Role(source.role, make_spec(words[0], np.uint32)),
        "result": Role(result.role, make_spec(words[1], np.uint32)),
    }
    if any(starts) or (nbytes % 4 and result.offset is not None):
        plan.dispatch(
            runtime_kernel("copy_bytes"), **ends, source_start=starts[0], result_start=starts[1], count=nbytes
        )
    else:
        plan.dispatch(runtime_kernel("copy_words"), **ends, count=words[0])
    ranges = [
        (at, place.offset - starts[at], 4 * words[at])
        for at, place in enumerate((source, result))
        if place.offset is not None
    ]
    plan.steps[-1] = with_ranges(plan.steps[-1], ranges)


def add_strided_copy(plan: Builder, packed: Role, laid_out: Role, elements: Layout, *, inward: bool) -> None:
    """Between an array of vectors or matrices in C's order, and the layout that a kernel has for them."""
    (rows, columns), size = (1, *elements.shape[1:])[-2:], elements.item_bytes
    ends = [
        (packed, [rows * columns * size, columns * size, size]),
        (laid_out, [elements.strides[0], *(0, *elements.strides[1:])[-2:]]),
    ]
    (source, source_strides), (result, result_strides) = ends if inward else ends[::-1]
    plan.dispatch(
        runtime_kernel("copy_strided"),
        2 * packed.nbytes,
        source=source,
        result=result,
        sizes=[packed.size // (rows * columns), rows, columns],
        source_strides=source_strides,
        result_strides=result_strides,
        number_bytes=size,
    )

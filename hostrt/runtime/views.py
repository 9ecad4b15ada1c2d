"""Parts of tensors: which bytes an index picks, and fitting a plan to tensors that are such parts."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol

from hostrt.errors import ArgumentError, IndexOutOfRangeError
from hostrt.integers import round_up
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.plan import Builder, Plan, Plans, renumbered, with_ranges
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec, make_spec
from hostrt.runtime.storage import Storage


class Placed(Protocol):
    storage: Storage
    offset: int | None
    spec: TensorSpec


def part(spec: TensorSpec, index: Any) -> tuple[int, TensorSpec]:
    """Where `tensor[index]` starts, in bytes, and its spec."""
    items = list(index) if isinstance(index, tuple) else [index]
    gap = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[gap : gap + 1] = [slice(None)] * (len(spec.shape) - len(items) + (gap < len(items)))
    if len(items) > len(spec.shape):
        raise IndexOutOfRangeError(f"index: {len(items)} indices are too many for a tensor of shape {spec.shape}")
    start, shape, strides = 0, list[int](), list[int]()
    for axis, (item, length, stride) in enumerate(
        zip(items, spec.shape, _strides(spec.shape, spec.layout), strict=True)
    ):
        picked = _picked(item, axis, length)
        start += stride * (picked if isinstance(picked, int) else picked.start)
        if isinstance(picked, range):
            shape.append(len(picked))
            strides.append(stride * picked.step)
    for layout in (spec.layout, CONTIGUOUS) if len(shape) > 2 else (CONTIGUOUS,):
        if 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, _strides(shape, layout), strict=True)):
            return start * spec.dtype.itemsize, make_spec(
                shape, spec.dtype, layout, layout_inferred=spec.layout_inferred
            )
    raise ArgumentError(
        f"index: a view must be one run of memory, in a layout that tensors have, and {index!r} of a {spec.layout} "
        f"tensor of shape {spec.shape} is not; index its leading axes, or index tensor.numpy()"
    )


def overlap(first: Placed, second: Placed, unit: int = 1) -> bool:
    """Whether they have any byte in common, or with a `unit` of 4 any word."""
    if first.storage is not second.storage:
        return False
    starts = [(each.offset or 0) // unit * unit for each in (first, second)]
    return max(starts) < min((each.offset or 0) + each.spec.nbytes for each in (first, second))


def on_views(plans: Plans, plan: Plan, tensors: Sequence[Placed]) -> Plan:
    """The plan for inputs that are parts of their storages, which several may share.

    A view is bound where it lies, if a binding can start there and the kernel could spoil no other's bytes in its last
    word. Otherwise the steps get a copy, which is copied back if they write it.
    """
    builder, firsts = Builder(plans, len(tensors), plan.allocated), dict[Storage, int]()
    numbers = [firsts.setdefault(tensor.storage, slot) for slot, tensor in enumerate(tensors)]
    numbers += [slot.number for slot in plan.allocated]
    written = {slot for step in plan.steps for slot in step.written}
    used = {slot for step in plan.steps for slot in (*step.slots, *step.native)}
    spans: dict[int, tuple[int, int]] = {}
    copies_back = []
    for slot, tensor in enumerate(tensors):
        offset, nbytes = tensor.offset, tensor.spec.nbytes
        if offset is None or slot not in used:
            continue
        if offset % plans.info.offset_alignment or (nbytes % 4 and slot in written):
            own, numbers[slot] = Place(numbers[slot], offset), builder.add(tensor.spec).number
            add_copy(builder, own, Place(numbers[slot]), nbytes)
            copies_back += [(Place(numbers[slot]), own, nbytes)] * (slot in written)
        else:
            spans[slot] = offset, round_up(nbytes, 4)
    for step in plan.steps:
        ranges = {at: spans[slot] for at, slot in enumerate(step.slots) if slot in spans}
        for at, start, length in step.extras.ranges if step.extras else ():
            ranges[at] = ranges.get(at, (0,))[0] + start, length
        step = with_ranges(step, [(at, *each) for at, each in ranges.items()])
        if step.extras and step.extras.pointers:
            pointers = (each._replace(start=spans.get(each.slot, (0,))[0]) for each in step.extras.pointers)
            step = step._replace(extras=step.extras._replace(pointers=tuple(pointers)))
        builder.steps += renumbered([step], numbers)
    for copy in copies_back:
        add_copy(builder, *copy)
    return Plan(builder.steps, plans.info, builder.allocated, plan.outputs)


def copy_plan(plans: Plans, source: Placed, result: Placed) -> Plan:
    """For the inputs `source` and `result`."""
    builder, nbytes = Builder(plans, 2), source.spec.nbytes
    start, end = Place(0, source.offset), Place(int(source.storage is not result.storage), result.offset)
    if overlap(source, result, 4):
        scratch = Place(builder.add(source.spec).number)
        add_copy(builder, start, scratch, nbytes)
        start = scratch
    add_copy(builder, start, end, nbytes)
    return Plan(builder.steps, plans.info, builder.allocated)


def _picked(item: Any, axis: int, length: int) -> int | range:
    try:
        if isinstance(item, bool):  # which NumPy takes for a mask
            raise TypeError
        return range(length)[item if isinstance(item, slice) else operator.index(item)]
    except IndexError:
        raise IndexOutOfRangeError(f"index: {item} is out of range for axis {axis}, of length {length}") from None
    except (TypeError, ValueError):
        raise ArgumentError(f"index: a Tensor takes integers and slices, got {item!r}; index tensor.numpy()") from None


def _strides(shape: Sequence[int], layout: str) -> list[int]:
    if layout == CHANNELS_LAST:
        batch, *spatial, channel = _strides([shape[0], *shape[2:], shape[1]], CONTIGUOUS)
        return [batch, channel, *spatial]
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

"""Parts of tensors: which bytes an index picks, and fitting a plan to tensors that are such parts."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from hostrt.backends.protocol import DeviceInfo, Extras, Segment, Step, made
from hostrt.errors import ArgumentError, IndexOutOfRangeError
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.plan import Builder, Plan, Plans, renumbered
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import Storage
from hostrt.symbols import index


class Placed(Protocol):
    storage: Storage
    offset: int | None
    spec: TensorSpec


def part(spec: TensorSpec, key: Any) -> tuple[int, TensorSpec]:
    """Where `tensor[key]` starts, in bytes, and its spec."""
    items = list(key) if isinstance(key, tuple) else [key]
    gap = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[gap : gap + 1] = [slice(None)] * (len(spec.shape) - len(items) + (gap < len(items)))
    if len(items) > len(spec.shape):
        raise IndexOutOfRangeError(f"index: {len(items)} indices are too many for a tensor of shape {spec.shape}")
    start, shape, strides = 0, list[int](), list[int]()
    for axis, (item, length, stride) in enumerate(
        zip(items, spec.shape, _strides(spec.shape, spec.layout), strict=True)
    ):
        first, count, step = _picked(item, axis, length)
        start += stride * first
        if count is not None:
            shape.append(count)
            strides.append(stride * step)
    for layout in (spec.layout, CONTIGUOUS) if len(shape) > 2 else (CONTIGUOUS,):
        if 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, _strides(shape, layout), strict=True)):
            return start * spec.dtype.itemsize, make_spec(
                shape, spec.dtype, layout, layout_inferred=spec.layout_inferred
            )
    raise ArgumentError(
        f"index: a view must be one run of memory, in a layout that tensors have, and {key!r} of a {spec.layout} "
        f"tensor of shape {spec.shape} is not; index its leading axes, or index tensor.numpy()"
    )


def overlap(first: Placed, second: Placed, unit: int = 1) -> bool:
    """Whether they have any byte in common, or with a `unit` of 4 any word."""
    if first.storage is not second.storage:
        return False
    starts = [(each.offset or 0) // unit * unit for each in (first, second)]
    return max(starts) < min((each.offset or 0) + each.spec.nbytes for each in (first, second))


def on_views(plans: Plans, plan: Plan, tensors: Sequence[Placed]) -> Plan:
    """The plan for inputs that are parts of their storages. None that it writes may overlap another."""
    plan, copied = with_view_ranges(plans.info, plan, tensors)
    return _with_copies(plans, plan, tensors, copied) if copied else plan


def with_view_ranges(info: DeviceInfo, plan: Plan, tensors: Sequence[Shaped | Placed]) -> tuple[Plan, list[int]]:
    """Bind each view where it lies, if a binding can start there and no store could spoil a neighbour in its last word.

    Also gives the roles of the others, for which the steps need copies.
    """
    spans: dict[int, tuple[int, int]] = {}
    copied, is_shifted = [], False
    for role, tensor in enumerate(tensors):  # here and below, comprehensions would slow every call on a view
        if (offset := tensor.offset) is not None:
            nbytes = tensor.spec.nbytes
            if offset % info.offset_alignment or (nbytes % 4 and role in plan.written):
                copied.append(role)
            else:
                spans[role], is_shifted = (offset, nbytes + -nbytes % 4), is_shifted or offset > 0
    segments, is_changed = [], False
    for steps, read, written, work in plan.segments if spans else ():
        ranged = []
        for step, waits in steps:
            # NVIDIA drops a store past the end of a range, which spares a view's neighbours from a careless kernel.
            # The passes of an operator check their own bounds, so they save a descriptor set for each new length.
            if is_shifted or step.origin.kernel.status != "internal":
                step, is_changed = _within(step, spans), True
            ranged.append((step, waits))
        segments.append(made(Segment, (tuple(ranged), read, written, work)))
    if is_changed:
        plan = plan.with_parts(segments, plan.allocated, plan.allocations, plan.outputs)
        plan.is_long = False  # as it runs only once
    return plan, copied


def _within(step: Step, spans: dict[int, tuple[int, int]]) -> Step:
    program, push, groups, roles, written, work, origin, extras = step
    ranges = []
    for at, role in enumerate(roles):
        if role in spans:
            ranges.append((at, *spans[role]))
    if extras is None:
        extras = made(Extras, (tuple(ranges), (), (), None)) if ranges else None
    else:
        starts = {at: start for at, start, _ in ranges}
        own = {at: (at, starts.get(at, 0) + start, length) for at, start, length in extras.ranges}
        pointers = (each._replace(start=each.start + spans.get(each.role, (0,))[0]) for each in extras.pointers)
        ranges = [*own.values(), *(each for each in ranges if each[0] not in own)]
        extras = extras._replace(ranges=tuple(ranges), pointers=tuple(pointers))
    return made(Step, (program, push, groups, roles, written, work, origin, extras))


def _with_copies(plans: Plans, plan: Plan, tensors: Sequence[Placed], copied: list[int]) -> Plan:
    """Views of one storage get one role, so that copies which share a word take turns."""
    builder, firsts = Builder(plans, len(tensors), plan.allocated), dict[Storage, int]()
    numbers = [firsts.setdefault(tensor.storage, role) for role, tensor in enumerate(tensors)]
    numbers += [role.number for role in plan.allocated]
    copies_back = []
    for role in copied:
        if role in plan.written or any(role in segment.read for segment in plan.segments):
            tensor = tensors[role]
            own, numbers[role] = Place(numbers[role], tensor.offset), builder.add(tensor.spec).number
            add_copy(builder, own, Place(numbers[role]), tensor.spec.nbytes)
            copies_back += [(Place(numbers[role]), own, tensor.spec.nbytes)] * (role in plan.written)
    builder.steps += renumbered(plan.steps, numbers)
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


def _picked(item: Any, axis: int, length: int) -> tuple[int, int | None, int]:
    """The first position, how many unless it is an integer, and the step."""
    try:
        if isinstance(item, bool):  # which NumPy takes for a mask
            raise TypeError
        if not isinstance(item, slice):
            if not -length <= (at := index(item)) < length:
                raise IndexError
            return at + length if at < 0 else at, None, 1
        if item.step is not None:
            picked = range(length)[item]
            return picked.start, len(picked), picked.step
        ends = (end if each is None else index(each) for each, end in ((item.start, 0), (item.stop, length)))
        first, end = (max(each + length, 0) if each < 0 else min(each, length) for each in ends)
        return first, max(end - first, 0), 1
    except IndexError:
        raise IndexOutOfRangeError(f"index: {item} is out of range for axis {axis}, of length {length}") from None
    except (TypeError, ValueError):
        raise ArgumentError(f"index: a Tensor takes integers and slices, got {item!r}; index tensor.numpy()") from None


def _strides(shape: Sequence[int], layout: str) -> list[int]:
    if layout == CHANNELS_LAST:
        batch, *spatial, channel = _strides([shape[0], *shape[2:], shape[1]], CONTIGUOUS)
        return [batch, channel, *spatial]
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

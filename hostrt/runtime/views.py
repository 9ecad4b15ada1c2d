"""Views: whether they overlap, and fitting a plan to those that are a range of their storage."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Extras, Segment, Step, made
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.plan import Builder, Plan, Plans, renumbered
from hostrt.runtime.spec import Readable, Shaped
from hostrt.runtime.storage import Storage

# NumPy gives up on whether two views share an element after this many candidates. They then count as sharing one.
MAX_OVERLAP_WORK = 10_000


def overlap(first: Readable, second: Readable) -> bool:
    """Whether they may have a byte in common. A strided view counts as all of its storage."""
    if first.storage is not second.storage or first.spec.walk or second.spec.walk:
        return first.storage is second.storage
    if first.spec.is_texture:
        forms = first.spec.form, second.spec.form
        return max(each.first for each in forms) < min(each.first + each.levels for each in forms)
    return max(first.offset or 0, second.offset or 0) < min(
        (each.offset or 0) + each.spec.nbytes for each in (first, second)
    )


def share_elements(first: Shaped, second: Shaped) -> bool:
    """Of two views of one storage."""
    origin = np.zeros(1, np.uint8)  # the arrays are never read
    arrays = [
        np.lib.stride_tricks.as_strided(origin, (2, *each.shape, each.dtype.itemsize), (each.start, *each.strides, 1))[
            1
        ]
        for each in (first, second)
    ]
    try:
        return np.shares_memory(arrays[0], arrays[1], cast(Any, MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def on_views(plans: Plans, plan: Plan, tensors: Sequence[Readable]) -> Plan:
    """The plan for inputs that are parts of their storages. None that it writes may overlap another."""
    plan, copied = with_view_ranges(plans.info, plan, tensors)
    return _with_copies(plans, plan, tensors, copied) if copied else plan


def with_view_ranges(info: DeviceInfo, plan: Plan, tensors: Sequence[Shaped]) -> tuple[Plan, list[int]]:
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


def _with_copies(plans: Plans, plan: Plan, tensors: Sequence[Readable], copied: list[int]) -> Plan:
    """Views of one storage get one role, so that copies which share a word take turns."""
    builder, firsts = Builder(plans, len(tensors), plan.allocated), dict[Storage, int]()
    numbers = [firsts.setdefault(tensor.storage, role) for role, tensor in enumerate(tensors)]
    numbers += [role.number for role in plan.allocated]
    copies_back = []
    for role in copied:
        if role in plan.written or any(role in segment.read for segment in plan.segments):
            tensor = tensors[role]
            own, numbers[role] = Place(numbers[role], tensor.offset), builder.allocate(tensor.spec).number
            add_copy(builder, own, Place(numbers[role]), tensor.spec.nbytes)
            copies_back += [(Place(numbers[role]), own, tensor.spec.nbytes)] * (role in plan.written)
    builder.steps += renumbered(plan.steps, numbers)
    for copy in copies_back:
        add_copy(builder, *copy)
    return Plan(builder.steps, plans.info, builder.allocated, plan.outputs)

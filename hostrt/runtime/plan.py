"""Work that is checked and laid out once, and then run on any tensors of the same specs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any, Protocol

import numpy as np

from hostrt.backends.protocol import (
    CLEAR_IMAGE,
    STEPS_PER_SUBMISSION,
    DeviceInfo,
    Extras,
    Segment,
    Step,
    submission_work,
)
from hostrt.integers import ceil_div
from hostrt.registry import Kernel, Registry
from hostrt.runtime.scalars import with_scalars
from hostrt.runtime.spec import CONTIGUOUS, Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import storage_bytes

# Called with a Builder, a Slot for each tensor, and the options. Gives the outputs: a Slot, a tuple of them, or None.
Planner = Callable[..., Any]


class Slot(Shaped):
    """A tensor's stand-in. A plan's slots are its inputs, then the tensors that it allocates."""

    __slots__ = ("number",)

    def __init__(self, number: int, spec: TensorSpec) -> None:
        self.number, self.spec = number, spec

    def __repr__(self) -> str:
        return "a Texture" if self.spec.is_texture else "a Tensor"

    def view(self, shape: Any, dtype: Any = None, *, layout: str = CONTIGUOUS) -> "Slot":
        return Slot(self.number, make_spec(shape, self.dtype if dtype is None else dtype, layout))


class Plan:
    """Steps, with the barriers between them, and the tensors that each run allocates and returns."""

    def __init__(
        self, steps: Sequence[Step], info: DeviceInfo, allocated: Sequence[Slot] = (), outputs: Any = None
    ) -> None:
        self.steps, self.segments, self.allocated = steps, schedule(steps, submission_work(info)), allocated
        native = {slot for step in steps for slot in step.native}
        self.allocations = [(storage_bytes(each.spec, info), each.spec, each.number in native) for each in allocated]
        self.uploading = [step.extras for step in steps if step.extras and step.extras.blocks]
        self.outputs: Slot | tuple[Slot, ...] | None = outputs

    def with_scalars(self, scalars: Mapping[str, float]) -> "Plan":
        """The plan with other values in its last step. They must be valid, and no size or grid may depend on them."""
        plan, step, (*earlier, last) = copy(self), with_scalars(self.steps[-1], scalars), self.segments
        last = Segment((*last.steps[:-1], (step, last.steps[-1][1])), last.read, last.written, last.work)
        plan.steps, plan.segments = [*self.steps[:-1], step], [*earlier, last]
        return plan


class Plans(Protocol):
    """A device's PlanCache."""

    info: DeviceInfo

    def for_dispatch(self, kernel: Any, threads: Any, arguments: Mapping[str, Any]) -> tuple[Plan, list[Any]]: ...


class Builder:
    """What a planner adds its tensors and steps to. It has the same methods for that as a Device."""

    def __init__(self, plans: Plans, inputs: int, allocated: Sequence[Slot] = ()) -> None:
        self._plans, self.info, self.inputs = plans, plans.info, inputs
        self.steps: list[Step] = []
        self.allocated = list(allocated)

    def add(self, spec: TensorSpec) -> Slot:
        """A tensor for one run, unless the planner returns it."""
        storage_bytes(spec, self.info)  # refused here, or a kernel would refuse its size less clearly
        self.allocated.append(Slot(self.inputs + len(self.allocated), spec))
        return self.allocated[-1]

    def empty(self, shape: Any, dtype: Any = np.float32, *, layout: str = CONTIGUOUS, inferred: bool = False) -> Slot:
        return self.add(make_spec(shape, dtype, layout, layout_inferred=inferred))

    def clear(self, slot: Slot, word: int = 0) -> Slot:
        """Fill a tensor with a word, or a texture with zeros."""
        if slot.spec.is_texture:
            self.clear(slot.view(1, np.uint32))  # for a step that profiles and graphs can tell the origin of
            step = self.steps.pop()
            origin = step.origin._replace(nbytes=slot.nbytes)
            self.steps.append(step._replace(program=CLEAR_IMAGE, work=slot.nbytes, origin=origin, extras=Extras()))
            return slot
        words = slot.view(ceil_div(slot.nbytes, 4), np.uint32)
        self.dispatch(runtime_kernel("fill_words"), result=words, count=words.size, value=word)
        return slot

    def dispatch(self, kernel: Kernel, work: int = 0, /, **arguments: Any) -> None:
        """`work` is for a kernel that computes more than its bytes suggest."""
        plan, slots = self._plans.for_dispatch(kernel, None, arguments)
        slots += [self.add(each.spec) for each in plan.allocated]
        for step in renumbered(plan.steps, [slot.number for slot in slots]):
            self.steps.append(step._replace(work=max(step.work, work)))


@cache
def runtime_kernel(name: str) -> Kernel:
    return Registry.builtin().variants(name)[0]


def schedule(steps: Iterable[Step], max_work: int) -> list[Segment]:
    """Cut steps into what one submission may hold, with a barrier before each that conflicts with earlier ones."""
    parts: list[list[Step]] = []
    work = 0
    for step in steps:
        work += step.work
        if not parts or len(parts[-1]) == STEPS_PER_SUBMISSION or work > max_work:
            parts.append([])
            work = step.work
        parts[-1].append(step)
    return [_segment(part) for part in parts]


def renumbered(steps: Iterable[Step], numbers: Sequence[int]) -> list[Step]:
    """The steps, with slot i become `numbers[i]`."""
    new = numbers.__getitem__

    def of_extras(extras: Extras) -> Extras:
        pointers = (each._replace(slot=new(each.slot), block=_or_none(new, each.block)) for each in extras.pointers)
        blocks = ((new(slot), data) for slot, data in extras.blocks)
        return Extras(extras.ranges, tuple(pointers), tuple(blocks), _or_none(new, extras.launch))

    return [
        Step(
            program,
            push,
            groups,
            tuple(map(new, slots)),
            tuple(map(new, written)),
            work,
            origin,
            extras and of_extras(extras),
        )
        for program, push, groups, slots, written, work, origin, extras in steps
    ]


def with_ranges(step: Step, ranges: Sequence[tuple[int, int, int]]) -> Step:
    """The step, binding only parts of some slots."""
    return step._replace(extras=(step.extras or Extras())._replace(ranges=tuple(ranges))) if ranges else step


def _or_none(function: Callable[[int], int], slot: int | None) -> int | None:
    return None if slot is None else function(slot)


def _segment(steps: list[Step]) -> Segment:
    used, written, ordered = set[int](), set[int](), []  # the sets hold what came since the last barrier
    for step in steps:
        own = (*step.slots, *step.native)
        waits = not (written.isdisjoint(own) and used.isdisjoint(step.written))
        used, written = {*own, *(() if waits else used)}, {*step.written, *(() if waits else written)}
        ordered.append((step, waits))
    written = {slot for step in steps for slot in step.written}
    read = {slot for step in steps for slot in (*step.slots, *step.native)} - written
    return Segment(tuple(ordered), tuple(read), tuple(written), sum(step.work for step in steps))

"""Work that is checked and laid out once, and then run on any tensors of the same specs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
    made,
    submission_work,
)
from hostrt.integers import ceil_div
from hostrt.registry import Kernel, Registry
from hostrt.runtime.spec import CONTIGUOUS, Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import reserved_bytes, storage_bytes

# A plan of this many steps is recorded if it runs twice on the same buffers. Fewer do not repay their own submission.
REPLAYED_STEPS = 16


class Slot(Shaped):
    """A tensor's stand-in. A plan's slots are its inputs, then the tensors that it allocates."""

    __slots__ = ("number",)
    offset = None

    def __init__(self, number: int, spec: TensorSpec) -> None:
        self.number, self.spec = number, spec

    def __repr__(self) -> str:
        return "a Texture" if self.spec.is_texture else "a Tensor"

    def view(self, shape: Any, dtype: Any = None, *, layout: str = CONTIGUOUS) -> "Slot":
        return Slot(self.number, make_spec(shape, self.dtype if dtype is None else dtype, layout))


class Plan:
    """Steps, with the barriers between them, and the tensors that each run allocates and returns."""

    __slots__ = ("allocated", "allocations", "binds_views", "is_long", "outputs", "segments", "uploading")

    def __init__(
        self, steps: Sequence[Step], info: DeviceInfo, allocated: Sequence[Slot] = (), outputs: Any = None
    ) -> None:
        self.segments, self.outputs = schedule(steps, submission_work(info)), outputs
        self.uploading: list[Extras] = []
        native: set[int] = set()
        for step in steps:
            if step.extras is not None:
                native.update(step.native)
                self.uploading += [step.extras] * bool(step.extras.blocks)
        self.allocated, self.binds_views = allocated, False  # whether it is already fitted to its inputs' ranges
        self.allocations = [(reserved_bytes(each.spec, info), each.spec, each.number in native) for each in allocated]
        self.is_long = len(steps) >= REPLAYED_STEPS and not self.uploading

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self.segments for step, _ in segment.steps]

    @property
    def written(self) -> set[int]:
        return {slot for segment in self.segments for slot in segment.written}

    def with_segments(self, segments: list[Segment]) -> "Plan":
        """A copy for one run, whose steps differ in their scalars or ranges and so need the same barriers."""
        plan = object.__new__(Plan)
        plan.segments, plan.is_long, plan.uploading = segments, False, self.uploading
        plan.binds_views = self.binds_views
        plan.allocated, plan.allocations, plan.outputs = self.allocated, self.allocations, self.outputs
        if self.uploading:
            plan.uploading = [step.extras for step in plan.steps if step.extras and step.extras.blocks]
        return plan

    def with_step(self, at: int, step: Step) -> "Plan":
        segments = self.segments.copy()
        for number, (steps, read, written, work) in enumerate(segments):
            if at < len(steps):
                segments[number] = Segment((*steps[:at], (step, steps[at][1]), *steps[at + 1 :]), read, written, work)
                break
            at -= len(steps)
        return self.with_segments(segments)


class Plans(Protocol):
    """A device's PlanCache."""

    info: DeviceInfo

    def for_dispatch(self, kernel: Any, threads: Any, arguments: Mapping[str, Any]) -> tuple[Any, Plan, list[Any]]: ...


class Builder:
    """What a planner adds its tensors and steps to. It has the same methods for that as a Device."""

    def __init__(self, plans: Plans, inputs: int, allocated: Sequence[Slot] = ()) -> None:
        self._plans, self.info, self.inputs = plans, plans.info, inputs
        self.steps: list[Step] = []
        self.allocated = list(allocated)

    def add(self, spec: TensorSpec) -> Slot:
        """A tensor for one run, unless the planner returns it."""
        if spec.nbytes > self.info.max_buffer_bytes:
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
        _, plan, slots = self._plans.for_dispatch(kernel, None, arguments)
        slots += [self.add(each.spec) for each in plan.allocated]
        for step in renumbered(plan.steps, [slot.number for slot in slots]):
            self.steps.append(step._replace(work=max(step.work, work)))


@cache
def runtime_kernel(name: str) -> Kernel:
    return Registry.builtin().variants(name)[0]


def schedule(steps: Iterable[Step], max_work: int) -> list[Segment]:
    """Cut steps into what one submission may hold, with a barrier before each that conflicts with earlier ones."""
    segments, ordered, work = [], list[tuple[Step, bool]](), 0
    used, written = dict[int, int](), dict[int, int]()  # each slot with the number of barriers before its last use
    barriers = 0
    for step in steps:
        if ordered and (work + step.work > max_work or len(ordered) == STEPS_PER_SUBMISSION):
            segments.append(Segment(tuple(ordered), tuple(used.keys() - written), tuple(written), work))
            ordered, used, written, work = [], {}, {}, 0
        own, waits = step.slots if step.extras is None else (*step.slots, *step.native), False
        if ordered and (waits := barriers in map(written.get, own) or barriers in map(used.get, step.written)):
            barriers += 1
        for slot in own:
            used[slot] = barriers
        for slot in step.written:
            used[slot] = written[slot] = barriers
        ordered.append((step, waits))
        work += step.work
    if ordered:
        segments.append(Segment(tuple(ordered), tuple(used.keys() - written), tuple(written), work))
    return segments


def renumbered(steps: Iterable[Step], numbers: Sequence[int]) -> list[Step]:
    """The steps, with slot i become `numbers[i]`."""
    new, result = numbers.__getitem__, []
    for program, push, groups, slots, written, work, origin, extras in steps:
        if extras is not None:
            pointers = (each._replace(slot=new(each.slot), block=_or_none(new, each.block)) for each in extras.pointers)
            blocks = ((new(slot), data) for slot, data in extras.blocks)
            extras = Extras(extras.ranges, tuple(pointers), tuple(blocks), _or_none(new, extras.launch))
        fields = program, push, groups, tuple(map(new, slots)), tuple(map(new, written)), work, origin, extras
        result.append(made(Step, fields))
    return result


def with_ranges(step: Step, ranges: Sequence[tuple[int, int, int]]) -> Step:
    """The step, binding only parts of some slots."""
    return step._replace(extras=(step.extras or Extras())._replace(ranges=tuple(ranges))) if ranges else step


def _or_none(function: Callable[[int], int], slot: int | None) -> int | None:
    return None if slot is None else function(slot)

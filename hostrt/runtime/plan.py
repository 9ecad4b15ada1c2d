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
from hostrt.runtime.spec import Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import reserved_bytes, storage_bytes

# A plan of this many steps is recorded if it runs twice on the same buffers. Fewer do not repay their own submission.
REPLAYED_STEPS = 16


class Role(Shaped):
    """A tensor's part in a plan, which any of its spec can play. The inputs come first, then what is allocated."""

    __slots__ = ("number", "offset")
    rebuilt_from = ("number", "spec")

    def __init__(self, number: int, spec: TensorSpec, offset: int | None = None) -> None:
        self.number, self.spec, self.offset = number, spec, offset

    def __repr__(self) -> str:
        return "a Texture" if self.spec.is_texture else "a Tensor"

    def view(self, shape: Any, dtype: Any = None) -> "Role":
        return Role(self.number, make_spec(shape, self.dtype if dtype is None else dtype))


class Plan:
    """Steps, with the barriers between them, and the tensors that each run allocates and returns."""

    __slots__ = ("allocated", "allocations", "binds_views", "is_long", "outputs", "segments", "uploading")

    def __init__(
        self, steps: Sequence[Step], info: DeviceInfo, allocated: Sequence[Role] = (), outputs: Sequence[Role] = ()
    ) -> None:
        self.segments, self.outputs = schedule(steps, submission_work(info)), outputs
        self.uploading = [step.extras for step in steps if step.extras and step.extras.blocks]
        native = {role for step in steps if step.extras for role in step.native}
        self.allocated, self.binds_views = allocated, False  # whether it is already fitted to its inputs' ranges
        returned = {each.number for each in outputs}
        # With the bytes and the spec, whether it needs an address, and whether it is scratch.
        self.allocations = [
            (reserved_bytes(each.spec, info), each.spec, each.number in native, each.number not in returned)
            for each in allocated
        ]
        self.is_long = len(steps) >= REPLAYED_STEPS and not self.uploading

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self.segments for step, _ in segment.steps]

    @property
    def written(self) -> set[int]:
        return {role for segment in self.segments for role in segment.written}

    def with_parts(self, segments: list[Segment], allocated: Sequence[Role], allocations: Any, outputs: Any) -> "Plan":
        """A plan like it, whose steps differ in their numbers or ranges."""
        plan = object.__new__(Plan)
        plan.segments, plan.allocated, plan.allocations, plan.outputs = segments, allocated, allocations, outputs
        plan.is_long, plan.binds_views, plan.uploading = self.is_long, self.binds_views, self.uploading
        if self.uploading:
            plan.uploading = [step.extras for step in plan.steps if step.extras and step.extras.blocks]
        return plan


class Plans(Protocol):
    """A device's PlanCache."""

    info: DeviceInfo

    def for_dispatch(self, kernel: Any, threads: Any, arguments: Mapping[str, Any]) -> tuple[Any, Plan, list[Any]]: ...


class Builder:
    """The roles and steps of a plan in the making."""

    def __init__(self, plans: Plans, inputs: int, allocated: Sequence[Role] = ()) -> None:
        self._plans, self.info, self.inputs = plans, plans.info, inputs
        self.steps: list[Step] = []
        self.allocated = list(allocated)

    def allocate(self, spec: TensorSpec) -> Role:
        """A tensor for one run, unless it is an output."""
        if spec.nbytes > self.info.max_buffer_bytes:
            storage_bytes(spec, self.info)  # refused here, or a kernel would refuse its size less clearly
        self.allocated.append(Role(self.inputs + len(self.allocated), spec))
        return self.allocated[-1]

    def empty(self, shape: Any, dtype: Any) -> Role:
        return self.allocate(make_spec(shape, dtype))

    def clear(self, role: Role) -> None:
        """Fill a tensor or a texture with zeros."""
        if role.spec.is_texture:
            self.clear(role.view(1, np.uint32))  # for a step that profiles and graphs can tell the origin of
            step = self.steps.pop()
            origin = step.origin._replace(nbytes=role.nbytes)
            self.steps.append(step._replace(program=CLEAR_IMAGE, work=role.nbytes, origin=origin, extras=Extras()))
            return
        words = role.view(ceil_div(role.nbytes, 4), np.uint32)
        self.dispatch(builtin("fill_words"), result=words, count=words.size, value=0)

    def dispatch(self, kernel: Kernel, /, **arguments: Any) -> None:
        _, plan, roles = self._plans.for_dispatch(kernel, None, arguments)
        self.include(plan, roles)

    def include(self, plan: Plan, roles: list[Role]) -> None:
        """Add the steps of a plan on these inputs. What it allocates is appended to them."""
        roles += [self.allocate(each.spec) for each in plan.allocated]
        self.steps += renumbered(plan.steps, [role.number for role in roles])


@cache
def builtin(name: str, dtype: str | None = None) -> Kernel:
    """hostrt's own dispatches never go by name, which a device's own registry could shadow."""
    return Registry.builtin().find(name, dtype=dtype)


def schedule(steps: Iterable[Step], max_work: int) -> list[Segment]:
    """Cut steps into what one submission may hold, with a barrier before each that conflicts with earlier ones."""
    segments, ordered, work = [], list[tuple[Step, bool]](), 0
    used, written = dict[int, int](), dict[int, int]()  # each role with the number of barriers before its last use
    barriers = 0
    for step in steps:
        if ordered and (work + step.work > max_work or len(ordered) == STEPS_PER_SUBMISSION):
            segments.append(Segment(tuple(ordered), tuple(used.keys() - written), tuple(written), work))
            ordered, used, written, work = [], {}, {}, 0
        own, waits = step.roles if step.extras is None else (*step.roles, *step.native), False
        if ordered and (waits := barriers in map(written.get, own) or barriers in map(used.get, step.written)):
            barriers += 1
        for role in own:
            used[role] = barriers
        for role in step.written:
            used[role] = written[role] = barriers
        ordered.append((step, waits))
        work += step.work
    if ordered:
        segments.append(Segment(tuple(ordered), tuple(used.keys() - written), tuple(written), work))
    return segments


def renumbered(steps: Iterable[Step], numbers: Sequence[int]) -> list[Step]:
    """The steps, with role i become `numbers[i]`."""
    new, result = numbers.__getitem__, []
    for program, push, groups, roles, written, work, origin, extras in steps:
        if extras is not None:
            pointers = (each._replace(role=new(each.role), block=_or_none(new, each.block)) for each in extras.pointers)
            blocks = ((new(role), data) for role, data in extras.blocks)
            extras = Extras(extras.ranges, tuple(pointers), tuple(blocks), _or_none(new, extras.launch))
        fields = program, push, groups, tuple(map(new, roles)), tuple(map(new, written)), work, origin, extras
        result.append(made(Step, fields))
    return result


def _or_none(function: Callable[[int], int], role: int | None) -> int | None:
    return None if role is None else function(role)

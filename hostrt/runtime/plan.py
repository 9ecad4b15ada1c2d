"""Work that is checked and laid out once, and then run on any tensors of the same specs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from hostrt.backends.protocol import STEPS_PER_SUBMISSION, DeviceInfo, Segment, Step, submission_work
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div
from hostrt.registry import Kernel, Registry
from hostrt.runtime.launch import choose_kernel, make_step, with_scalars
from hostrt.runtime.spec import CONTIGUOUS, Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import storage_bytes

MAX_PLANS = 4096

# Called with a Builder, a Slot for each tensor, and the options. Gives the outputs: a Slot, a tuple of them, or None.
Planner = Callable[..., Any]


class Slot(Shaped):
    """A tensor's stand-in. A plan's slots are its inputs, then the tensors that it allocates."""

    __slots__ = ("number",)

    def __init__(self, number: int, spec: TensorSpec) -> None:
        self.number, self.spec = number, spec

    def view(self, shape: Any, dtype: Any = None, *, layout: str = CONTIGUOUS) -> "Slot":
        return Slot(self.number, make_spec(shape, self.dtype if dtype is None else dtype, layout))


class Plan:
    """Steps, with the barriers between them, and the tensors that each run allocates and returns."""

    def __init__(
        self, steps: Sequence[Step], info: DeviceInfo, allocated: Sequence[TensorSpec] = (), outputs: Any = None
    ) -> None:
        self.steps, self.segments = steps, schedule(steps, submission_work(info))
        self.allocations = [(storage_bytes(spec, info), spec) for spec in allocated]
        self.outputs: Slot | tuple[Slot, ...] | None = outputs

    def with_scalars(self, scalars: Mapping[str, float]) -> "Plan":
        """The plan with other values in its last step. They must be valid, and no size or grid may depend on them."""
        plan, step, (*earlier, last) = copy(self), with_scalars(self.steps[-1], scalars), self.segments
        last = Segment((*last.steps[:-1], (step, last.steps[-1][1])), last.read, last.written, last.work)
        plan.steps, plan.segments = [*self.steps[:-1], step], [*earlier, last]
        return plan


class Builder:
    """What a planner adds its tensors and steps to. It has the same methods for that as a Device."""

    def __init__(self, plans: "PlanCache", inputs: int) -> None:
        self._plans, self.info, self._inputs = plans, plans.info, inputs
        self.steps: list[Step] = []
        self.allocated: list[TensorSpec] = []

    def empty(self, shape: Any, dtype: Any = np.float32, *, layout: str = CONTIGUOUS, inferred: bool = False) -> Slot:
        """A tensor for one run, unless the planner returns it."""
        self.allocated.append(make_spec(shape, dtype, layout, layout_inferred=inferred))
        storage_bytes(self.allocated[-1], self.info)  # refused here, or a kernel would refuse its size less clearly
        return Slot(self._inputs + len(self.allocated) - 1, self.allocated[-1])

    def clear(self, slot: Slot, word: int = 0) -> Slot:
        words = slot.view(ceil_div(slot.nbytes, 4), np.uint32)
        self.dispatch(Registry.builtin().variants("fill_words")[0], result=words, count=words.size, value=word)
        return slot

    def dispatch(self, kernel: Kernel, work: int = 0, /, **arguments: Any) -> None:
        """`work` is for a kernel that computes more than its bytes suggest."""
        plan, slots = self._plans.for_dispatch(kernel, None, arguments)
        for step in renumbered(plan.steps, [slot.number for slot in slots]):
            self.steps.append(step._replace(work=max(step.work, work)))


class PlanCache:
    """The plans of one device. Options are told apart by their repr, since 2, 2.0 and True are equal as keys."""

    def __init__(self, info: DeviceInfo, registry: Registry | None) -> None:
        self.info, self.registry = info, registry
        self._plans: dict[Hashable, Plan] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def for_call(self, planner: Planner, tensors: Sequence[Shaped], options: tuple[Any, ...]) -> Plan:
        key: Hashable = planner, repr(options)
        for tensor in tensors:
            key = key, tensor.spec
        plan = self._plans.get(key)
        if plan is None:
            builder = Builder(self, len(tensors))
            outputs = planner(builder, *(Slot(number, each.spec) for number, each in enumerate(tensors)), *options)
            plan = self._keep(key, options, Plan(builder.steps, self.info, builder.allocated, outputs))
        return plan

    def for_dispatch(self, kernel: Any, threads: Any, arguments: Mapping[str, Any]) -> tuple[Plan, list[Any]]:
        """The plan of at most one step, and the tensors among the arguments, which are its inputs."""
        if not isinstance(kernel, str | Kernel):
            raise ArgumentError(f"dispatch: kernel must be a name or a Kernel, got {type(kernel).__name__}")
        tensors, scalars, kinds = [], [threads], list[object]()
        for value in arguments.values():
            if isinstance(value, Shaped):
                tensors.append(value)
                kinds.append(value.spec)
            else:
                scalars.append(value)
                kinds.append(type(value))
        key = (kernel, repr(scalars), *arguments, *kinds)
        plan = self._plans.get(key)
        if plan is None:
            if isinstance(kernel, str):
                kernel = choose_kernel(self.registry_with(kernel), kernel, self.info, arguments)
            step = make_step(kernel, threads, arguments, self.info)
            plan = self._keep(key, scalars, Plan([step] if step else [], self.info))
        return plan, tensors

    def registry_with(self, name: str) -> Registry:
        """Where a kernel's name is looked up."""
        own = self.registry
        if own is not None and name in own:
            return own
        if own is None or name in Registry.builtin():
            return Registry.builtin()
        return Registry([*own, *Registry.builtin()])  # for its suggestions

    def _keep(self, key: Hashable, options: Any, plan: Plan) -> Plan:
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        if _is_plain(options):
            self._plans[key] = plan
        return plan


def schedule(steps: Iterable[Step], max_work: int) -> list[Segment]:
    """Cut steps into what one submission may hold, with a barrier before each that conflicts with earlier ones."""
    parts: list[list[Step]] = []
    for step in steps:
        if not parts or len(parts[-1]) == STEPS_PER_SUBMISSION or sum(s.work for s in (*parts[-1], step)) > max_work:
            parts.append([])
        parts[-1].append(step)
    return [_segment(part) for part in parts]


def renumbered(steps: Iterable[Step], numbers: Sequence[int]) -> list[Step]:
    """The steps, with slot i become `numbers[i]`."""
    new = numbers.__getitem__
    return [step._replace(slots=tuple(map(new, step.slots)), written=tuple(map(new, step.written))) for step in steps]


def word_copy(info: DeviceInfo, count: int) -> Step:
    words = Slot(0, make_spec(count, np.uint32))
    kernel = Registry.builtin().variants("copy_words")[0]
    step = make_step(kernel, None, {"source": words, "result": words, "count": count}, info)
    assert step is not None
    return step


def _segment(steps: list[Step]) -> Segment:
    used, written, ordered = set[int](), set[int](), []  # the sets hold what came since the last barrier
    for step in steps:
        waits = not (written.isdisjoint(step.slots) and used.isdisjoint(step.written))
        used, written = {*step.slots, *(() if waits else used)}, {*step.written, *(() if waits else written)}
        ordered.append((step, waits))
    written = {slot for step in steps for slot in step.written}
    read = {slot for step in steps for slot in step.slots} - written
    return Segment(tuple(ordered), tuple(read), tuple(written), sum(step.work for step in steps))


def _is_plain(value: Any) -> bool:
    """Whether its repr says all that there is to it."""
    if isinstance(value, slice | dict):
        value = [*value.values()] if isinstance(value, dict) else [value.start, value.stop]
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if isinstance(value, np.generic):  # before NumPy 2, a float16 printed like the float that it is not
        return value.dtype.kind in "biu" or repr(value).startswith("np.")
    return value is None or type(value) in (int, float, bool, str)

"""Running a planner on Tensors, which is all that a repeated call of an operator does."""

from collections.abc import Sequence
from typing import Any

from hostrt.runtime import Tensor
from hostrt.runtime.binding.scalars import with_scalar
from hostrt.runtime.plan import Plan, Planner, Slot
from hostrt.runtime.storage import Storage
from hostrt.runtime.views import on_views


def on_one_device(values: Sequence[Any]) -> bool:
    """Whether all are Tensors of one Device, so that nothing needs converting, uploading or streaming."""
    for value in values:  # noqa: SIM110 - a generator would take twice as long
        if type(value) is not Tensor or value.device is not values[0].device:
            return False
    return True


def run(planner: Planner, tensors: Sequence[Tensor], options: tuple[Any, ...] = (), scalars: Any = None) -> Any:
    """What `planner(builder, *slots, *options)` returns, as Tensors. Its checks are made once, with its plan.

    `scalars` are arguments of the last step that change too often to be planned for.
    """
    device, storages, has_views = tensors[0].device, [], False
    for tensor in tensors:  # here and below, comprehensions would slow every call
        storages.append(tensor.storage)
        if tensor.offset is not None:
            has_views = True
    plan = device.plans.for_call(planner, tensors, options)
    if scalars:
        step = plan.steps[-1]
        for name, value in scalars.items():
            step = with_scalar(step, step.origin.kernel.arguments[name], value)
        plan = plan.with_step(len(plan.steps) - 1, step)
    if has_views:
        return _run_on_views(plan, tensors, storages)
    device.queue.run(plan, storages)
    outputs = plan.outputs
    if type(outputs) is Slot:
        return Tensor(device, storages[outputs.number], outputs.spec)
    results = []
    for slot in outputs or ():
        results.append(Tensor(device, storages[slot.number], slot.spec))
    return tuple(results)


def _run_on_views(plan: Plan, tensors: Sequence[Tensor], storages: list[Storage]) -> Any:
    device = tensors[0].device
    device.queue.run(on_views(device.plans, plan, tensors), storages)

    def result(slot: Slot) -> Tensor:
        offset = tensors[slot.number].offset if slot.number < len(tensors) else None
        return Tensor(device, storages[slot.number], slot.spec, offset)

    return result(plan.outputs) if isinstance(plan.outputs, Slot) else tuple(map(result, plan.outputs or ()))

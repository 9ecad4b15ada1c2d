"""Running a planner on Tensors, which is all that a repeated call of an operator does."""

from collections.abc import Sequence
from typing import Any

from hostrt.runtime import Tensor
from hostrt.runtime.plan import Planner, Slot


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
    device, storages = tensors[0].device, []
    for tensor in tensors:  # here and below, comprehensions would slow every call
        storages.append(tensor.storage)
    plan = device.plans.for_call(planner, tensors, options)
    device.queue.run(plan.with_scalars(scalars) if scalars else plan, storages)
    outputs = plan.outputs
    if type(outputs) is Slot:
        return Tensor(device, storages[outputs.number], outputs.spec)
    results = []
    for slot in outputs or ():
        results.append(Tensor(device, storages[slot.number], slot.spec))
    return tuple(results)

"""Running a planner as an operator, until the last of them is a plain function of Tensors."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hostrt.operators.planned import planned
from hostrt.operators.planned import run as run_planned
from hostrt.runtime import Tensor
from hostrt.runtime.binding.scalars import with_scalar
from hostrt.runtime.plan import Plan, runtime_kernel
from hostrt.runtime.spec import CONTIGUOUS, make_spec
from hostrt.runtime.views import on_views


class Planning:
    """What a planner takes first: `Planning(x.device)`."""

    def __init__(self, device: Any) -> None:
        self.device, self.info = device, device.info

    def empty(self, shape: Any, dtype: Any = np.float32, *, layout: str = CONTIGUOUS, inferred: bool = False) -> Any:
        return self.device.allocate(make_spec(shape, dtype, layout, layout_inferred=inferred))

    def clear(self, tensor: Tensor, word: int = 0) -> Tensor:
        words = Tensor(self.device, tensor.storage, make_spec(-(-tensor.nbytes // 4), np.uint32))
        self.dispatch(runtime_kernel("fill_words"), result=words, count=words.size, value=word)
        return tensor

    def dispatch(self, kernel: Any, work: int = 0, /, **arguments: Any) -> None:
        _, plan, tensors = self.device.plans.for_dispatch(kernel, None, arguments)
        plan = Plan([step._replace(work=max(step.work, work)) for step in plan.steps], self.info, plan.allocated)
        self.device.queue.run(on_views(self.device.plans, plan, tensors), [each.storage for each in tensors])


def on_one_device(values: Sequence[Any]) -> bool:
    return all(type(value) is Tensor and value.device is values[0].device for value in values)


def run(planner: Any, tensors: Sequence[Tensor], options: tuple[Any, ...] = (), scalars: Any = None) -> Any:
    results = _operator(planner)(*tensors, *options, **scalars or {})
    return () if results is None else results


@cache
def _operator(planner: Any) -> Any:
    def function(*arguments: Any, **scalars: Any) -> Any:
        results = planner(Planning(device := arguments[0].device), *arguments)
        for name, value in scalars.items():
            step = device.queue.steps[-1]
            device.queue.steps[-1] = with_scalar(step, step.origin.kernel.arguments[name], value)
        return tuple(results) if isinstance(results, list | tuple) else results

    def route(arguments: Any, options: Any, _: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        return run_planned(function, tensors[0].device, arguments, options, None, tensors)

    return planned(function, route, lambda *_: False)

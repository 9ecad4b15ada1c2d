"""Running the chosen method on tensors."""

import math

from hostrt.nn.copy import take
from hostrt.nn.methods.choice import Choice
from hostrt.nn.problem import Launch
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CHANNELS_LAST, DTYPES


def run(planned: Choice, source: Tensor, result: Tensor, indices: Tensor | None = None) -> None:
    """Pool `source` into `result`. An argmax writes `indices`, and the backward of a maximum reads them."""
    method, device = planned.method, source.device
    if isinstance(method, Launch):
        if indices is None:
            device.dispatch(method.kernel, **method.scalars, source=source, result=result)
        else:
            device.dispatch(method.kernel, **method.scalars, source=source, result=result, indices=indices)
        return
    problem = method.first.problem
    between = device.empty(problem.result_count, DTYPES[problem.result_type])
    if indices is None:
        run(method.first, source, between)
        run(method.second, between, result)
        return
    first_indices, second_indices = device.empty(between.size, indices.dtype), device.empty(indices.size, indices.dtype)
    run(method.first, source, between, first_indices)
    run(method.second, between, result, second_indices)
    positions, targets = math.prod(planned.problem.result_size), math.prod(problem.result_size)
    take(first_indices, second_indices, indices, positions=positions, targets=targets, inner=problem.inner)


def outer_and_inner(shape: tuple[int, ...], rank: int, layout: str) -> tuple[int, int]:
    """How many elements lie outside and inside the spatial axes, in stored order."""
    return (shape[0], shape[1]) if layout == CHANNELS_LAST else (math.prod(shape[:-rank]), 1)

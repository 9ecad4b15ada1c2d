"""Maxima and averages over windows, as steps of a plan. Fixed and adaptive pooling share this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hostrt.nn.calls import Operator, Work, require_shape
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.choice import Choice, choose
from hostrt.nn.problem import Launch, Problem
from hostrt.nn.unpool import take
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import CHANNELS_LAST, short_name


@dataclass(frozen=True)
class Pooling:
    """One operation over given windows, in one direction."""

    operation: str
    axes: tuple[Axis, ...]
    backward: bool = False
    counts_padding: bool = False
    divisor_override: int = 0

    def __call__(self, plan: Builder, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        source, result, rank = operands[0], results[0], len(self.axes)
        if not source.size:  # the gradient of an adaptive pooling to size 0
            plan.clear(result)
            return
        z, y, x = (Axis.unpooled(1),) * (3 - rank) + self.axes
        outer, inner = source.shape[:2] if source.layout == CHANNELS_LAST else (math.prod(source.shape[:-rank]), 1)
        types = short_name(source.dtype), short_name(result.dtype)
        problem = Problem(
            self.operation, self.backward, outer, inner, z, y, x, *types, self.counts_padding, self.divisor_override
        )
        add_passes(plan, choose(problem, plan.info), source, result, *operands[1:], *results[1:])

    def forward_work(self) -> Work:
        return Work(len(self.axes), tuple(axis.outputs for axis in self.axes), self, self.operation == "argmax")

    def backward_work(self, operator: Operator, input_shape: Any, gradient: Any, indices: Any = None) -> Work:
        """The gradient, and the indices if there are any, must have the shape of the forward's output."""
        if indices is not None:
            require_shape(operator, "indices", indices, gradient.shape)
        expected = (*input_shape[: -operator.rank], *(axis.outputs for axis in self.axes))
        require_shape(operator, "grad_output", gradient, expected)
        return Work(len(self.axes), tuple(axis.inputs for axis in self.axes), self)


def add_passes(plan: Builder, choice: Choice, source: Slot, result: Slot, indices: Slot | None = None) -> None:
    """Pool `source` into `result`. An argmax writes `indices`, and the backward of a maximum reads them."""
    problem, method = choice
    if isinstance(method, Launch):
        # Only the general kernels visit every tap of every window.
        work = problem.result_count * problem.gathered * (method.kernel.tune_family == "pool_general")
        plan.dispatch(
            method.kernel,
            work,
            source=source,
            result=result,
            **method.scalars,
            **{"indices": indices} if indices is not None else {},
        )
        return
    first = method.first.problem
    between = plan.empty(first.result_count, first.result_type)
    inner, outer = (None if indices is None else plan.empty(each.size, indices.dtype) for each in (between, result))
    add_passes(plan, method.first, source, between, inner)
    add_passes(plan, method.second, between, result, outer)
    if indices is not None and inner is not None and outer is not None:
        take(plan, inner, outer, indices, math.prod(problem.result_size), math.prod(first.result_size), first.inner)

"""Maxima and averages over windows, as work for `execute`. Fixed and adaptive pooling share this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hostrt.nn import passes
from hostrt.nn.calls import Operator, Work, execute, require_shape
from hostrt.nn.geometry import Axis
from hostrt.nn.problem import Problem
from hostrt.runtime import Tensor
from hostrt.runtime.form import SHORT_NAMES
from hostrt.runtime.operands import Operand, check_indices, float_type, operand

MAX_REMEMBERED_PLANS = 64


@dataclass(frozen=True)
class Pooling:
    """One operation over given windows, in one direction."""

    operation: str
    axes: tuple[Axis, ...]
    backward: bool = False
    counts_padding: bool = False
    divisor_override: int = 0
    _plans: dict[tuple[Any, ...], passes.Plan] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __call__(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        source, result = operands[0], results[0]
        if not source.size:  # the gradient of an adaptive pooling to size 0
            source.device._fill_words(result, 0)
            return
        info = source.device.info
        key = (source.shape, source.layout, source.dtype, result.dtype, info.max_buffer_bytes, info.max_shared_bytes)
        planned = self._plans.get(key)
        if planned is None:
            if len(self._plans) >= MAX_REMEMBERED_PLANS:
                self._plans.clear()
            planned = self._plans[key] = passes.plan(self.problem(source, result), info)
        passes.run(planned, source, result, *operands[1:], *results[1:])

    def problem(self, source: Tensor, result: Tensor) -> Problem:
        z, y, x = (Axis.unpooled(1),) * (3 - len(self.axes)) + self.axes
        outer, inner = passes.outer_and_inner(source.shape, len(self.axes), source.layout)
        types = SHORT_NAMES[source.dtype], SHORT_NAMES[result.dtype]
        return Problem(
            self.operation, self.backward, outer, inner, z, y, x, *types, self.counts_padding, self.divisor_override
        )

    @property
    def work(self) -> Work:
        spatial = tuple(axis.inputs if self.backward else axis.outputs for axis in self.axes)
        return Work(len(self.axes), spatial, self, gives_indices=self.operation == "argmax")


def floats(operator: Operator, argument: str, value: Any) -> Operand:
    """An operand that must be float32, float16 or bfloat16."""
    checked = operand(operator.name, argument, value)
    float_type(operator.name, argument, checked)
    return checked


def indices_like(operator: Operator, indices: Any, values: Operand) -> Operand:
    """An operand that must hold an index for each of `values`."""
    checked = operand(operator.name, "indices", indices)
    check_indices(operator.name, "indices", checked)
    require_shape(operator, "indices", checked, values.shape)
    return checked


def execute_backward(operator: Operator, work: Work, gradient: Operand, input_shape: Any, **others: Operand) -> Any:
    """Run the work of a backward `Pooling`, if the gradient has the shape of the forward's output."""
    assert isinstance(work.run, Pooling)
    expected = (*input_shape[: -operator.rank], *(axis.outputs for axis in work.run.axes))
    require_shape(operator, "grad_output", gradient, expected)
    return execute(operator, work, grad_output=gradient, **others)

"""Maxima and averages over windows, as work for `execute`. Fixed and adaptive pooling share this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hostrt.nn import passes
from hostrt.nn.calls import Memo, Operator, Work, execute, remembered, require_shape
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.choice import Choice, choose
from hostrt.nn.problem import Problem
from hostrt.ops.arguments import Operand, check_indices, float_type, operand
from hostrt.runtime import Tensor
from hostrt.runtime.spec import SHORT_NAMES, TensorSpec

# The plan and the results' specs of each forward call on a Tensor. A repeated call needs nothing else.
_shortcuts = Memo[tuple[Choice, list[TensorSpec]]]()


@dataclass(frozen=True)
class Pooling:
    """One operation over given windows, in one direction."""

    operation: str
    axes: tuple[Axis, ...]
    backward: bool = False
    counts_padding: bool = False
    divisor_override: int = 0

    def __call__(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        source, result = operands[0], results[0]
        if not source.size:  # the gradient of an adaptive pooling to size 0
            source.device._fill_words(result, 0)
            return
        passes.run(self.plan(source, result), source, result, *operands[1:], *results[1:])

    def plan(self, source: Tensor, result: Tensor) -> Choice:
        z, y, x = (Axis.unpooled(1),) * (3 - len(self.axes)) + self.axes
        outer, inner = passes.outer_and_inner(source.shape, len(self.axes), source.layout)
        types = SHORT_NAMES[source.dtype], SHORT_NAMES[result.dtype]
        problem = Problem(
            self.operation, self.backward, outer, inner, z, y, x, *types, self.counts_padding, self.divisor_override
        )
        return choose(problem, source.device.info)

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


def execute_forward(operator: Operator, make: Callable[..., Work], x: Any, *arguments: Any) -> Any:
    """Run the forward `Pooling` that `make(operator, False, x.shape, *arguments)` gives."""
    if type(x) is Tensor:
        device, text = x.device, repr(arguments)
        key = operator, x._spec, device.info.max_buffer_bytes, device.info.max_shared_bytes
        if shortcut := _shortcuts.get((key, text)):
            results = [device._allocate(spec) for spec in shortcut[1]]
            passes.run(shortcut[0], x, *results)
            return results[0] if len(results) == 1 else tuple(results)
    x = floats(operator, "x", x)
    work = remembered(make, operator, False, x.shape, *arguments)
    outcome = execute(operator, work, x=x)
    results = list(outcome) if work.gives_indices else [outcome]
    if type(x) is Tensor and isinstance(work.run, Pooling) and results[0].size and results[0].layout == x.layout:
        _shortcuts.keep(key, text, (work.run.plan(x, results[0]), [result._spec for result in results]))
    return outcome


def execute_backward(operator: Operator, work: Work, gradient: Operand, input_shape: Any, **others: Operand) -> Any:
    """Run the work of a backward `Pooling`, if the gradient has the shape of the forward's output."""
    assert isinstance(work.run, Pooling)
    expected = (*input_shape[: -operator.rank], *(axis.outputs for axis in work.run.axes))
    require_shape(operator, "grad_output", gradient, expected)
    return execute(operator, work, grad_output=gradient, **others)

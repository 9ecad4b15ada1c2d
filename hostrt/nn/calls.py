"""What every pooling operator does around its kernels, for Tensors and for arrays of any size."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import BoundArguments, Signature, signature
from typing import Any, Concatenate, NamedTuple, ParamSpec

import numpy as np

from hostrt.errors import ArgumentError, BufferTooLargeError, size_text
from hostrt.ops.arguments import Array, check_floats, check_indices, device_of, operand
from hostrt.ops.batches import batch_bytes
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import in_layout, narrowed, resident
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import CONTIGUOUS, as_dtype, empty_array, layout_of, make_spec

P = ParamSpec("P")
_ABSENT = object()


class Operator(NamedTuple):
    """The public name and the rank that a function is being called as."""

    name: str
    rank: int


@dataclass(frozen=True)
class Work:
    """A call whose arguments are checked, as a planner for any batch and channels."""

    rank: int
    result_spatial: tuple[int, ...]
    # Adds the steps that fill the results from the operands, all of one layout. The first of each is floating-point.
    add: Callable[[Builder, Sequence[Slot], Sequence[Slot]], None]
    gives_indices: bool = False
    # Whether it has a temporary of 32-bit elements as large as its largest tensor.
    widens: bool = False

    def __call__(self, plan: Builder, *operands: Slot) -> Slot | tuple[Slot, ...]:
        """The results take the dtype and layout of the first operand."""
        first = operands[0]
        layout = first.layout if first.ndim == self.rank + 2 else CONTIGUOUS  # without a batch, axis 1 is spatial
        shape, dtypes = first.shape[: -self.rank] + self.result_spatial, (first.dtype, *[np.int32] * self.gives_indices)
        results = [plan.empty(shape, dtype, layout=layout, inferred=first.spec.layout_inferred) for dtype in dtypes]
        if results[0].size:
            narrow = (narrowed(plan, each) if each.dtype.kind in "iu" else each for each in operands)
            self.add(plan, [in_layout(plan, each, layout) for each in narrow], results)
        return tuple(results) if self.gives_indices else results[0]


def for_each_rank(
    pattern: str, describe: Callable[Concatenate[Operator, P], Work], operands: str = "x"
) -> tuple[Callable[P, Any], Callable[P, Any], Callable[P, Any]]:
    """The 1d, 2d and 3d forms of an operator, which do the Work that `describe` makes of their arguments.

    `operands` names the one or two that are arrays, in the Work's order.
    """
    return named_by_rank(pattern, describe, partial(_operator, operands.split()), "hostrt.nn")


def named_by_rank(
    pattern: str, function: Callable[..., Any], wrap: Callable[..., Any], module: str
) -> tuple[Any, Any, Any]:
    """`wrap(operator, function, signature)` for each rank, with the name, signature and help of a public function."""
    whole = signature(function)
    public = whole.replace(parameters=list(whole.parameters.values())[1:], return_annotation=Any)

    def of_rank(rank: int) -> Any:
        call = wrap(operator := Operator(pattern.format(rank), rank), function, public)
        call.__name__ = call.__qualname__ = operator.name
        call.__module__, call.__doc__, call.__signature__ = module, function.__doc__, public
        return call

    return of_rank(1), of_rank(2), of_rank(3)


def bind(operator: Operator, public: Signature, arguments: Any, options: Any) -> BoundArguments:
    try:
        return public.bind(*arguments, **options)
    except TypeError as error:  # Python's own message would name a private function
        raise TypeError(f"{operator.name}: {error}") from None


def require_shape(operator: Operator, argument: str, value: Any, expected: tuple[int, ...]) -> None:
    if value.shape != expected:
        raise ArgumentError(f"{operator.name}: {argument} must have the shape {expected}, got {value.shape}")


def _operator(names: list[str], operator: Operator, describe: Callable[..., Work], public: Signature) -> Any:
    last = max(map(list(public.parameters).index, names))  # and any other operand is the first parameter
    end, step = last + 1, last or 1

    def checked(bound: BoundArguments) -> tuple[Work, list[Any]]:
        for name in names:
            bound.arguments[name] = value = operand(operator.name, name, bound.arguments[name])
            (check_indices if name == "indices" else check_floats)(operator.name, name, value)
        return describe(operator, *bound.args, **bound.kwargs), [bound.arguments[name] for name in names]

    def planner(plan: Builder, /, *arguments: Any, **options: Any) -> Any:
        work, slots = checked(bind(operator, public, arguments, options))
        return work(plan, *slots)

    def rearranging_planner(plan: Builder, first: Slot, *rest: Any) -> Any:
        *second, others, options = rest
        return planner(plan, first, *others[: step - 1], *second, *others[step - 1 :], **options)

    def general_call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > last and on_one_device(tensors := arguments[:end:step]):
            return run(rearranging_planner, tensors, (arguments[1:last] + arguments[end:], options))
        bound = bind(operator, public, arguments, options)
        if on_one_device([bound.arguments[name] for name in names]):
            return general_call(*bound.args, **bound.kwargs)
        work, values = checked(bound)
        device = device_of(operator.name, **dict(zip(names, values, strict=True)))
        if any(isinstance(each, Tensor) for each in values):
            return run(work, [resident(device, each, layout=None) for each in values])
        return _on_arrays(operator, work, device, values)

    def call(x: Any = _ABSENT, /, *arguments: Any, **options: Any) -> Any:
        if type(x) is Tensor and not options:  # the commonest call, where a microsecond is a tenth of the time
            return run(planner, (x,), arguments)
        return general_call(*(() if x is _ABSENT else (x,)), *arguments, **options)

    return general_call if last else call


def _on_arrays(operator: Operator, work: Work, device: Device, arrays: list[Array]) -> Any:
    """Stream the arrays through the device, in parts of the batch and channels that fit a buffer."""
    batched = arrays[0].ndim == work.rank + 2
    arrays = arrays if batched else [array[None] for array in arrays]
    dtypes = [as_dtype(arrays[0].dtype), *[np.dtype(np.int32)] * work.gives_indices]
    shape, layout = arrays[0].shape[:2] + work.result_spatial, layout_of(arrays[0])
    result_plane = math.prod(work.result_spatial)
    planes = [(math.prod(array.shape[2:]), min(array.itemsize, 4)) for array in arrays]
    planes += [(result_plane, dtype.itemsize) for dtype in dtypes]
    plane_bytes = max(size * (4 if work.widens else itemsize) for size, itemsize in planes)
    if plane_bytes > device.info.max_buffer_bytes and math.prod(shape):
        raise BufferTooLargeError(
            f"{operator.name}: one plane of the input or output is too large: it takes {size_text(plane_bytes)}, "
            f"and the limit for a buffer on {device.name} is {size_text(device.info.max_buffer_bytes)}"
        )
    results = [_host_array(operator, shape, dtype, layout) for dtype in dtypes]
    max_planes = max(batch_bytes(device.info) // max(plane_bytes, 1), 1)
    for part in _parts(shape[0], shape[1], max_planes) if results[0].size else ():
        made = run(work, [resident(device, array[part], layout) for array in arrays])
        for number, tensor in enumerate(made if work.gives_indices else [made]):
            if tensor.shape == shape:
                results[number] = tensor.numpy()
            else:
                results[number][part] = tensor.numpy()
    results = results if batched else [result[0] for result in results]
    return tuple(results) if work.gives_indices else results[0]


def _parts(batch: int, channels: int, max_planes: int) -> Iterator[tuple[slice, slice]]:
    samples = max(max_planes // channels, 1)
    for sample in range(0, batch, samples):
        for channel in range(0, channels, max_planes):
            yield slice(sample, sample + samples), slice(channel, channel + max_planes)


def _host_array(operator: Operator, shape: tuple[int, ...], dtype: np.dtype[Any], layout: str) -> Any:
    spec = make_spec(shape, dtype, layout)
    try:
        # An allocation can succeed and the process be killed as it is filled, so ask first.
        if spec.nbytes <= _physical_memory():
            return empty_array(spec)
    except (MemoryError, ValueError):
        pass
    raise BufferTooLargeError(
        f"{operator.name}: an output of shape {shape} is too large to hold in memory: {size_text(spec.nbytes)}"
    )


def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # not POSIX
        return math.inf

"""What every pooling operator does around its kernels, for Tensors and for arrays of any size."""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from hostrt.errors import ArgumentError, size_text
from hostrt.nn.copy import in_layout
from hostrt.ops.arguments import Operand, device_of, int32_indices
from hostrt.runtime import Device, Tensor
from hostrt.runtime.device import BufferTooLargeError
from hostrt.runtime.spec import CONTIGUOUS, as_dtype, empty_array, layout_of, make_spec

P = ParamSpec("P")
R = TypeVar("R")

# An operator holds its inputs, results and temporaries at once, and Kompute a host copy of each.
SHARE_OF_MEMORY_PER_TENSOR = 1 / 16
MAX_REMEMBERED = 1024


class Operator(NamedTuple):
    """The public name and the rank that a function is being called as."""

    name: str
    rank: int


class Work(NamedTuple):
    """An operator call whose arguments are checked, for any batch and channels."""

    rank: int
    result_spatial: tuple[int, ...]
    # Fills the results from the operands, all of one layout. The first of each is floating-point.
    run: Callable[[Sequence[Tensor], Sequence[Tensor]], None]
    gives_indices: bool = False
    # Whether it has a temporary of 32-bit elements as large as its largest tensor.
    widens: bool = False


def for_each_rank(
    pattern: str, function: Callable[Concatenate[Operator, P], R]
) -> tuple[Callable[P, R], Callable[P, R], Callable[P, R]]:
    """The 1d, 2d and 3d forms of an operator, named by `pattern`."""
    signature = inspect.signature(function)

    def of_rank(rank: int) -> Callable[P, R]:
        operator = Operator(pattern.format(rank), rank)

        def call(*arguments: P.args, **options: P.kwargs) -> R:
            try:
                return function(operator, *arguments, **options)
            except TypeError:
                try:  # Python's own message would name the private function
                    signature.bind(operator, *arguments, **options)
                except TypeError as error:
                    raise TypeError(f"{operator.name}: {error}") from None
                raise

        call.__name__ = call.__qualname__ = operator.name
        call.__module__, call.__doc__ = "hostrt.nn", function.__doc__
        call.__dict__["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
        return call

    return of_rank(1), of_rank(2), of_rank(3)


class Memo(dict[tuple[Any, str], R]):
    """What was worked out from some arguments, by a key and their repr.

    The repr tells 2 from 2.0 and True, which are equal as keys, and covers lists.
    """

    def keep(self, key: Any, text: str, value: R) -> R:
        if len(self) >= MAX_REMEMBERED:
            self.clear()
        if "<" not in text:  # a default repr is only an address
            self[key, text] = value
        return value


_work = Memo[Work]()


def remembered(make: Callable[..., Work], operator: Operator, *arguments: Any) -> Work:
    """`make(operator, *arguments)`, without checking the same arguments twice."""
    text = repr(arguments)
    return _work.get((operator, text)) or _work.keep(operator, text, make(operator, *arguments))


def require_shape(operator: Operator, argument: str, value: Operand, expected: tuple[int, ...]) -> None:
    if value.shape != expected:
        raise ArgumentError(f"{operator.name}: {argument} must have the shape {expected}, got {value.shape}")


def execute(operator: Operator, work: Work, **operands: Operand) -> Any:
    """Run the work. The results take the dtype and layout of the first operand."""
    first, *others = operands.values()
    results: Sequence[Operand]
    if any(isinstance(each, Tensor) for each in operands.values()):
        results = _on_tensors(work, device_of(operator.name, **operands), [first, *others])
    else:
        results = _on_arrays(operator, work, device_of(operator.name), [np.asarray(each) for each in operands.values()])
    return tuple(results) if work.gives_indices else results[0]


def _on_tensors(work: Work, device: Device, operands: list[Operand]) -> list[Tensor]:
    first = operands[0]
    # Without a batch, axis 1 is not the channels.
    layout = (
        CONTIGUOUS if first.ndim == work.rank + 1 else first.layout if isinstance(first, Tensor) else layout_of(first)
    )
    shape = first.shape[: -work.rank] + work.result_spatial
    layout_inferred = not isinstance(first, Tensor) or first._spec.layout_inferred
    results = [
        device._allocate(make_spec(shape, dtype, layout, layout_inferred=layout_inferred))
        for dtype in (first.dtype, *[np.int32] * work.gives_indices)
    ]
    if results[0].size:
        work.run([_resident(device, each, layout) for each in operands], results)
    return results


def _resident(device: Device, value: Operand, layout: str) -> Tensor:
    if value.dtype.kind in "iu":
        value = int32_indices(device, value, layout)
    return in_layout(value, layout) if isinstance(value, Tensor) else device.tensor(value, layout=layout)


def _on_arrays(operator: Operator, work: Work, device: Device, arrays: list[Any]) -> list[Any]:
    """Stream the arrays through the device, in pieces of the batch and channels that fit a buffer."""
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
    room = min(device.info.max_buffer_bytes, int(device.info.memory_bytes * SHARE_OF_MEMORY_PER_TENSOR))
    for piece in _pieces(shape[0], shape[1], max(room // max(plane_bytes, 1), 1)) if results[0].size else ():
        tensors = _on_tensors(work, device, [_resident(device, array[piece], layout) for array in arrays])
        if tensors[0].shape == shape:
            results = [tensor.numpy() for tensor in tensors]
        else:
            for result, tensor in zip(results, tensors, strict=True):
                result[piece] = tensor.numpy()
    return results if batched else [result[0] for result in results]


def _pieces(batch: int, channels: int, most_planes: int) -> Iterator[tuple[slice, slice]]:
    samples = max(most_planes // channels, 1)
    for sample in range(0, batch, samples):
        for channel in range(0, channels, most_planes):
            yield slice(sample, sample + samples), slice(channel, channel + most_planes)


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

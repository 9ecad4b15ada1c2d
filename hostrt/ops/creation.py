"""`full`, `ones` and `arange`, which are methods of a Device."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.ops.indexing import assign
from hostrt.ops.mapping import INDEX, apply, fits
from hostrt.ops.types import FLOATS, INT32, category, computed_in, number_dtype, result_type
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.spec import CONTIGUOUS


def full(
    device: Dispatcher, shape: Any, value: Any, dtype: DTypeLike | None = None, *, layout: str = CONTIGUOUS
) -> Tensor:
    """A tensor of one value, or of an array that is broadcast. The dtype of a number is float32, int32 or bool."""
    if dtype is None:
        is_array = hasattr(value, "dtype") and not isinstance(value, np.generic)
        dtype = value.dtype if is_array else result_type("full", np.ravel(np.array(value, object)).tolist())
    assign(result := device.empty(shape, dtype, layout=layout), ..., value)
    return result


def ones(device: Dispatcher, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
    """A tensor of ones."""
    return full(device, shape, 1, dtype, layout=layout)


@operator(strided=True)
def full_like(x: Tensor, value: Tensor | float, dtype: DTypeLike | None = None) -> Tensor:
    """One value, in the shape and dtype of x."""
    return full(x.device, x.shape, value, x.dtype if dtype is None else dtype)


@operator(strided=True)
def zeros_like(x: Tensor, dtype: DTypeLike | None = None) -> Any:
    """Zeros, in the shape and dtype of x."""
    return x.device.zeros(x.shape, x.dtype if dtype is None else dtype)


def ones_like(x: Tensor, dtype: DTypeLike | None = None) -> Any:
    """Ones, in the shape and dtype of x."""
    return full_like(x, 1, dtype)


def arange(
    device: Dispatcher, start: float, stop: Any = None, step: float = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The numbers from `start`, or from 0, up to but not including `stop`, as int32, or float32 if any is a float."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(each, int | float | np.integer | np.floating) for each in (start, stop, step)):
        raise ArgumentError(f"arange: start, stop and step must be numbers, got {start!r}, {stop!r} and {step!r}")
    start, stop, step = (each.item() if isinstance(each, np.generic) else each for each in (start, stop, step))
    natural = result_type("arange", [start, stop, step, 0])
    own = natural if dtype is None else number_dtype("arange", dtype)
    if step == 0 or (natural != INT32 and not math.isfinite((stop - start) / step + step)):
        raise ArgumentError(f"arange: there is no finite range from {start} to {stop} in steps of {step}")
    count = max(-((start - stop) // step) if natural == INT32 else math.ceil((stop - start) / step), 0)
    if category(own) != FLOATS:
        if natural != INT32 or (count and not (fits(start, own) and fits(start + (count - 1) * step, own))):
            raise ArgumentError(f"arange: the range from {start} to {stop} in steps of {step} does not fit {own}")
        wide = np.iinfo(DTYPES[computed_in(own)])
        step = (step - wide.min) % 2**wide.bits + wide.min  # the kernel's arithmetic wraps
    result = device.empty(count, own)
    if count:
        _count_up(result, start, step)
    return result


@operator
def _count_up(result: Tensor, start: float, step: float) -> None:
    apply("arange", "arange", [INDEX, start, step], DTYPES[computed_in(result.dtype)], result)

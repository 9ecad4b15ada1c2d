"""Running the elementwise kernel on strided, broadcast operands."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.tracing import current_device
from hostrt.ops.types import BOOLEANS, FLOATS, INTEGERS, DType, category, computed_in, format_code, kernel_for
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor, Variable
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, make_spec
from hostrt.runtime.strides import ABSENT, Cursor, broadcast_shape, walk_of

# In the order of shaders/ops/elementwise/operations.slang.
OPERATIONS = (
    *("copy", "arange", "where", "clip"),
    *("add", "subtract", "multiply", "floor_divide", "remainder", "fmod", "power", "minimum", "maximum"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("negative", "abs", "sign", "square", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite", "signbit"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("divide", "reciprocal", "copysign", "sqrt", "hypot", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arctan2", "erf", "sigmoid"),
)
# As an operand, this stands for the number of each element.
INDEX = "index"
_OPERANDS, _AXES = ("first", "second", "third"), 4
_NUMBER, _RESULT, _INDEX = range(3, 6)  # the kernel's further accesses
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def new_result(what: str, operands: Sequence[Any], dtype: DType) -> Tensor:
    """Of the operands' broadcast shape. It is channels-last if all that have this shape are."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    shape = broadcast_shape(what, [each.shape for each in tensors])
    whole = [each.spec for each in tensors if each.layout != CONTIGUOUS or each.shape == shape]
    is_last = bool(whole) and all(each.layout == CHANNELS_LAST and each.shape == shape for each in whole)
    is_inferred = any(each.layout_inferred for each in whole)
    spec = make_spec(shape, dtype, CHANNELS_LAST if is_last else CONTIGUOUS, layout_inferred=is_inferred)
    result: Tensor = (tensors[0].device if tensors else current_device()).allocate(spec)
    return result


def apply(what: str, operation: str, operands: Sequence[Any], dtype: DType, result: Tensor) -> Tensor:
    """Compute on the operands as values of `dtype`, and store that in the `result`, which may overlap them."""
    device, shape = result.device, result.shape
    kernel = kernel_for(what, "array_elementwise", dtype, device)
    arguments: dict[str, Any] = {"operation": OPERATIONS.index(operation)}
    tensors: dict[str, Tensor] = {}
    for name, operand in zip(_OPERANDS, (*operands, None, None), strict=False):
        number, own_dtype, access = 0, dtype, ABSENT
        if isinstance(operand, Tensor):
            own_dtype = operand.dtype
            if operand.storage is not result.storage:
                tensors[name] = operand if is_aligned(operand) else operand.copy()
            elif walk_of(operand, shape) == walk_of(result, shape) and own_dtype.itemsize == result.dtype.itemsize:
                access = _RESULT
            else:
                tensors[name] = operand.copy()
        elif operand is INDEX:
            access = _INDEX
        elif operand is not None:
            number, access = _number(what, operand, dtype), _NUMBER
            if isinstance(operand, Variable) and category(dtype) == INTEGERS:  # whose later values may not fit
                own_dtype = DTYPES[computed_in(dtype)]
        arguments |= {f"{name}_number": number, f"{name}_format": format_code(own_dtype), f"{name}_access": access}
    if not result.size:
        return result
    cursor = Cursor(shape, [walk_of(each, shape) for each in (result, *tensors.values())])
    if len(cursor.axes) > _AXES or not is_aligned(result):
        packed = [_expanded(each, shape) if isinstance(each, Tensor) else each for each in operands]
        result.copy_elements(apply(what, operation, packed, dtype, device.empty(shape, result.dtype)))
        return result
    unused = next(iter(tensors.values())).window() if tensors else device.empty(1, np.uint32)
    for name in _OPERANDS:
        arguments |= {name: unused, f"{name}_walk": cursor.walk(0, _AXES)}
    for at, (name, tensor) in enumerate({"result": result, **tensors}.items()):
        walk, access = cursor.walk(at, _AXES), cursor.access(at, tensor.dtype.itemsize)
        arguments |= {name: tensor.window(), f"{name}_walk": walk, f"{name}_access": access}
    device.dispatch(kernel, **arguments, **cursor.scalars(_AXES), result_format=format_code(result.dtype))
    return result


def fits(number: Any, dtype: DType) -> bool:
    """Whether an integer is in the range of a dtype."""
    if category(dtype) == FLOATS or isinstance(number, Variable):
        return True
    lowest, highest = (0, 1) if category(dtype) == BOOLEANS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(lowest <= number <= highest)


def _number(what: str, value: Any, dtype: DType) -> Any:
    """As the kernel's scalar, whose type has at least 32 bits."""
    if isinstance(value, Variable):
        return value
    number = value.item() if isinstance(value, np.generic) else value
    if category(dtype) == FLOATS:
        if DTYPES[computed_in(dtype)].itemsize == 4 and abs(number) >= _FLOAT32_OVERFLOW:
            return math.inf if number > 0 else -math.inf
        return number
    if category(dtype) == BOOLEANS:
        return bool(number)
    if isinstance(number, float) and math.isfinite(number):
        number = math.trunc(number)
    if not fits(number, dtype):
        raise ArgumentError(f"{what}: {value} does not fit {dtype}; use a wider dtype")
    return number


def is_aligned(tensor: Tensor) -> bool:
    """A field of a packed struct may not be."""
    return not any(each % min(tensor.dtype.itemsize, 4) for each in (tensor.start, *tensor.spec.walk))


def _expanded(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    result: Tensor = tensor.device.empty(shape, tensor.dtype)
    result.copy_elements(tensor)
    return result

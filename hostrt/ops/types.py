"""The dtypes of results, by PyTorch's rules of promotion, and how the array kernels are told a dtype."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, DeviceError, type_name
from hostrt.operators.kernels import builtin
from hostrt.registry import Kernel
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor, Variable
from hostrt.runtime.spec import as_dtype, is_float, short_name

DType = np.dtype[Any]
BOOL, INT32, FLOAT32 = DTYPES["bool"], DTYPES["i32"], DTYPES["f32"]
# A dtype's category. Promotion never lowers it.
BOOLEANS, INTEGERS, FLOATS = range(3)
_DEFAULTS = BOOL, INT32, FLOAT32
_CAPABILITIES = {"f64": "Float64", "i64": "Int64", "u64": "Int64"}


def category(dtype: DType) -> int:
    return FLOATS if is_float(dtype) else BOOLEANS if dtype.kind == "b" else INTEGERS


def number_dtype(what: str, dtype: Any) -> DType:
    """A dtype that a caller named, or that a tensor has, if there is arithmetic on it."""
    try:
        own = as_dtype(dtype)
    except ArgumentError as error:
        raise ArgumentError(str(error).replace("tensor", what, 1)) from None
    if own.names:
        raise ArgumentError(f"{what}: it takes numbers, got structs; pick a field, as in tensor[{own.names[0]!r}]")
    if own.shape:
        raise ArgumentError(f"{what}: dtype must be that of one number, got {own}")
    if short_name(own).startswith("f8"):
        raise ArgumentError(f"{what}: only your own kernels compute on {own}; convert it in one, or on the host")
    return own


def format_code(dtype: DType) -> int:
    """As shaders/core/numbers.slang numbers the formats."""
    return 16 * (1 if short_name(dtype) == "bf16" else "f_iub".index(dtype.kind)) + dtype.itemsize


def computed_in(dtype: DType) -> str:
    """The type of a kernel's arithmetic on a dtype, which has at least 32 bits."""
    return short_name(dtype) if dtype.itemsize >= 4 else "f32" if is_float(dtype) else "i32"


def kernel_for(what: str, name: str, dtype: DType, device: Any) -> Kernel:
    """The built-in kernel of that name that computes on a dtype."""
    own = computed_in(dtype)
    if own in _CAPABILITIES and _CAPABILITIES[own] not in device.info.capabilities:
        raise DeviceError(
            f"{what}: {device.info.name} has no arithmetic on {dtype}; convert it with .astype('{dtype.name[:-2]}32')"
        )
    return builtin(name, own)


def result_type(what: str, operands: Sequence[Any]) -> DType:
    """Tensors with no axes, and then numbers, count only if they are of a higher category than those before them."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    dtype = None
    for has_axes in (True, False):
        if own := [number_dtype(what, each.dtype) for each in tensors if bool(each.ndim) == has_axes]:
            joint = reduce(lambda first, second: promoted(what, first, second), own)
            dtype = joint if dtype is None or category(joint) > category(dtype) else dtype
    numbers = [each for each in operands if not isinstance(each, Tensor)]
    highest = max((_category_of_number(what, each) for each in numbers), default=BOOLEANS)
    return _DEFAULTS[highest] if dtype is None or highest > category(dtype) else dtype


def promoted(what: str, first: DType, second: DType) -> DType:
    if category(first) != category(second) or first == second:
        return max(first, second, key=category)
    if category(first) == FLOATS:
        return FLOAT32 if first.itemsize == second.itemsize else max(first, second, key=lambda each: each.itemsize)
    if is_float(joint := np.promote_types(first, second)):
        raise ArgumentError(f"{what}: no integer holds both {first} and {second}; convert one with .astype")
    return as_dtype(joint)


def _category_of_number(what: str, value: Any) -> int:
    number = value.value if isinstance(value, Variable) else value
    if isinstance(number, bool | np.bool_):
        return BOOLEANS
    if isinstance(number, int | np.integer):
        return INTEGERS
    if isinstance(number, float | np.floating) or (isinstance(number, np.generic) and is_float(number.dtype)):
        return FLOATS
    raise ArgumentError(f"{what}: it takes tensors, arrays and real numbers, got {type_name(number)}")

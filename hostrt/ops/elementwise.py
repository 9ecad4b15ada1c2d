"""The functions that work on each element, with broadcasting."""

import math
import operator as python_operators
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.ops.mapping import apply, fits, new_result
from hostrt.ops.types import (
    BOOL,
    BOOLEANS,
    FLOAT32,
    FLOATS,
    INTEGERS,
    DType,
    category,
    number_dtype,
    promoted,
    result_type,
)
from hostrt.runtime import Tensor
from hostrt.runtime.strides import broadcast_shape
from hostrt.symbols import lifted

Function = Callable[..., Any]
_ALL, _NUMBERS, _BITS = (BOOLEANS, INTEGERS, FLOATS), (INTEGERS, FLOATS), (BOOLEANS, INTEGERS)
_COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt"}
_COMPARISONS |= {"greater_equal": "ge"}


def broadcast_rows(arguments: Mapping[str, Any]) -> list[str]:
    """The arguments that have the result's first axis."""
    arrays = {name: each for name, each in arguments.items() if getattr(each, "ndim", 0)}
    highest = max((each.ndim for each in arrays.values()), default=0)
    names = [name for name, each in arrays.items() if each.ndim == highest]
    return [name for name in names if arrays[name].shape[0] != 1] or names


array_operator = partial(operator, rows=broadcast_rows, strided=True)


class Rule(NamedTuple):
    """The dtypes of an operation."""

    name: str
    takes: Sequence[int] = _ALL  # categories
    makes_floats: bool = False  # of integers and bools, before it computes
    gives_bools: bool = False

    def __call__(self, *operands: Any, into: Tensor | None = None) -> Tensor:
        name, dtype = self.name, result_type(self.name, operands)
        if name in _COMPARISONS and (whole := whole_comparands(name, *operands)):
            operands, dtype = whole, result_type(name, [each if isinstance(each, Tensor) else 0 for each in whole])
        dtype = FLOAT32 if self.makes_floats and category(dtype) != FLOATS else dtype
        if category(dtype) not in self.takes:
            raise ArgumentError(f"{name}: it is not defined for {dtype}; convert that with .astype")
        result_dtype = BOOL if self.gives_bools else dtype
        result = new_result(name, operands, result_dtype) if into is None else _target(name, operands, dtype, into)
        if name in _COMPARISONS and category(dtype) == INTEGERS:  # which must not wrap an operand
            for each in operands:
                dtype = promoted(name, dtype, each.dtype) if isinstance(each, Tensor) else dtype
            if not all(isinstance(each, Tensor) or fits(each, dtype) for each in operands):
                numbers = (0 if isinstance(each, Tensor) else each for each in operands)
                return apply(name, "copy", [getattr(python_operators, _COMPARISONS[name])(*numbers)], BOOL, result)
        if name == "invert" and dtype == BOOL:
            return apply(name, "equal", [*operands, False], BOOL, result)
        is_whole_power = name == "power" and category(dtype) == INTEGERS and isinstance(operands[1], int | np.integer)
        if is_whole_power and operands[1] < 0:
            raise ArgumentError(f"power: an integer has no negative powers, got {operands[1]}; use floats")
        return apply(name, name, operands, dtype, result)


def whole_comparands(name: str, x: Any, y: Any) -> tuple[Any, Any] | None:
    """For integers and a float, which float32 would round: the same comparison with an integer, or with NaN or inf."""
    tensor, number = (x, y) if isinstance(x, Tensor) else (y, x)
    if not (isinstance(tensor, Tensor) and isinstance(number, float | np.floating) and tensor.dtype.kind in "iu"):
        return None
    if -math.inf < number < math.inf:
        below = lifted(math.floor)(number)
        if below == number or name not in ("equal", "not_equal"):
            number = below + (below != number and (name in ("less", "greater_equal")) == (tensor is x))
        else:
            number = math.nan
    return (tensor, number) if tensor is x else (number, tensor)


def _target(what: str, operands: Sequence[Any], dtype: DType, into: Tensor) -> Tensor:
    shape = broadcast_shape(what, [each.shape for each in operands if isinstance(each, Tensor)])
    if shape != into.shape or category(dtype) > category(into.dtype):
        raise ArgumentError(
            f"{what}: the result is {dtype} of shape {shape}, which cannot be stored in place in {into.dtype} of "
            f"shape {into.shape}"
        )
    return into


def _named(function: Function, name: str, text: str) -> Function:
    function.__name__, function.__qualname__, function.__module__, function.__doc__ = name, name, "hostrt.ops", text
    made: Function = array_operator(function)
    return made


def _unary(text: str, *rule: Any, **options: Any) -> Function:
    own = Rule(*rule, **options)

    def function(x: Tensor | float) -> Tensor:
        return own(x)

    return _named(function, own.name, text)


# By name, what stores the result of a function of two operands in the first.
IN_PLACE: dict[str, Function] = {}


def _binary(text: str, *rule: Any, **options: Any) -> Function:
    own = Rule(*rule, **options)

    def function(x: Tensor | float, y: Tensor | float) -> Tensor:
        return own(x, y)

    def in_place(x: Tensor, y: Tensor | float) -> None:
        own(x, y, into=x)

    IN_PLACE[own.name] = _named(in_place, own.name, text)
    return _named(function, own.name, text)


add = _binary("x + y.", "add")
subtract = _binary("x - y.", "subtract", _NUMBERS)
multiply = _binary("x * y.", "multiply")
divide = _binary("x / y, which is a float.", "divide", makes_floats=True)
floor_divide = _binary("x // y, rounded down. An integer divided by zero gives 0.", "floor_divide", _NUMBERS)
remainder = _binary("x % y, with the sign of y.", "remainder", _NUMBERS)
fmod = _binary("The remainder of x / y, with the sign of x.", "fmod", _NUMBERS)
power = _binary("x ** y.", "power", _NUMBERS)
minimum = _binary("The smaller of x and y, or NaN if either is.", "minimum")
maximum = _binary("The larger of x and y, or NaN if either is.", "maximum")
equal = _binary("x == y.", "equal", gives_bools=True)
not_equal = _binary("x != y.", "not_equal", gives_bools=True)
less = _binary("x < y.", "less", gives_bools=True)
less_equal = _binary("x <= y.", "less_equal", gives_bools=True)
greater = _binary("x > y.", "greater", gives_bools=True)
greater_equal = _binary("x >= y.", "greater_equal", gives_bools=True)
bitwise_and = _binary("x & y.", "bitwise_and", _BITS)
bitwise_or = _binary("x | y.", "bitwise_or", _BITS)
bitwise_xor = _binary("x ^ y.", "bitwise_xor", _BITS)
left_shift = _binary("x << y.", "left_shift", [INTEGERS])
right_shift = _binary("x >> y.", "right_shift", [INTEGERS])
invert = _unary("~x.", "invert", _BITS)
negative = _unary("-x.", "negative", _NUMBERS)
abs = _unary("The magnitude of x.", "abs")
sign = _unary("-1, 0 or 1, or NaN if x is.", "sign", _NUMBERS)
square = _unary("x * x.", "square", _NUMBERS)
floor = _unary("x rounded down.", "floor")
ceil = _unary("x rounded up.", "ceil")
trunc = _unary("x rounded toward zero.", "trunc")
rint = _unary("x rounded to the nearest whole number, and to the even one at a tie.", "rint")
round = rint
isnan = _unary("Whether x is NaN.", "isnan", gives_bools=True)
isinf = _unary("Whether x is infinite.", "isinf", gives_bools=True)
isfinite = _unary("Whether x is neither NaN nor infinite.", "isfinite", gives_bools=True)
signbit = _unary("Whether x has a minus sign, as -0.0 does.", "signbit", gives_bools=True)
reciprocal = _unary("1 / x, which is a float.", "reciprocal", makes_floats=True)
sqrt = _unary("The square root of x.", "sqrt", makes_floats=True)
exp = _unary("e ** x.", "exp", makes_floats=True)
exp2 = _unary("2 ** x.", "exp2", makes_floats=True)
expm1 = _unary("exp(x) - 1, which stays accurate near 0.", "expm1", makes_floats=True)
log = _unary("The natural logarithm of x.", "log", makes_floats=True)
log2 = _unary("The logarithm of x to base 2.", "log2", makes_floats=True)
log10 = _unary("The logarithm of x to base 10.", "log10", makes_floats=True)
log1p = _unary("log(1 + x), which stays accurate near 0.", "log1p", makes_floats=True)
sin = _unary("The sine of x, in radians.", "sin", makes_floats=True)
cos = _unary("The cosine of x, in radians.", "cos", makes_floats=True)
tan = _unary("The tangent of x, in radians.", "tan", makes_floats=True)
sinh = _unary("The hyperbolic sine of x.", "sinh", makes_floats=True)
cosh = _unary("The hyperbolic cosine of x.", "cosh", makes_floats=True)
tanh = _unary("The hyperbolic tangent of x.", "tanh", makes_floats=True)
arcsin = _unary("The angle from -pi / 2 to pi / 2 whose sine is x.", "arcsin", makes_floats=True)
arccos = _unary("The angle from 0 to pi whose cosine is x.", "arccos", makes_floats=True)
arctan = _unary("The angle from -pi / 2 to pi / 2 whose tangent is x.", "arctan", makes_floats=True)
erf = _unary("The error function of x.", "erf", makes_floats=True)
sigmoid = _unary("1 / (1 + exp(-x)).", "sigmoid", makes_floats=True)
arctan2 = _binary(
    "The angle whose tangent is x / y, from -pi to pi by the signs of both.", "arctan2", makes_floats=True
)
hypot = _binary("sqrt(x * x + y * y), with no overflow on the way.", "hypot", makes_floats=True)
copysign = _binary("The magnitude of x, with the sign of y.", "copysign", makes_floats=True)


def _truth(x: Any) -> Any:
    return (x if x.dtype == BOOL else not_equal(x, 0)) if isinstance(x, Tensor) else bool(x)


@array_operator
def logical_and(x: Tensor | float, y: Tensor | float) -> Any:
    """Whether neither is zero."""
    return bitwise_and(_truth(x), _truth(y))


@array_operator
def logical_or(x: Tensor | float, y: Tensor | float) -> Any:
    """Whether either is not zero."""
    return bitwise_or(_truth(x), _truth(y))


@array_operator
def logical_xor(x: Tensor | float, y: Tensor | float) -> Any:
    """Whether just one is zero."""
    return bitwise_xor(_truth(x), _truth(y))


@array_operator
def logical_not(x: Tensor | float) -> Any:
    """Whether x is zero."""
    return equal(x, False)


@array_operator
def where(condition: Tensor | bool, x: Tensor | float, y: Tensor | float) -> Tensor:
    """x where the condition holds, and y elsewhere."""
    dtype, operands = result_type("where", [x, y]), [_truth(condition), x, y]
    return apply("where", "where", operands, dtype, new_result("where", operands, dtype))


@array_operator
def clip(x: Tensor | float, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Any:
    """x, but at least `min` and at most `max`. Either may be None."""
    dtype = result_type("clip", [each for each in (x, min, max) if each is not None])
    if category(dtype) == INTEGERS:  # a bound past the dtype's range is none
        min = None if isinstance(min, int) and min < np.iinfo(dtype).min else min
        max = None if isinstance(max, int) and max > np.iinfo(dtype).max else max
    if min is None or max is None:
        return astype(x, dtype) if min is max else minimum(x, max) if min is None else maximum(x, min)
    return apply("clip", "clip", [x, min, max], dtype, new_result("clip", [x, min, max], dtype))


@array_operator
def astype(x: Tensor, dtype: Any) -> Tensor:
    """A copy with another dtype.

    A number is rounded once to the nearest float, and to the even one at a tie. Integers wrap. A float becomes an
    integer by dropping its fraction, and NaN gives 0. A float that even 32 bits cannot hold, or 64 for such a dtype, is
    first clamped to that range. NumPy leaves those last cases to the CPU.
    """
    if x.dtype.names and x.dtype == dtype:
        return x.copy()
    return convert("astype", x, new_result("astype", [x], number_dtype("astype", dtype)))


def convert(what: str, x: Tensor, result: Tensor) -> Tensor:
    """Store x in a result of any dtype, and of a shape that x can be broadcast to."""
    if x.dtype == result.dtype:
        result.copy_elements(x)
        return result
    source, target = number_dtype(what, x.dtype), number_dtype(what, result.dtype)
    # Narrowing to 32 bits needs no 64-bit arithmetic, and neither does widening to an integer.
    is_in_target = target == np.float64 or (source.itemsize, target.itemsize) == (8, 4)
    return apply(what, "copy", [x], target if is_in_target else source, result)


if not TYPE_CHECKING:  # which cannot work this out
    __all__ = [name for name, value in dict(globals()).items() if hasattr(value, "__wrapped__")]  # the operators

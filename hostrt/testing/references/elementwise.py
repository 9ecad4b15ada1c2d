"""The elementwise functions by NumPy, the values at their edges, and how near a device must come."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
_finfo: Any = ml_dtypes.finfo  # which has no annotations
# The most error of the functions that are not exact on floats, in units of the last place.
ULPS = {"power": 1.5, "hypot": 1.5, "tan": 6}
ULPS |= dict.fromkeys(["exp", "exp2", "expm1", "log", "log1p", "cosh", "erf"], 2.5)
ULPS |= dict.fromkeys(["log2", "log10", "sin", "cos", "sinh", "tanh", "sigmoid"], 4)
ULPS |= dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2"], 4)
# These are the driver's own, which may take a subnormal operand or result for zero.
_FLUSHING = ("add", "subtract", "multiply", "square")
_NOT_IN_NUMPY: dict[str, Any] = {
    "erf": np.vectorize(math.erf, [np.longdouble]),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}


def edge_values(dtype: DTypeLike) -> Array:
    own: np.dtype[Any] = np.dtype(dtype)
    if own.kind == "b":
        return np.array([False, True])
    if own.kind in "iu":
        lowest, highest, width = np.iinfo(own).min, np.iinfo(own).max, 8 * own.itemsize
        sizes = [0, 1, 2, 3, 7, width - 1, width, width + 1, 32, 100, 2 ** (width // 2) + 1, highest - 1, highest]
        return np.array([lowest, *sizes, *(-each if lowest else highest - each for each in sizes)], own)
    info = _finfo(own)
    least, normal, most, step = map(float, (info.smallest_subnormal, info.smallest_normal, info.max, info.eps))
    numbers = [0, least, 3 * least, normal - least, normal, 1.5 * normal, step, 0.1, 0.5 - step / 4, 0.5, 1 - step / 2]
    numbers += [1, 1 + step, 1.5, math.pi / 2, 2, 2.5, 3, math.pi, 10, 1000, 0.5 / step + 0.5, 1 / step + 1, 2 / step]
    numbers += [math.log(most) - 0.01, math.log(most) + 0.5, -math.log(least), most**0.5, most / 2, most]
    numbers += [math.inf, math.nan]
    return np.array([*numbers, *(-float(each) for each in numbers)]).astype(own)


def all_pairs(values: Array) -> list[Array]:
    return [np.repeat(values, len(values)), np.tile(values, len(values))]


def errors(name: str, result: Array, *operands: Array) -> Array:
    """In units of the last place. A wrong sign or NaN is infinitely far off, as is any miss of an exact function."""
    function = _NOT_IN_NUMPY.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        if result.dtype.kind in "iub":
            return np.where(result == function(*operands), 0, np.inf)
        info, got = _finfo(result.dtype), result.astype(np.float64)
        if name in ULPS:
            true = function(*(each.astype(np.float64).astype(np.longdouble) for each in operands))
            size, most = np.abs(true), float(info.max)
            unit = np.ldexp(1.0, np.frexp(np.clip(size, float(info.smallest_normal), most))[1] - 1 - info.nmant)
            found = np.abs(np.minimum(np.abs(got), most) - np.minimum(size, most)) / unit
            is_special = (size == 0) | (size / 2 > most)
            found = np.where(is_special & (got != true.astype(result.dtype)), np.inf, found)
        else:
            wide = np.promote_types(result.dtype, np.float32)
            true = function(*(each.astype(wide) for each in operands)).astype(result.dtype).astype(np.float64)
            found = np.where(got == true, 0, np.inf)
        is_signed = name not in ("minimum", "maximum", "clip")  # NumPy's choice between zeros depends on the CPU
        found = np.where(is_signed & (np.signbit(got) != np.signbit(true)), np.inf, found)
        found = np.where(np.isnan(true) | np.isnan(got), np.where(np.isnan(true) & np.isnan(got), 0, np.inf), found)
        if name in _FLUSHING and info.minexp < -100:
            sizes = np.abs([true, *(each.astype(np.float64) for each in operands)])
            found = np.where(((sizes > 0) & (sizes <= float(info.smallest_normal))).any(axis=0), 0, found)
        return found


def assert_agrees(name: str, result: Any, *operands: Array) -> None:
    got = np.asarray(result)
    found = errors(name, got, *operands)
    limit = ULPS.get(name, 0) if got.itemsize > 2 else 0.51  # a 16-bit float is rounded from a float32
    if wrong := np.count_nonzero(~(found <= limit)):
        worst = np.argmax(found)
        call = f"{name}({', '.join(repr(each[worst]) for each in operands)})"
        raise AssertionError(f"{wrong} of {got.size} differ; {call} gave {got[worst]!r}, {found[worst]:.3g} ULP off")

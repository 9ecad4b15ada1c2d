"""What a matrix product must give, and operands to try it on."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hostrt.runtime.spec import as_dtype, is_float

# A sum may be off by this many roundings of the sum of its terms' magnitudes.
SUM_ROUNDINGS = 16


def random_operand(random: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Integers have their whole range. Bools are mostly false, so that their products are not all true."""
    if (own := as_dtype(dtype)).kind in "iu":
        return random.integers(np.iinfo(own).min, np.iinfo(own).max, shape, own, endpoint=True)
    return random.random(shape) < 0.1 if own.kind == "b" else random.standard_normal(shape).astype(own)


def assert_product(actual: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> None:
    """Integers are exact. Floats are summed in at least float32 and rounded once, with NumPy's NaN and infinities."""
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, x.astype(actual.dtype) @ y.astype(actual.dtype), strict=True)
        return
    with np.errstate(invalid="ignore", over="ignore"):
        x, y, found = (each.astype(np.float64) for each in (x, y, actual))
        exact, own = np.asarray(x @ y), ml_dtypes.finfo(actual.dtype)  # type: ignore[no-untyped-call]
        rounded, sum_step = exact.astype(actual.dtype).astype(np.float64), min(float(own.eps), 2.0**-23)
        bound = SUM_ROUNDINGS * sum_step / 2 * (np.abs(x) @ np.abs(y))
        bound += (float(own.eps) * np.abs(exact) + float(own.smallest_subnormal)) / 2
        is_close = np.isfinite(rounded) & (np.abs(found - exact) <= bound) if found.shape == exact.shape else False
    np.testing.assert_array_equal(found, np.where(is_close, found, rounded), strict=True)

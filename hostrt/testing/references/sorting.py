"""Stable sorting in either direction, and data that is hard to sort."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.runtime.spec import as_dtype, is_float


def argsort(x: NDArray[Any], axis: int = -1, descending: bool = False) -> Any:
    if descending:
        return np.asarray(x.shape[axis] - 1 - np.flip(argsort(np.flip(x, axis), axis), axis), np.int32)
    with np.errstate(invalid="ignore"):  # NumPy orders NaN only in its own dtypes, which bfloat16 is not
        comparable = x.astype(np.float64) if is_float(x.dtype) else x
    return np.argsort(comparable, axis, kind="stable").astype(np.int32)


def awkward_values(random: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Random bits, of which half are edges: both zeros, the ends of the range, NaN and their neighbours."""
    own = as_dtype(dtype)
    if own.kind == "b":
        return random.random(shape) < 0.5
    unsigned = np.dtype(f"u{own.itemsize}")
    bits = random.integers(2 ** (8 * own.itemsize), size=shape, dtype=unsigned)
    edges = np.array([0, -0.0, np.inf, -np.inf], own).view(unsigned) if is_float(own) else [0, 256**own.itemsize // 2]
    near = random.choice(np.array(edges, unsigned), shape) + random.integers(-1, 2, shape).astype(unsigned)
    return np.where(random.random(shape) < 0.5, near, bits).view(own)


def assert_same_bits(actual: Any, expected: NDArray[Any]) -> None:
    found, unsigned = np.asarray(actual), f"u{expected.itemsize}"
    if found.dtype != expected.dtype:
        raise AssertionError(f"expected {expected.dtype}, got {found.dtype}")
    np.testing.assert_array_equal(found.view(unsigned), expected.view(unsigned), strict=True)

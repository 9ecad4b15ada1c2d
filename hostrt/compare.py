"""Comparing a kernel's result with its reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Relative and absolute tolerance by dtype: a little more than one rounding. Integers must be equal.
TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (8e-3, 1e-5), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-13)}


def assert_matches(
    actual: Any, expected: Any, *, name: str = "result", rtol: float | None = None, atol: float | None = None
) -> None:
    """Raise AssertionError, showing the worst element, unless `actual` is close to `expected`.

    `rtol` and `atol` default by the dtype of `actual`: 1e-5 and 1e-6 for float32, 1e-3 and 1e-5 for float16, and 8e-3
    and 1e-5 for bfloat16. Integers must be equal, NaN matches NaN, and structs are compared by the fields of
    `expected`.
    """
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"{name}: expected shape {wanted.shape}, got {got.shape}")
    if got.dtype.names:
        if missing := set(wanted.dtype.names or ["any field"]) - set(got.dtype.names):
            raise AssertionError(
                f"{name}: expected {', '.join(sorted(missing))}, got structs of {', '.join(got.dtype.names)}"
            )
        for field in wanted.dtype.names or ():
            assert_matches(got[field], wanted[field], name=f"{name}.{field}", rtol=rtol, atol=atol)
        return
    default_rtol, default_atol = TOLERANCES.get(got.dtype.name, (0.0, 0.0))
    rtol, atol = default_rtol if rtol is None else rtol, default_atol if atol is None else atol
    excess = _excess(got, wanted, rtol, atol)
    if wrong := np.count_nonzero(excess):
        worst = tuple(int(index) for index in np.unravel_index(np.argmax(excess), got.shape))
        raise AssertionError(
            f"{name}: {wrong} of {got.size} elements differ (rtol {rtol:g}, atol {atol:g}); "
            f"the worst is {name}{list(worst)} = {got[worst]}, expected {wanted[worst]}"
        )


def _excess(got: NDArray[Any], wanted: NDArray[Any], rtol: float, atol: float) -> NDArray[np.float64]:
    """How far beyond the tolerance each element is: zero if it matches."""
    with np.errstate(invalid="ignore", over="ignore"):
        wide = np.complex128 if np.iscomplexobj(got) or np.iscomplexobj(wanted) else np.float64
        wide_got, wide_wanted = got.astype(wide), wanted.astype(wide)
        error = np.abs(wide_got - wide_wanted)
        if got.dtype.kind in "iub" and not (rtol or atol):
            return np.where(got == wanted, 0.0, np.maximum(error, 1.0))
        same = (wide_got == wide_wanted) | (np.isnan(wide_got) & np.isnan(wide_wanted))
        excess = np.where(np.isfinite(error), error - atol - rtol * np.abs(wide_wanted), np.inf)
    return np.where(same, 0.0, np.maximum(excess, 0.0))

"""Asking a NumPy function what a kernel should write."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry import Kernel
from hostrt.runtime.spec import is_float


def expected_outputs(
    caller: str, kernel: Kernel, reference: Callable[..., Any], given: Mapping[str, Any]
) -> dict[str, NDArray[Any]]:
    """`reference` gets those of the arguments that it names, with floats widened."""
    parameters = inspect.signature(reference).parameters
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    returned = reference(**{name: _widened(value) for name, value in given.items() if takes_all or name in parameters})
    written = [buffer.name for buffer in kernel.buffers if buffer.writes]
    needed = [name for name in written if name not in given]
    if not isinstance(returned, Mapping) and returned is not None and len(needed or written) == 1:
        returned = {(needed or written)[0]: returned}
    got = type(returned).__name__
    if isinstance(returned, Mapping):
        if returned and set(needed) <= set(returned) <= set(written):
            return {name: np.asarray(value) for name, value in returned.items()}
        got = f"a dict of {', '.join(returned) or 'nothing'}"
    wanted = f"a dict of what {kernel.label} writes ({', '.join(written) or 'nothing'})"
    raise ArgumentError(f"{caller}: reference must return {wanted}, got {got}")


def _widened(value: Any) -> Any:
    """A copy, so that a reference that works in place does not change what the kernel is given."""
    if not isinstance(value, np.ndarray):
        return value
    return value.astype(np.float64 if is_float(value.dtype) else value.dtype)

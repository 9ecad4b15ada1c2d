"""The kinds of data that operators take. None of their libraries is imported to recognize them."""

import sys
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.spec import Shaped
from hostrt.symbols import Symbol


def is_dask_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_lazy(value: object) -> bool:
    """Whether it is what `vq.open` gives."""
    return isinstance(value, getattr(sys.modules.get("hostrt.data.lazy"), "LazyRows", ()))


def is_array(value: object) -> bool:
    """Of any kind, on the host or not. NumPy's scalars are numbers."""
    has_protocol = hasattr(value, "__array__") or hasattr(value, "__dlpack__") or hasattr(value, "toarray")
    return (has_protocol or isinstance(value, memoryview)) and not isinstance(value, np.generic | type | Symbol)


def is_on_device(value: object) -> bool:
    return isinstance(value, Shaped) or is_cuda_tensor(value)


def as_data(value: Any, what: str) -> Any:
    """A Tensor, a Texture, lazy rows, a CUDA tensor or a Dask array as it is, and anything else as an array."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    if hasattr(type(first), "todense") or (hasattr(type(first), "to_sparse") and "sparse" in str(first.layout)):
        raise ArgumentError(f"{what} must be dense, got a sparse matrix; convert it with .toarray()")
    return value if is_on_device(value) or is_lazy(value) or is_dask_array(value) else as_array(value, what)


def is_foreign(value: Any) -> bool:
    """Whether it is data that kernels cannot take as it is."""
    return is_array(value) and not isinstance(value, Tensor | Texture)


def read_only(array: Any) -> Any:
    """A view of values that were read or computed for a call, so that a write to them is refused and not lost."""
    view = array.view()
    view.flags.writeable = False
    return view

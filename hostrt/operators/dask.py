"""An operator over the chunks of Dask arrays. Each task runs it on its worker's own device."""

import copy
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from hostrt.errors import ArgumentError, DeviceError
from hostrt.operators.calls import Call
from hostrt.operators.kinds import read_only
from hostrt.operators.streaming import check_rows, streamed
from hostrt.operators.tracing import Result
from hostrt.operators.trees import leaves, mapped
from hostrt.registry import Kernel, Registry
from hostrt.runtime import Tensor, Texture, default_device
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array

# Dask has few annotations.
_dask: Any = dask


def lazily(call: Call, names: Sequence[str], leading: int) -> Any:
    """The call's results as Dask arrays, whose first `leading` axes are those of the arguments of these names."""
    rows = [_dask.array.asarray(call.arguments[name]) for name in names]
    others = mapped(_on_host, {name: None if name in names else value for name, value in call.arguments.items()})
    task = _Task(call.with_values(others), names, leading)
    samples = [np.zeros((1,) * leading + each.shape[leading:], each.dtype) for each in rows]
    try:
        model = task.results_like(*samples)
    except DeviceError:  # a client needs no device of its own
        model = _dask.delayed(task.results_like)(*samples).compute()
    return over_chunks(task, rows, leading, model)


def over_chunks(task: Callable[..., Sequence[Any]], rows: Sequence[Any], leading: int, model: Any) -> Any:
    """`model`, with a Dask array for each of its arrays. `task` gives those for one chunk of each of `rows`."""
    axes, indexed = tuple(map(str, range(leading))), list[Any]()
    for number, each in enumerate(rows):
        if max(each.numblocks[leading:], default=1) > 1:
            each = each.rechunk(dict.fromkeys(range(leading, each.ndim), -1))
        indexed += each, (*axes, *(f"{number} {axis}" for axis in range(leading, each.ndim)))
    meta = np.empty((0,) * leading, object)
    together = _dask.array.blockwise(operator.call, axes, shared(task), None, *indexed, concatenate=True, meta=meta)
    numbers = iter(range(len(leaves(model))))

    def lazy(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        added = {f"new {axis}": size for axis, size in enumerate(leaf.shape[leading:])}
        meta = np.empty((0,) * leaf.ndim, leaf.dtype)
        return _dask.array.blockwise(
            operator.getitem, (*axes, *added), together, axes, next(numbers), None, new_axes=added, meta=meta
        )

    return mapped(lazy, model)


def shared(value: Any) -> Any:
    """An array, or a function and the arrays that it holds, as one node of the graph, sent once to each worker."""
    return _dask.delayed(value, name=f"hostrt-{uuid.uuid4().hex}", traverse=False)


class _Task:
    def __init__(self, call: Call, names: Sequence[str], leading: int) -> None:
        self._call, self._names, self._leading = call, names, leading

    def __call__(self, *chunks: Any) -> list[Any]:
        results, _ = streamed(self._on(chunks), default_device(), self._names, self._leading)
        return [each for each in leaves(results) if isinstance(each, np.ndarray)]

    def results_like(self, *samples: Any) -> Any:
        """Arrays with the dtype and shape of the results for one row."""
        call = self._on(samples)
        if (traced := call.sketched(default_device())[1]) is None:
            return streamed(call, default_device(), self._names, self._leading)[0]
        if traced.written:
            raise ArgumentError(f"{call.name}: it writes to an argument, which the tasks of a Dask array cannot")
        check_rows(call.name, traced.results, (1,) * self._leading)
        return mapped(
            lambda leaf: np.empty(leaf.spec.shape, leaf.spec.dtype) if type(leaf) is Result else leaf, traced.results
        )

    def _on(self, chunks: Sequence[Any]) -> Call:
        arrays = {
            name: read_only(as_array(each, f"{self._call.name}: {name}"))
            for name, each in zip(self._names, chunks, strict=True)
        }
        return self._call.with_rows(arrays, self._leading)


def _on_host(leaf: Any) -> Any:
    """A copy, since the caller may change the original before the tasks run."""
    if is_cuda_tensor(leaf) or isinstance(leaf, Tensor):
        return leaf.numpy() if isinstance(leaf, Tensor) else as_array(leaf.detach().cpu())
    return leaf if isinstance(leaf, Kernel | Registry | Texture) else copy.deepcopy(leaf)

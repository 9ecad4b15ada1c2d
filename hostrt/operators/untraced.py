"""Routing rows to an algorithm that no plan can stand for, as it reads values or uploads data as it goes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import merge_axes
from hostrt.integers import spans
from hostrt.operators.batches import batch_rows
from hostrt.operators.kinds import is_dask_array
from hostrt.runtime import Tensor, default_device
from hostrt.runtime.cuda import deliver, receive
from hostrt.runtime.device import device_beside
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.spec import CONTIGUOUS

# The shape and dtype of what one row gives.
Output = tuple[tuple[int, ...], DTypeLike]


def map_parts(
    what: str,
    function: Callable[[Any], Any],
    rows: Any,
    outputs: Sequence[Output],
    *,
    width: int = 0,
    most: int | None = None,
    on_host: bool = False,
) -> Any:
    """The results for `rows` (..., D), of its kind: one, or a tuple. `what` names the argument in errors.

    `function` gives Tensors or arrays for a matrix. That is all of a Tensor, whose device is then the default, unless
    `on_host`. Otherwise it is an array of the `most` rows, or of as many as fit the device at `width` words each.
    """
    on_arrays = partial(_on_arrays, what, function, outputs, width, most)  # which Dask can pickle

    def on_tensor(rows: Tensor) -> list[Tensor]:
        leading, shape = rows.shape[:-1], (math.prod(rows.shape[:-1]), rows.shape[-1])
        with rows.device.as_default():
            found = on_arrays(rows.numpy()) if on_host else _listed(function(rows.view(shape)))
        tensors = [each if isinstance(each, Tensor) else rows.device.tensor(each, layout=CONTIGUOUS) for each in found]
        return [each.view(leading + tail) for each, (tail, _) in zip(tensors, outputs, strict=False)]

    if is_dask_array(rows):
        from hostrt.operators.dask import over_chunks

        model = [np.empty((0,) * (rows.ndim - 1) + tail, dtype) for tail, dtype in outputs]
        results = over_chunks(on_arrays, [rows], rows.ndim - 1, model)
    elif is_cuda_tensor(rows):
        results = deliver(on_tensor(*receive(device_beside(rows.device), [rows])), rows.device)
    else:
        results = on_tensor(rows) if isinstance(rows, Tensor) else on_arrays(rows)
    return tuple(results) if len(outputs) > 1 else results[0]


def _on_arrays(
    what: str, function: Callable[[Any], Any], outputs: Sequence[Output], width: int, most: int | None, rows: Any
) -> list[Any]:
    leading, count = rows.shape[:-1], math.prod(rows.shape[:-1])
    rows = as_array(rows, what) if isinstance(rows, np.ndarray) else rows  # a Dask chunk may have masked values
    matrix, wholes = merge_axes(rows, 1), [np.empty((count, *tail), dtype) for tail, dtype in outputs]
    for span in spans(count, most or batch_rows(default_device().info, width)):
        for whole, part in zip(wholes, _listed(function(matrix[span])), strict=False):
            whole[span] = part.numpy() if isinstance(part, Tensor) else part
    return [whole.reshape(leading + whole.shape[1:]) for whole in wholes]


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]

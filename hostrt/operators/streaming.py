"""Passing rows that are on the host through a device, in parts that fit it."""

import itertools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, BufferTooLargeError, LaunchTooLargeError, size_text
from hostrt.operators.batches import batch_bytes, stays_resident
from hostrt.operators.calls import Call
from hostrt.operators.kinds import is_array, is_lazy, read_only
from hostrt.operators.tracing import Result
from hostrt.operators.trees import downloaded, leaves, mapped
from hostrt.runtime import Tensor
from hostrt.runtime.host_arrays import empty_array, layout_of
from hostrt.runtime.spec import TensorSpec, make_spec
from hostrt.runtime.storage import Storage

Part = tuple[slice, ...]


def streamed(call: Call, device: Any, names: Sequence[str], leading: int) -> tuple[Any, set[Storage]]:
    """The call's results as arrays. The arguments of these names are independent along their first `leading` axes."""
    rows = {name: call.arguments[name] for name in names}
    shape = tuple(rows[names[0]].shape[:leading])
    row_bytes = max(math.prod(each.shape[leading:]) * max(each.dtype.itemsize, 4) for each in rows.values())
    part_bytes = min(batch_bytes(device.info), call.part_bytes or sys.maxsize)
    most = max(min(part_bytes // max(row_bytes, 1), math.prod(shape)), 1)
    while True:  # results, scratch and launches may reach a limit before the rows do
        first = next(_parts(shape, most))
        try:
            sketch, traced = _on_part(call, rows, first, leading).sketched(device)
            own_bytes = sum(nbytes for nbytes, *_ in traced.plan.allocations) if traced else 0
            if most == 1 or stays_resident(device.info, own_bytes):
                results, written = sketch.run_sketched(device, traced) if most >= math.prod(shape) else (None, set())
                break
        except (BufferTooLargeError, LaunchTooLargeError):
            if most == 1:
                raise
        most = (most + 1) // 2
    if most >= math.prod(shape):
        check_rows(call.name, results, shape)
        return downloaded(results), written
    own_rows = [sketch.arguments[name] for name in names]
    if traced and any(all(sketch.spread()[2][role] is not each for each in own_rows) for role in traced.written):
        raise _shared_write(call)

    def host_arrays(results: Any) -> list[Any]:
        return [_host_array(call.name, shape, each.spec) for each in leaves(results) if _kind(each) is Tensor]

    wholes = host_arrays(traced.results) if traced else []  # so that too large an output is refused before any work
    call = call.with_values(sketch.with_uploads(device, names)[0])
    for part in _parts(shape, most):
        results, written = (own := _on_part(call, rows, part, leading)).run(device)
        check_rows(call.name, results, own.arguments[names[0]].shape[:leading])
        if any(isinstance(each, Tensor) and each.storage in written for each in leaves(call.arguments)):
            raise _shared_write(call)
        tensors = [each for each in leaves(results) if isinstance(each, Tensor)]
        wholes = wholes or host_arrays(results)
        for whole, tensor in zip(wholes, tensors, strict=True):
            if tensor.shape[leading:] != whole.shape[leading:]:
                raise ArgumentError(f"{call.name}: the shape of a result's rows must not depend on their number")
            whole[part] = tensor.numpy()
    each_whole = iter(wholes)
    return mapped(lambda leaf: next(each_whole) if isinstance(leaf, Tensor) else leaf, results), set()


def check_rows(name: str, results: Any, shape: tuple[int, ...]) -> None:
    for each in leaves(results):
        if each is not None and (kind := _kind(each)) is not Tensor:
            raise ArgumentError(
                f"{name}: an operator that names its `rows` must return Tensors, alone or in tuples, lists and dicts, "
                f"since its results are joined from parts; got {kind.__name__}"
            )
        if each is not None and each.spec.shape[: len(shape)] != shape:
            raise ArgumentError(
                f"{name}: each result must have a row for each of the {shape} rows of its arguments, got shape "
                f"{each.spec.shape}; an operator that combines its rows must not name them in `rows`"
            )


def _kind(leaf: Any) -> Any:
    return leaf.kind if type(leaf) is Result else type(leaf)


def _shared_write(call: Call) -> ArgumentError:
    return ArgumentError(
        f"{call.name}: its rows do not fit the device at once, and each part would write the same argument"
    )


def _on_part(call: Call, rows: dict[str, Any], part: Part, leading: int) -> Call:
    if not part:
        return call
    first = next(iter(rows.values()))
    if call.layout is None and isinstance(first, np.ndarray):  # the strides of some of its channels show no layout
        has_channels = all(each.ndim > 2 for each in leaves(call.arguments) if is_array(each))
        call = call._replace(layout=layout_of(first) if has_channels else None)
    index = part[0] if len(part) == 1 else part
    parts = {name: read_only(each[index]) if is_lazy(each) else each[index] for name, each in rows.items()}
    return call.with_rows(parts, leading)


def _parts(shape: tuple[int, ...], most: int) -> Iterator[Part]:
    """Boxes of at most so many rows, which keep all their axes."""
    if math.prod(shape) <= most:
        return iter([()])
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    steps = [*[1] * axis, most // math.prod(shape[axis + 1 :])]
    corners = itertools.product(*(range(0, size, step) for size, step in zip(shape, steps, strict=False)))
    return (tuple(slice(at, at + step) for at, step in zip(corner, steps, strict=True)) for corner in corners)


def _host_array(name: str, rows: tuple[int, ...], part: TensorSpec) -> np.ndarray[Any, Any]:
    spec = make_spec(rows + part.shape[len(rows) :], part.dtype, part.layout)
    try:
        # An allocation can succeed and the process be killed as it is filled, so ask first.
        if not hasattr(os, "sysconf") or spec.nbytes <= os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            return empty_array(spec)
    except (MemoryError, ValueError):
        pass
    raise BufferTooLargeError(
        f"{name}: an output of shape {spec.shape} is too large to hold in memory: {size_text(spec.nbytes)}"
    )

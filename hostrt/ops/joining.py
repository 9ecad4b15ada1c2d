"""Joining tensors along an axis."""

from collections.abc import Sequence
from functools import partial, reduce

from hostrt.errors import ArgumentError, type_name
from hostrt.operators import operator
from hostrt.ops.elementwise import convert
from hostrt.ops.types import number_dtype, promoted
from hostrt.runtime import Tensor
from hostrt.runtime.indexing import axis_of


@operator(strided=True)
def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """The tensors one after another along an axis, or with None as one row."""
    parts = _listed("concatenate", tensors)
    return _joined(
        "concatenate", [each.reshape(-1) for each in parts] if axis is None else parts, 0 if axis is None else axis
    )


@operator(strided=True)
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, along a new axis."""
    parts = _listed("stack", tensors)
    if any(each.shape != parts[0].shape for each in parts):
        raise ArgumentError(
            f"stack: the tensors must have one shape, got {', '.join(str(each.shape) for each in parts)}"
        )
    before = [slice(None)] * axis_of("stack", axis, parts[0].ndim + 1)
    return _joined("stack", [each[(*before, None)] for each in parts], len(before))


def _listed(what: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, list | tuple | Tensor) or not len(tensors):
        got = "none" if isinstance(tensors, list | tuple | Tensor) else type_name(tensors)
        raise ArgumentError(f"{what}: it takes a list of at least one tensor, got {got}")
    for each in (parts := list(tensors)):
        if not isinstance(each, Tensor):
            raise ArgumentError(f"{what}: each part must be a Tensor or an array, got {type_name(each)}")
    return parts


def _joined(what: str, parts: list[Tensor], axis: int) -> Tensor:
    first, dtypes = parts[0], {each.dtype: None for each in parts}
    axis = axis_of(what, axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in parts:
        if each.ndim != first.ndim or (each.shape[:axis], each.shape[axis + 1 :]) != (before, after):
            raise ArgumentError(
                f"{what}: the shapes may differ only on axis {axis}, got {first.shape} and {each.shape}"
            )
    dtype = (
        first.dtype if len(dtypes) == 1 else reduce(partial(promoted, what), map(partial(number_dtype, what), dtypes))
    )
    result: Tensor = first.device.empty((*before, sum(each.shape[axis] for each in parts), *after), dtype)
    start = 0
    for each in parts:
        convert(what, each, result[(*[slice(None)] * axis, slice(start, start := start + each.shape[axis]))])
    return result

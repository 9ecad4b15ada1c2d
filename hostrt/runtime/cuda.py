"""Copying PyTorch's tensors to and from Tensors. On a shared card, that is in the order of the current CUDA stream."""

import sys
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from hostrt.backends import list_devices
from hostrt.backends.cuda.driver import DEFAULT_STREAM, card_uuids
from hostrt.errors import ArgumentError
from hostrt.runtime.dlpack import CPU, capsule_of
from hostrt.runtime.queue import READING
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec, make_spec
from hostrt.runtime.tensor import Tensor

Foreign = Any  # a torch.Tensor
Place = Any  # a torch.device


@cache
def vulkan_index(place: Place) -> int | None:
    """That of the same card, if `place` is a CUDA device."""
    if not _is_nvidia(place):
        return None
    uuids = card_uuids()[place.index :][:1]
    return next((info.index for info in list_devices() if info.uuid in uuids), None)


def shares(device: Any, place: Place) -> bool:
    return _is_nvidia(place) and device.cuda_ordinal == place.index


def shares_all(device: Any, sources: Sequence[Foreign]) -> bool:
    return all(shares(device, place) for place in {each.device for each in sources})


def cast(source: Foreign, dtype: np.dtype[Any] | None) -> Foreign:
    if source.is_complex() or dtype is None:  # the first is refused with its own dtype
        return source
    return source.detach().to(_dtype_of(dtype))


def receive(device: Any, sources: Sequence[Foreign], layout: str | None = CONTIGUOUS) -> list[Tensor]:
    """Copies, which cross the host unless the card is shared. With no `layout`, channels-last ones stay so."""
    if not shares_all(device, sources):
        return [device.tensor(each.detach().cpu(), layout=layout) for each in sources]
    return copied_in(device, sources, [spec_of(each, layout) for each in sources])


def copied_in(device: Any, sources: Sequence[Foreign], specs: Sequence[TensorSpec]) -> list[Tensor]:
    """As `receive` makes them on a shared card."""
    storages = device.queue.allocate_filled(specs)
    tensors = [Tensor(device, storage, spec) for storage, spec in zip(storages, specs, strict=True)]
    device.queue.guard.call(partial(_copy, tensors, [*map(_stored, sources, specs)], inward=True))
    return tensors


def deliver(results: Sequence[Tensor], place: Place) -> list[Foreign]:
    """Copies, which cross the host unless the card is shared. That leaves the Tensors undefined."""
    torch, queue = sys.modules["torch"], results[0].device.queue
    if not shares(results[0].device, place):
        # PyTorch cannot resize memory that it borrowed.
        return [torch.from_dlpack(capsule_of(each.numpy(), (CPU, 0))).to(place, copy=True) for each in results]
    queue.announce(READING)
    copies, results = [], [each.copy() if each.spec.walk else each for each in results]
    for each in results:
        shape, dtype, is_last = each.spec.shape, _dtype_of(each.spec.dtype), each.spec.layout == CHANNELS_LAST
        copy = torch.empty((shape[0], *shape[2:], shape[1]) if is_last else shape, dtype=dtype, device=place)
        copies.append(copy.movedim(-1, 1) if is_last else copy)
    queue.guard.call(partial(_copy, results, copies, inward=False))
    return copies


@cache
def _dtype_of(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _is_nvidia(place: Place) -> bool:
    """A build for ROCm calls its devices "cuda" too."""
    return place.type == "cuda" and sys.modules["torch"].version.hip is None


def spec_of(source: Foreign, layout: str | None) -> TensorSpec:
    """That of the Tensor that `receive` makes of it on a shared card."""
    if source.layout != sys.modules["torch"].strided or source.is_nested:
        raise ArgumentError("tensor: data must be dense, got a sparse or nested tensor")
    is_last = layout is None and source.dim() > 2 and not source.is_contiguous()
    order = CHANNELS_LAST if is_last and source.movedim(1, -1).is_contiguous() else layout or CONTIGUOUS
    return _spec(source.shape, source.dtype, order, layout is None)


@lru_cache(maxsize=256)
def _spec(shape: Sequence[int], dtype: Any, layout: str, is_inferred: bool) -> TensorSpec:
    return make_spec(shape, str(dtype).removeprefix("torch."), layout, layout_inferred=is_inferred)


def _stored(source: Foreign, spec: TensorSpec) -> Foreign:
    if spec.layout == CONTIGUOUS and source.is_contiguous() and not source.is_neg():
        return source
    source = source.detach().resolve_neg()
    return (source.movedim(1, -1) if spec.layout == CHANNELS_LAST else source).contiguous()


def _copy(ours: Sequence[Tensor], theirs: Sequence[Foreign], *, inward: bool) -> None:
    link, buffers = ours[0].device.queue.guard.backend.cuda_link(), [*{each.storage.buffer for each in ours}]
    stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(link.ordinal) or DEFAULT_STREAM  # as Triton asks
    pieces = []
    for own, other in zip(ours, theirs, strict=True):
        if nbytes := own.spec.nbytes:
            address = link.address(own.storage.buffer) + (own.offset or 0)
            pieces.append((address, other.data_ptr(), nbytes) if inward else (other.data_ptr(), address, nbytes))
    link.hand_over(buffers, stream, with_contents=not inward)
    try:
        link.context.copy(pieces, stream, pads=inward)  # kernels read whole words
    finally:
        link.take_back(buffers, [stream], with_contents=inward)

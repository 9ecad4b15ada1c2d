"""Tensors that CUDA views in place. Work on one, by either side, takes effect in the order of the calls."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.cuda.driver import DEFAULT_STREAM
from hostrt.backends.protocol import Backend
from hostrt.runtime.queue import READING, Observer, Queue, Run
from hostrt.runtime.spec import Shaped, TensorSpec
from hostrt.runtime.storage import Storage


class _Memory:
    """The base of a view. It keeps CUDA's mapping, which may outlive the Device."""

    def __init__(self, mapping: Any, address: int, nbytes: int) -> None:
        self._mapping = mapping
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}


class _Handovers(Observer):
    """A storage that has views is with CUDA, except while the queue uses it."""

    def __init__(self, link: Any) -> None:
        self._link = link
        self._views: dict[Storage, dict[weakref.ref[_Memory], int]] = {}  # each with its stream
        self._away: set[Storage] = set()

    def add(self, storage: Storage, memory: _Memory, stream: int) -> None:
        self._take_back([storage] if storage in self._away else [])
        self._views.setdefault(storage, {})[weakref.ref(memory)] = stream
        self.touched()

    def allocated(self, backend: Backend, storage: Storage, spec: TensorSpec, nbytes: int) -> None:
        self.touching(())

    def starting(self, backend: Backend, run: Run) -> None:
        self.touching(run.storages)

    def started(self, run: Run) -> None:
        self.touched()

    def touching(self, storages: Sequence[Storage]) -> None:
        ended = [each for each, views in self._views.items() if all(view() is None for view in views)]
        self._take_back([*self._away.intersection([*storages, *ended])])
        for storage in ended:
            del self._views[storage]
        self.active = bool(self._views)

    def touched(self) -> None:
        for storage in self._views.keys() - self._away:
            for stream in self._streams(storage):
                self._link.hand_over([storage.buffer], stream, with_contents=storage not in self._away)
                self._away.add(storage)

    def _take_back(self, storages: Sequence[Storage]) -> None:
        for storage in storages:
            self._link.take_back([storage.buffer], self._streams(storage), with_contents=True)
            self._away.remove(storage)
            if living := {view: stream for view, stream in self._views[storage].items() if view() is not None}:
                self._views[storage] = living

    def _streams(self, storage: Storage) -> list[int]:
        return list(set(self._views[storage].values()))


def cuda_view(queue: Queue, storage: Storage, tensor: Shaped, stream: int | None) -> NDArray[Any]:
    """An array whose address is CUDA's, and so must not be read. `stream` is as DLPack gives it."""
    queue.announce(READING)
    stream = stream if stream is not None and stream > 0 else DEFAULT_STREAM
    memory = np.asarray(queue.guard.call(partial(_viewed_memory, queue, storage, tensor.window_spec.nbytes, stream)))
    return np.ndarray(tensor.shape, tensor.dtype, memory, tensor.start, tensor.strides)


def _viewed_memory(queue: Queue, storage: Storage, nbytes: int, stream: int) -> _Memory:
    link = queue.guard.backend.cuda_link()
    memory = _Memory(link.mapping(storage.buffer), link.address(storage.buffer), nbytes)
    handovers = next((each for each in queue.observers if isinstance(each, _Handovers)), None)
    if handovers is None:
        queue.watch(handovers := _Handovers(link))
    handovers.add(storage, memory, stream)
    queue.note_filled(storage)  # as CUDA may do
    return memory

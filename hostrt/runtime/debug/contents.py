"""Reading and writing a step's tensors and textures from the host, while the queue holds the step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hostrt.backends.protocol import Backend, Bytes, Extras, Step
from hostrt.integers import ceil_div, round_up
from hostrt.registry import Buffer, Kernel
from hostrt.registry.kernel import POINTER
from hostrt.runtime.storage import Storage

# NaN in every float type, and far out of range as an index.
POISON = 0xFFFDFFFD


def poison(nbytes: int) -> Bytes:
    """The bytes that a new buffer holds."""
    return np.full(ceil_div(nbytes, 4), POISON, np.uint32).view(np.uint8)[:nbytes]


def pointer_names(kernel: Kernel) -> list[str]:
    return [each.name for each in kernel.buffers if each.kind == POINTER and each.required]


class Contents:
    """The bytes of one argument, which are those of `memory` from `start`."""

    def __init__(self, backend: Backend, step: Step, buffers: Sequence[Any], argument: Buffer) -> None:
        kernel, extras = step.origin.kernel, step.extras or Extras()
        self.argument, self.spec, self._backend = argument, step.origin.specs[argument.name], backend
        if (place := argument.binding) is None:
            role, self.start, *_ = extras.pointers[pointer_names(kernel).index(argument.name)]
        else:
            role = step.roles[place]
            self.start = next((offset for at, offset, _ in extras.ranges if at == place), 0)
        self.role, self.memory = role, buffers[role]
        self.start, self.level = (0, self.start) if argument.is_texture else (self.start, 0)

    def read(self) -> Bytes:
        return self._storage()[self.start :][: self.spec.nbytes]

    def write(self, data: Bytes | int) -> None:
        stored = self._storage()
        stored[self.start :][: self.spec.nbytes] = data
        self._backend.upload((target := self._staging(stored)).buffer, stored)
        if self.argument.is_texture:
            self._backend.copy_image(self.memory, self.level, target.buffer, to_image=True)

    def _storage(self) -> Bytes:
        source = self._staging(stored := np.empty(round_up(self.start + self.spec.nbytes, 4), np.uint8))
        if self.argument.is_texture:
            self._backend.copy_image(self.memory, self.level, source.buffer, to_image=False)
        self._backend.download(source.buffer, stored)
        return stored

    def _staging(self, data: Bytes) -> Storage:
        """The buffer that the host copies to and from."""
        if self.argument.is_texture:
            return Storage(self._backend.allocate_native(data.nbytes), self._backend.release_native)
        return Storage(self.memory, lambda _: None)

"""What the two backends do differently: whose objects the buffers, pipelines and command buffers are."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from hostrt.backends.protocol import Program, WordCopy
from hostrt.backends.vulkan.api import Handle
from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import Slab


class Compiled(NamedTuple):
    """A pipeline."""

    bind: Callable[[Handle], None]  # to a command buffer
    destroy: Callable[[], None]


class CommandBuffer(Protocol):
    def begin(self) -> tuple[Handle, Callable[[], int]]:
        """Start afresh. Gives the handle to record into, and a function that ends it and gives a VkResult.

        That function must be one call into C, so that Ctrl-C cannot come between its start and its effect.
        """

    def destroy(self) -> None: ...


class Provider(Protocol):
    """Makes objects on a logical device that hostrt opened."""

    name: str
    adapter: Adapter
    device: Handle
    queue: Handle
    maps_slabs: bool
    exports_slabs: bool
    # Whether a reusable command buffer may be submitted again while it is still running.
    overlaps_replays: bool
    # Set if its slabs are for bindings alone. A kernel must then copy in and out, and native buffers lie in others.
    word_copy: WordCopy | None

    def slab(self, size: int) -> Slab:
        """Memory for tensors. Raises OutOfMemoryError."""

    def compile(self, program: Program, layout: Handle) -> Compiled:
        """A pipeline that is compatible with `layout`."""

    def command_buffer(self, *, reusable: bool) -> CommandBuffer: ...

    def destroy(self) -> None:
        """Free what it keeps for itself."""

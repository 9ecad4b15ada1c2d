"""Dispatches recorded once and replayed at little cost to the host."""

from typing import TYPE_CHECKING, Any, NoReturn

from hostrt.errors import Error
from hostrt.runtime.launch import Launch
from hostrt.runtime.tensor import Tensor

if TYPE_CHECKING:
    from hostrt.runtime.device import Device


class Graph:
    """Made by `Device.capture`. It keeps every tensor that it uses alive, and its scalars fixed."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self._steps: list[tuple[Launch, list[Tensor]]] = []
        self._recording: Any = None

    def __del__(self) -> None:
        if getattr(self, "_recording", None) is not None:
            guard = self._device._guard
            guard.garbage.append((guard.backend.discard, self._recording))

    def __len__(self) -> int:
        """The number of dispatches."""
        return len(self._steps)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled or copied")

    def replay(self) -> None:
        """Run the captured dispatches again, on the same tensors."""
        device = self._device
        with device._guard as backend:
            if self._recording is None:
                raise Error("replay: the graph's capture is still open, or ended in an error")
            if device._is_observed():
                for launch, tensors in self._steps:
                    device._run(launch, tensors)
            else:
                backend.replay(self._recording)

    def _finish(self) -> None:
        steps = [
            (launch.command, tuple(each._buffer for each in tensors))
            for launch, tensors in self._steps
            if launch.command
        ]
        with self._device._guard as backend:
            self._recording = backend.record(steps)

"""Work that is captured once, and replayed at little cost to the host."""

import threading
from typing import Any, NoReturn

from hostrt.backends.protocol import Recording, Step
from hostrt.errors import Error
from hostrt.runtime.plan import Plan, renumbered
from hostrt.runtime.queue import Observer, Queue, Run
from hostrt.runtime.storage import Storage


class Capture(Observer):
    """Gathers the steps that one thread runs, with a slot for each storage."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.steps: list[Step] = []
        self.slots: dict[Storage, int] = {}

    def started(self, run: Run) -> None:
        if self.is_of_this_thread():
            numbers = [self.slots.setdefault(storage, len(self.slots)) for storage in run.storages]
            self.steps += renumbered(run.plan.steps, numbers)

    def accessing(self, action: str) -> None:
        if self.is_of_this_thread():
            raise Error(f"{action} is not allowed during capture, since a replay could not repeat it")

    def is_of_this_thread(self) -> bool:
        return threading.get_ident() == self._thread


def is_capturing(device: Any) -> bool:
    """Whether this thread's work on a device goes into a graph."""
    return any(isinstance(each, Capture) and each.is_of_this_thread() for each in device.queue.observers)


def refuse_capture(queue: Queue, action: str) -> None:
    """Raise if this thread is capturing, for work that waits for nothing but that a replay could not repeat."""
    for observer in queue.observers:
        if isinstance(observer, Capture):
            observer.accessing(action)


class Graph:
    """Made by `Device.capture`. It keeps the memory of every tensor that it uses, and its scalars fixed."""

    _recording: Recording = None

    def __init__(self, device: Any, capture: Capture) -> None:
        self._device, self._steps = device, capture.steps
        self.plan: Plan | None = None  # and the storages of its slots, once the capture has ended well
        self.storages: list[Storage] = []

    def __del__(self) -> None:
        if self._recording is not None:
            self._device.queue.guard.backend.discard(self._recording)

    def __len__(self) -> int:
        """The number of dispatches."""
        return len(self._steps)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled or copied")

    def replay(self) -> None:
        """Run the captured dispatches again, on the same tensors."""
        self._device.queue.guard.call(self._replay)

    def _replay(self) -> None:
        queue = self._device.queue
        if self.plan is None:
            raise Error("replay: the graph's capture is still open, or ended in an error")
        if queue.observers:
            queue.run(self.plan, self.storages)
            return
        if self._recording is None:
            self._recording = queue.guard.backend.record(self.plan.segments, [each.buffer for each in self.storages])
        queue.guard.backend.replay(self._recording)

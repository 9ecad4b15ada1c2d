"""The one way to a device's backend, and what may watch it."""

import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hostrt.backends import open_backend
from hostrt.backends.address_space import room_to_open
from hostrt.backends.protocol import Backend, Buffer, Bytes, Extras, Recording, Segment, Timings, with_addresses
from hostrt.errors import Error, OutOfMemoryError, size_text
from hostrt.runtime.debug.reports import REPORT, Report
from hostrt.runtime.debug.safeguard import Safeguard
from hostrt.runtime.guard import BackendGuard
from hostrt.runtime.plan import Plan
from hostrt.runtime.plan_cache import word_copy
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec
from hostrt.runtime.storage import Storage, reserved_bytes, storage_bytes

READING, WAITING = "reading a tensor on the host", "wait"
MAX_RECORDINGS = 32
# Plans share small scratch, which spares each run the trip through the pool.
KEPT_SCRATCH_BYTES, MAX_KEPT_SCRATCH = 2**20, 256
_PLAIN_LAYOUTS = frozenset({CONTIGUOUS, CHANNELS_LAST})  # and not those of a texture or of the report


@dataclass
class Run:
    """A plan on its way to the backend. An observer may change how it is executed, and have it timed."""

    plan: Plan
    storages: Sequence[Storage]  # by role
    execute: Callable[[Sequence[Segment], Sequence[Buffer], Timings | None], None]
    timings: Timings | None = None


class Observer:
    """Watches a queue until `active` is set to False. That takes no call, so Ctrl-C cannot prevent it."""

    active = True

    def allocated(self, backend: Backend, storage: Storage, spec: TensorSpec, nbytes: int) -> None: ...

    def filled(self, storage: Storage) -> None:
        """It gets all its values from outside any plan."""

    def starting(self, backend: Backend, run: Run) -> None: ...

    def started(self, run: Run) -> None: ...

    def touching(self, storages: Sequence[Storage]) -> None:
        """The host is about to copy to or from these, or with none, to look for memory to free."""

    def touched(self) -> None: ...

    def accessing(self, action: str) -> None:
        """The host is about to do what a plan could not. Raising prevents it."""


class Queue:
    """Work takes effect in the order of the calls, from whichever threads they come."""

    def __init__(self, backend: str | None, device: int | str | None) -> None:
        with room_to_open():
            self.guard = BackendGuard(partial(open_backend, backend, device, word_copy))
        self._backend, self.info, self.close = self.guard.backend, self.guard.backend.info, self.guard.close
        self._observers: list[Observer] = []
        # Runs a plan on its inputs. What it allocates is appended to them.
        self.run: Callable[[Plan, list[Storage]], None] = partial(self.guard.use, self._run)
        self._recordings: dict[tuple[Any, ...], Recording | None] = {}  # by a long plan and its buffers
        self._scratch: dict[tuple[int, int], Storage] = {}  # by role and size
        self.report: Report | None = None
        # Each of these waits for work that may have reported an error, and gives that.
        self.unread: dict[Callable[[], Error | None], None] = {}
        # What runs, records and replays steps.
        self.runner = Safeguard(self._backend, self.unread) if self.info.kind == "software" else self._backend

    @property
    def observers(self) -> list[Observer]:
        return [observer for observer in self._observers if observer.active]

    def watch(self, observer: Observer) -> None:
        self.guard.call(lambda: self._observers.append(observer))

    def allocate(self, spec: TensorSpec) -> Storage:
        return self.guard.use(self._allocate, reserved_bytes(spec, self.info), spec)

    def allocate_filled(self, specs: Sequence[TensorSpec]) -> list[Storage]:
        """For tensors that are about to get all their values from outside any plan."""
        storages = self.guard.call(lambda: [self._allocate(reserved_bytes(spec, self.info), spec) for spec in specs])
        for storage in storages if self._observers else ():
            self.note_filled(storage)
        return storages

    def upload(self, storage: Storage, data: Bytes) -> None:
        self.guard.call(partial(self._transfer, self._backend.upload, storage, data))
        self.note_filled(storage)

    def note_filled(self, storage: Storage) -> None:
        for observer in self._observers:
            observer.filled(storage)

    def download(self, storage: Storage, out: Bytes) -> None:
        self._tell_observers(READING)
        self.guard.use(self._download, storage, out)

    def start_download(self, storage: Storage, out: Bytes) -> Callable[[], None]:
        """Gives a function that waits until `out` is filled."""
        self.announce(READING)
        finish = self.guard.call(partial(self._transfer, self._backend.start_download, storage, out))
        return partial(self.guard.call, finish)

    def upload_image(self, image: Storage, spec: TensorSpec, data: Bytes) -> None:
        staging = self.allocate_native(spec)
        self.upload(staging, data)
        self.guard.call(partial(self._backend.copy_image, image.buffer, spec.form.first, staging.buffer, to_image=True))

    def download_image(self, image: Storage, spec: TensorSpec, out: Bytes) -> None:
        self.announce(READING)
        staging, level = self.allocate_native(spec), spec.form.first
        self.guard.call(partial(self._backend.copy_image, image.buffer, level, staging.buffer, to_image=False))
        self.download(staging, out)

    def fill_blocks(self, steps: Iterable[Extras], buffers: Sequence[Buffer]) -> None:
        """Upload the constant buffers of steps. Only within a call of the guard."""
        for extras in steps:
            for role, data in extras.blocks:
                filled = with_addresses(data, role, extras.pointers, buffers)
                self._backend.upload(buffers[role], np.frombuffer(filled, np.uint8))

    def wait(self) -> None:
        self.announce(WAITING)
        self.guard.call(self._backend.wait)

    def announce(self, action: str) -> None:
        self._tell_observers(action)
        if action in (READING, WAITING):
            self.raise_reported()

    def raise_reported(self) -> None:
        """Raise the first error that kernels have reported since the last look, if there is one."""
        if self.unread:
            self.guard.call(self._raise_reported)

    def _tell_observers(self, action: str) -> None:
        for observer in self.observers:
            observer.accessing(action)

    def _raise_reported(self) -> None:
        errors = [error for read in list(self.unread) if (error := read())][:1]
        self.unread.clear()
        if errors:
            raise errors.pop()  # a name for it would keep its traceback's tensors alive in a cycle

    def _download(self, storage: Storage, out: Bytes) -> None:
        self._transfer(self._backend.download, storage, out)  # first, so that it joins the work's submission
        if self.unread:
            self._raise_reported()

    def _run(self, plan: Plan, storages: list[Storage]) -> None:
        buffers = []
        for nbytes, spec, is_native, is_scratch in plan.allocations:
            if is_native or self._observers or spec.layout not in _PLAIN_LAYOUTS:
                storages.append(self._allocate(nbytes, spec, is_native))
            elif is_scratch and nbytes <= KEPT_SCRATCH_BYTES:
                storages.append(self._scratch.get(key := (len(storages), nbytes)) or self._new_scratch(key, spec))
            else:
                try:  # two calls less, on the path of every operator
                    storages.append(Storage(self._backend.allocate(nbytes), self._backend.release))
                except OutOfMemoryError:
                    storages.append(self._allocate(nbytes, spec))
        for storage in storages:
            buffers.append(storage.buffer)
        if plan.uploading:
            self.fill_blocks(plan.uploading, buffers)
        if not self._observers:
            if plan.is_long:
                self._replay(plan, buffers)
            else:
                self.runner.run(plan.segments, buffers)
            return
        self._observers, run = self.observers, Run(plan, storages, self.runner.run)
        for observer in self._observers:
            observer.starting(self._backend, run)
        run.execute(plan.segments, buffers, run.timings)
        for observer in self._observers:
            observer.started(run)

    def _replay(self, plan: Plan, buffers: list[Buffer]) -> None:
        """A loop gets the same buffers from the pool on every turn, so its commands need recording only once."""
        runner, key = self.runner, (plan, *buffers)
        if key not in self._recordings:
            if len(self._recordings) >= MAX_RECORDINGS and (old := self._recordings.pop(next(iter(self._recordings)))):
                runner.discard(old)
            self._recordings[key] = None
            runner.run(plan.segments, buffers)
            return
        if (recording := self._recordings[key]) is None:
            recording = self._recordings[key] = runner.record(plan.segments, buffers)
        runner.replay(recording)

    def _transfer(self, move: Callable[[Buffer, Bytes], Any], storage: Storage, data: Bytes) -> Any:
        for observer in self._observers:
            observer.touching([storage])
        result = move(storage.buffer, data)
        for observer in self._observers:
            observer.touched()
        return result

    def allocate_native(self, spec: TensorSpec) -> Storage:
        """A buffer that has an address, and that images can be copied to."""
        nbytes = storage_bytes(spec, self.info)
        return self.guard.call(partial(self._allocate, nbytes, spec._replace(layout=CONTIGUOUS), True))

    def _new_scratch(self, key: tuple[int, int], spec: TensorSpec) -> Storage:
        if len(self._scratch) >= MAX_KEPT_SCRATCH:
            self._scratch.clear()
        return self._scratch.setdefault(key, self._allocate(key[1], spec))

    def _new_storage(self, nbytes: int, spec: TensorSpec, is_native: bool) -> Storage:
        backend = self._backend
        if spec.layout == REPORT.layout:
            self.report = self.report or Report(backend)
            self.unread[self.report] = None
            return self.report.storage
        if spec.is_texture:
            return Storage(backend.allocate_image(spec.form, spec.shape[:-1]), backend.release_image)
        if is_native:
            return Storage(backend.allocate_native(nbytes), backend.release_native)
        return Storage(backend.allocate(nbytes), backend.release)

    def _allocate(self, nbytes: int, spec: TensorSpec, is_native: bool = False) -> Storage:
        backend = self._backend
        try:
            storage = self._new_storage(nbytes, spec, is_native)
        except OutOfMemoryError:
            self._scratch.clear()
            gc.collect()  # tensors in reference cycles may hold the memory
            for observer in self._observers:
                observer.touching(())
            try:
                storage = self._new_storage(nbytes := storage_bytes(spec, self.info), spec, is_native)
            except OutOfMemoryError as error:
                held = size_text(backend.statistics()["reserved_bytes"])
                raise OutOfMemoryError(
                    f"out of memory on {self.info.name}: {spec.dtype} of shape {spec.shape} needs "
                    f"{size_text(spec.nbytes)}, and this Device already holds {held} "
                    f"of its {size_text(self.info.memory_bytes)}; {error}"
                ) from None
        for observer in self._observers:
            if spec.layout in _PLAIN_LAYOUTS:
                observer.allocated(backend, storage, spec, nbytes)
        return storage

"""Guarding a backend against other threads, closing, forking and garbage collection."""

import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from hostrt.backends import open_backend
from hostrt.backends.protocol import Backend
from hostrt.errors import DeviceError

# Work that does not fill a batch is submitted within this time, without waiting for a read.
FLUSH_INTERVAL_S = 0.002
# Waking the flusher costs more than a dispatch, so it stays awake through short pauses.
FLUSHER_IDLE_ROUNDS = 50
_FORKED = "Vulkan cannot be used in a process forked from one that opened a Device: start it with the 'spawn' method"

_guards: "weakref.WeakSet[BackendGuard]" = weakref.WeakSet()
_opened_in_process: int | None = None


class BackendGuard:
    """`with guard as backend:` gives sole use of the backend, or raises if it is gone."""

    def __init__(self, backend: str | None, device: int | str | None) -> None:
        global _opened_in_process
        refuse_if_forked()
        _opened_in_process = os.getpid()
        self.backend = open_backend(backend, device)
        self.refusal: str | None = None
        # Finalizers can run anywhere, even inside the backend, so they only leave a note here.
        self.garbage: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._lock: Any = threading.RLock()
        self._must_free = True
        self._has_queued_work = False
        self._flusher_wanted = threading.Event()
        _guards.add(self)
        if self.backend.asynchronous:
            threading.Thread(target=self._flush_stragglers, name="hostrt-flush", daemon=True).start()

    def __enter__(self) -> Backend:
        # Also before the lock, which a daemon thread can take to its grave as the interpreter exits.
        if self.refusal:
            raise DeviceError(self.refusal)
        try:
            self._lock.acquire()
            if self.refusal:
                raise DeviceError(self.refusal)
            while self.garbage:
                free, item = self.garbage.popleft()
                free(item)
        except BaseException:
            if self._lock._is_owned():  # not if Ctrl-C ended the wait for it
                self._lock.release()
            raise
        return self.backend

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:  # Ctrl-C can surface as any Python function starts, which would leave the lock held
        __exit__ = property(attrgetter("_lock.__exit__"))

    def note_queued_work(self) -> None:
        """Have the backend flushed soon."""
        if not self._has_queued_work:
            if not self._flusher_wanted.is_set():
                self._flusher_wanted.set()
            self._has_queued_work = True

    def close(self) -> None:
        if not self._must_free:
            return
        # A signal handler or a finalizer can get here from inside the backend, which must not be freed
        # under that call. The flusher then frees it, or a later `close`.
        is_inside = self._lock._is_owned()
        with self._lock:
            self.refusal = self.refusal or "the device is closed"
            self._flusher_wanted.set()
            if self._must_free and not is_inside:
                try:
                    self.backend.close()
                finally:
                    self._must_free = False
                self.garbage.clear()

    def abandon(self) -> None:
        """In a forked child: the driver's threads are gone, so never touch it, even to free."""
        self.refusal, self._must_free = _FORKED, False
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _flush_stragglers(self) -> None:
        idle_rounds = 0
        while self._flusher_wanted.wait() and not self.refusal:
            time.sleep(FLUSH_INTERVAL_S)
            if self._has_queued_work:
                idle_rounds = 0
                # The stream remembers a failure, and raises it again to the next caller.
                with suppress(DeviceError), self as backend:
                    self._has_queued_work = False
                    backend.flush()
            elif (idle_rounds := idle_rounds + 1) >= FLUSHER_IDLE_ROUNDS:
                with self._lock:
                    if not (self._has_queued_work or self.refusal):
                        self._flusher_wanted.clear()
        self.close()


def refuse_if_forked() -> None:
    """Raise in a child of a process that opened a device."""
    if _opened_in_process not in (None, os.getpid()):
        raise DeviceError(_FORKED)


def _abandon_all() -> None:
    for guard in list(_guards):
        guard.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)

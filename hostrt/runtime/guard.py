"""Guarding a backend against other threads, Ctrl-C, closing and forking."""

import atexit
import ctypes
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from hostrt.backends.protocol import Backend
from hostrt.errors import DeviceError, Error

T = TypeVar("T")

# Work that the backend held back, and that no later call has started, is submitted after about this time.
FLUSH_INTERVAL_S = 0.002
# Waking the flusher costs more than a dispatch, so it stays awake through short pauses.
FLUSHER_IDLE_ROUNDS = 50
_FORKED = "Vulkan cannot be used in a process forked from one that opened a Device: start it with the 'spawn' method"

_guards: "weakref.WeakSet[BackendGuard]" = weakref.WeakSet()
_opened_in_process: int | None = None
# The stand-in device of each thread that is tracing an operator.
traces: dict[int, Any] = {}


class Untraceable(BaseException):
    """An operator that is being traced has used a real device, which a plan could not repeat."""


class Dependent(Protocol):
    def rescue(self, backend: Backend) -> None:
        """Read what must outlive the backend, which is about to be freed."""


class BackendGuard:
    """Gives one call at a time the use of a backend, or raises if that is gone."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        global _opened_in_process
        refuse_if_forked()
        _opened_in_process = os.getpid()
        self.backend = open_backend()
        self.refusal: str | None = None
        self.lock = threading.RLock()
        self.dependents: weakref.WeakSet[Dependent] = weakref.WeakSet()  # added to within a call
        self._depth = 0  # of calls under way, in the thread that has the lock
        self._must_free, self._must_recover, self.flusher_sleeps = True, False, True
        self._alarm: SimpleQueue[None] = SimpleQueue()
        _guards.add(self)
        threading.Thread(target=self._flush_stragglers, name="hostrt-flush", daemon=True).start()

    def call(self, function: Callable[[], T]) -> T:
        return self.use(lambda *_: function(), None, None)

    def use(self, function: Callable[[Any, Any], T], first: Any, second: Any) -> T:
        """Call a function that uses the backend. If it ends early, at any point, the next call recovers first."""
        if self.refusal:  # also before the lock, which a daemon thread can take to its grave as the interpreter exits
            raise DeviceError(self.refusal)
        if traces and threading.get_ident() in traces:
            raise Untraceable
        with self.lock:
            if self.refusal:
                raise DeviceError(self.refusal)
            # Ctrl-C surfaces only at a call or a loop, and neither handler has one.
            self._depth += 1
            try:
                if self._must_recover:
                    self.backend.recover()
                    self._must_recover = False
                if self.flusher_sleeps:
                    self._alarm.put(None)
                    self.flusher_sleeps = False
                return function(first, second)
            except BaseException:
                self._must_recover = True
                raise
            finally:
                self._depth -= 1

    def close(self) -> None:
        if not self._must_free:
            return
        with self.lock:
            self.refusal = self.refusal or "the device is closed"
            self._alarm.put(None)
            # A signal handler or a finalizer can get here from inside the backend, which must not be freed
            # under that call. The flusher then frees it, or a later `close`.
            if self._must_free and not self._depth:
                self._rescue_dependents()
                try:
                    self.backend.close()
                finally:
                    self._must_free = False

    def _rescue_dependents(self) -> None:
        """If Ctrl-C ends this, the flusher or a later `close` does it again."""
        self._depth += 1
        try:
            for dependent in list(self.dependents):
                with suppress(Error, MemoryError):  # as from a lost device, which must still be freed
                    self.backend.recover()
                    dependent.rescue(self.backend)
        finally:
            self._depth -= 1

    def _flush_stragglers(self) -> None:
        while not self.refusal:
            self._alarm.get()
            idle_rounds = 0
            while idle_rounds < FLUSHER_IDLE_ROUNDS and not self.refusal:
                time.sleep(FLUSH_INTERVAL_S)
                since = self.backend.queued_since
                idle_rounds = idle_rounds + 1 if since == math.inf else 0
                if since < time.perf_counter() - FLUSH_INTERVAL_S / 2:
                    with suppress(DeviceError):  # the backend raises a failure again to the next caller
                        self.call(self.backend.flush)
            with self.lock:
                self.flusher_sleeps = True
                if self.backend.queued_since < math.inf:
                    self._alarm.put(None)
        self.close()


def refuse_if_forked() -> None:
    """Raise in a child of a process that opened a device."""
    if _opened_in_process not in (None, os.getpid()):
        raise DeviceError(_FORKED)


class _AfterExitHandlers:
    """Closes every device once all exit handlers have run, which is when Python drops their arguments."""

    def __del__(self, guards: "weakref.WeakSet[BackendGuard]" = _guards) -> None:
        for guard in list(guards):
            guard.dependents.clear()  # nothing is left to read them
            guard.close()


def _abandon_all() -> None:
    """In a forked child: the driver's threads are gone, so never touch it, even to free."""
    for guard in list(_guards):
        guard.refusal, guard._must_free = _FORKED, False
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(guard))


atexit.register(id, _AfterExitHandlers())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)

"""Checked mode, as observers of the queue, so that an unchecked device pays nothing for it."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Segment, Step, Timings
from hostrt.errors import ArgumentError, Error
from hostrt.runtime.debug.checked_step import MAX_PRINTS, Triple, check_step
from hostrt.runtime.debug.contents import poison
from hostrt.runtime.debug.promises import broken_promise
from hostrt.runtime.debug.shadows import Unwritten
from hostrt.runtime.plan import schedule
from hostrt.runtime.queue import READING, WAITING, Observer, Run
from hostrt.runtime.spec import TensorSpec
from hostrt.runtime.storage import Storage

Mode = bool | Literal["strict"]

STRICT: Literal["strict"] = "strict"
_OFF = ("", "0", "false", "no", "off")

_in_charge: ContextVar["Checker | Literal['default'] | None"] = ContextVar("hostrt_checker", default="default")
_holds_promises = ContextVar("hostrt_promises", default=False)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


# Has this thread's work checked by another checker than its Device's own, or by None.
checked_by = partial(setting, _in_charge)
# Has checked mode hold this thread's kernels to `[overwrites]`, as strict mode always does.
holding_promises = partial(setting, _holds_promises, True)


def checked_mode(given: object) -> Mode:
    """That of `HOSTRT_CHECKED`, if none is given."""
    if given is None:
        setting = os.environ.get("HOSTRT_CHECKED", "").strip().lower()
        return STRICT if setting == STRICT else setting not in _OFF
    if given not in (True, False, STRICT):
        raise ArgumentError(f"Device: checked must be True or False, or 'strict', got {given!r}")
    return STRICT if given == STRICT else bool(given)


class Poisoner(Observer):
    """Fills each buffer with poison as it is handed out."""

    def allocated(self, backend: Backend, storage: Storage, spec: TensorSpec, nbytes: int) -> None:
        if nbytes:
            backend.upload(storage.buffer, poison(nbytes))


class Checker(Poisoner):
    """Also runs each step guarded. At the next wait or read it shows their output, and raises the first fault."""

    def __init__(self, *, is_strict: bool, is_default: bool = True) -> None:
        self._is_strict, self._is_default = is_strict, is_default
        self._error: Error | None = None
        self._output: list[str] = []
        self._prints_cut = 0
        self._warnings: dict[str, None] = {}
        self._unwritten = Unwritten()

    def allocated(self, backend: Backend, storage: Storage, spec: TensorSpec, nbytes: int) -> None:
        super().allocated(backend, storage, spec, nbytes)
        if self._is_strict:
            self._unwritten[storage] = np.ones(spec.nbytes, bool)

    def filled(self, storage: Storage) -> None:
        self._unwritten.pop(storage, None)

    def starting(self, backend: Backend, run: Run) -> None:
        if self._is_in_charge():
            run.execute = partial(self._execute, backend, run.storages)
        else:
            for role in run.plan.written:
                self.filled(run.storages[role])

    def accessing(self, action: str) -> None:
        if action in (READING, WAITING) and self._is_in_charge():
            self.raise_fault()

    def print_output(self) -> None:
        text, cut, self._output, self._prints_cut = "".join(self._output), self._prints_cut, [], 0
        if cut:
            text += "\n" * (text[-1:] not in "\n")
            text += f"hostrt: the output was cut, and {cut:,} printf calls are not shown\n"
        if text:
            print(text, end="", flush=True)

    def raise_fault(self) -> None:
        """Raise the fault that is waiting, if there is one, once."""
        if self._is_default:
            self.print_output()
        while self._warnings:
            warnings.warn(self._warnings.popitem()[0], stacklevel=1)
        try:
            if self._error:
                raise self._error
        finally:
            self._error = None

    def _is_in_charge(self) -> bool:
        return _in_charge.get() is self or (self._is_default and _in_charge.get() == "default")

    def _execute(
        self,
        backend: Backend,
        storages: Sequence[Storage],
        segments: Sequence[Segment],
        buffers: Sequence[Buffer],
        timings: Timings | None,
    ) -> None:
        for step, _ in (each for segment in segments for each in segment.steps):
            if not step.program.spirv:
                backend.run(schedule([step], step.work), buffers, timings)
                for role in step.written:
                    self.filled(storages[role])
                continue
            known, broken = step._replace(groups=_groups(backend, step, buffers)), None
            if self._is_strict or _holds_promises.get():
                broken = broken_promise(backend, known, buffers, partial(check_step, backend, known, storages))
            outcome = check_step(backend, known, storages, self._unwritten if self._is_strict else None, timings)
            kept = sorted(outcome.prints, key=lambda each: each[0])[: MAX_PRINTS - len(self._output)]
            self._output += [text for _, text in kept]
            self._prints_cut += outcome.print_calls - len(kept)
            self._error = self._error or outcome.error or broken
            if outcome.warning:
                self._warnings[outcome.warning] = None


def _groups(backend: Backend, step: Step, buffers: Sequence[Buffer]) -> Triple:
    if step.extras is None or step.extras.launch is None:
        return step.groups
    backend.download(buffers[step.extras.launch], (groups := np.empty(3, np.uint32)).view(np.uint8))
    x, y, z = groups.tolist()
    return x, y, z

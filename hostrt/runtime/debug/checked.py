"""Checked mode, as observers of the queue, so that an unchecked device pays nothing for it."""

import itertools
import math
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Bytes, Segment, Step, Timings, with_addresses
from hostrt.errors import ArgumentError, Error
from hostrt.integers import ceil_div
from hostrt.registry.expression import evaluate
from hostrt.runtime.debug.contents import pointer_names
from hostrt.runtime.debug.faults import explain, with_caller
from hostrt.runtime.debug.guarded import Guarded, trusted_kernels
from hostrt.runtime.debug.printing import printed
from hostrt.runtime.debug.promises import broken_promise
from hostrt.runtime.plan import schedule
from hostrt.runtime.queue import READING, WAITING, Observer, Run
from hostrt.spirv.guards import Checks
from hostrt.spirv.guards.report import OUT_OF_EPOCHS, POINTER_SPACING, PRINT_CALLS, Fault

Mode = bool | Literal["strict"]
Triple = tuple[int, int, int]

STRICT: Literal["strict"] = "strict"
# NaN in every float type, and far out of range as an index.
POISON = 0xFFFDFFFD
# A dispatch whose workgroups need more shadow than this runs in parts.
MAX_SHADOW_WORDS = 2**21
# Of the printf calls between two waits.
MAX_PRINTS = 10_000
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


def poison(nbytes: int) -> Bytes:
    """The bytes that a new buffer holds."""
    return np.full(ceil_div(nbytes, 4), POISON, np.uint32).view(np.uint8)[:nbytes]


class Poisoner(Observer):
    """Fills each buffer with POISON as it is handed out."""

    def allocated(self, backend: Backend, buffer: Buffer, nbytes: int) -> None:
        if nbytes:
            backend.upload(buffer, poison(nbytes))


class Checker(Poisoner):
    """Also runs each step guarded. At the next wait or read it shows their output, and raises the first fault."""

    def __init__(self, *, is_strict: bool, is_default: bool = True) -> None:
        self._is_strict, self._is_default = is_strict, is_default
        self._error: Error | None = None
        self._output: list[str] = []
        self._prints_cut = 0
        self._warnings: dict[str, None] = {}

    def starting(self, backend: Backend, run: Run) -> None:
        if self._is_in_charge():
            run.execute = partial(self._execute, backend)

    def accessing(self, action: str) -> None:
        if action in (READING, WAITING) and self._is_in_charge():
            self.raise_fault()

    def print_output(self) -> None:
        text, cut, self._output, self._prints_cut = "".join(self._output), self._prints_cut, [], 0
        if cut:
            text += "\n" * (text[-1:] not in "\n")
            text += f"hostrt: the output was cut, and {cut:,} printf calls are not shown\n"
        if text:
            print(text, end="", file=sys.stdout, flush=True)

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
        self, backend: Backend, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None
    ) -> None:
        for step, _ in (each for segment in segments for each in segment.steps):
            if not step.program.spirv:
                backend.run(schedule([step], step.work), buffers, timings)
                continue
            parts: Timings = []
            broken, groups = None, _groups(backend, step, buffers)
            if self._is_strict or _holds_promises.get():
                # The trial runs have a checker of their own, so that nothing that they print or report is kept.
                trial = partial(Checker(is_strict=False)._run_guarded, backend, step, buffers, groups, None)
                broken = broken_promise(backend, step._replace(groups=groups), buffers, trial)
            self._run_guarded(backend, step, buffers, groups, None if timings is None else parts)
            self._error = self._error or broken
            if timings is not None and parts:
                timings.append((step, parts[0][1], parts[0][1] + sum(last - first for _, first, last in parts)))

    def _run_guarded(
        self, backend: Backend, step: Step, buffers: Sequence[Buffer], whole: Triple, timings: Timings | None
    ) -> None:
        kernel, constants = step.origin.kernel, step.origin.constants
        *workgroup, shared_bytes = (evaluate(size, constants) for size in (*kernel.workgroup, kernel.shared_bytes))
        thread_bits = max((math.prod(workgroup) - 1).bit_length(), 10) if self._is_strict else None
        is_at_risk = backend.info.kind == "software" and id(kernel) not in trusted_kernels()
        seen = [POINTER_SPACING * number for number, _ in enumerate(pointer_names(kernel), 1)]
        checks = Checks(watches_loops=self._is_strict or is_at_risk, thread_bits=thread_bits)
        guarded = Guarded(backend, step, buffers, checks, seen)
        module, inputs, step = guarded.module, guarded.inputs, _with_addresses(backend, step, buffers, seen)
        shadow_words = module.shadow.words(shared_bytes)
        inputs |= {("shadow start",): module.shadow_start, ("shadow words",): shadow_words}
        inputs |= {("groups", axis): count for axis, count in enumerate(whole)}
        faults, prints, calls = list[Fault](), list[tuple[tuple[int, ...], str]](), 0
        for first, groups in _parts(whole, MAX_SHADOW_WORDS // shadow_words if shadow_words else math.prod(whole)):
            for axis, (group, size) in enumerate(zip(first, workgroup, strict=True)):
                inputs |= {("first group", axis): group, ("first thread", axis): group * size}
            report = guarded.run(step._replace(groups=groups), timings, shadow_words * math.prod(groups))
            faults += filter(None, [module.fault(report)])
            prints += printed(report, module.sites) if report[PRINT_CALLS] and len(prints) < MAX_PRINTS else ()
            calls += int(report[PRINT_CALLS])
            if report[OUT_OF_EPOCHS]:
                limit = module.shadow.max_epoch - 1
                self._warnings[f"{kernel.label}: races were looked for only up to a thread's barrier {limit:,}"] = None
        kept = sorted(prints, key=lambda each: each[0])[: MAX_PRINTS - len(self._output)]
        self._output += [text for _, text in kept]
        self._prints_cut += calls - len(kept)
        if faults and self._error is None:
            worst = min(faults, key=lambda fault: (-fault.rank, fault.thread[::-1]))
            worst = worst._replace(threads=sum(fault.threads for fault in faults if fault.rank == worst.rank))
            self._error = with_caller(explain(worst, kernel, step.origin.specs, seen, workgroup, module.shadow))


def _with_addresses(backend: Backend, step: Step, buffers: Sequence[Buffer], seen: Sequence[int]) -> Step:
    """The step with these addresses in its pointers, and with no launch that the device reads."""
    if (extras := step.extras) is None:
        return step
    pointers = tuple(
        each._replace(start=address - buffers[each.role].address)
        for address, each in zip(seen, extras.pointers, strict=True)
    )
    for block, data in extras.blocks if pointers else ():
        backend.upload(buffers[block], np.frombuffer(with_addresses(data, block, pointers, buffers), np.uint8))
    return step._replace(extras=extras._replace(pointers=pointers, launch=None))


def _groups(backend: Backend, step: Step, buffers: Sequence[Buffer]) -> Triple:
    if step.extras is None or step.extras.launch is None:
        return step.groups
    backend.download(buffers[step.extras.launch], (groups := np.empty(3, np.uint32)).view(np.uint8))
    x, y, z = groups.tolist()
    return x, y, z


def _parts(groups: Triple, most: int) -> Iterator[tuple[Triple, Triple]]:
    """Boxes of at most so many workgroups: the first group of each, and its size."""
    axes: list[list[tuple[int, int]]] = []
    for count in groups:
        size = max(min(count, most), 1)
        axes.append([(at, min(size, count - at)) for at in range(0, count, size)])
        most //= size
    for (z, depth), (y, height), (x, width) in itertools.product(*reversed(axes)):
        yield (x, y, z), (width, height, depth)

"""Checked mode, as observers of the queue, so that an unchecked device runs none of it."""

import itertools
import math
import os
import sys
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from hostrt.backends.protocol import CLEAR_IMAGE, Backend, Buffer, Bytes, Extras, Segment, Step, Timings, with_addresses
from hostrt.errors import ArgumentError, DeviceError, Error
from hostrt.integers import ceil_div
from hostrt.registry import Kernel
from hostrt.registry.expression import evaluate
from hostrt.registry.kernel import POINTER
from hostrt.runtime.faults import explain
from hostrt.runtime.plan import schedule
from hostrt.runtime.printing import printed
from hostrt.runtime.queue import READING, WAITING, Observer, Queue, Run
from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.guards import instrument
from hostrt.spirv.guards.report import (
    COUNTERS,
    OUT_OF_EPOCHS,
    POINTER_SPACING,
    PRINT_CALLS,
    Fault,
    Instrumented,
    Seat,
    Words,
)

Mode = bool | Literal["strict"]
Triple = tuple[int, int, int]

STRICT: Literal["strict"] = "strict"
# NaN in every float type, and far out of range as an index.
POISON = 0xFFFDFFFD
# A dispatch whose workgroups need more shadow than this runs in parts.
MAX_SHADOW_WORDS = 2**21
# A shared binding is guarded anew for each size, so small ones are all given this one.
MIN_FRONT_WORDS = 2**12
# Of the printf calls between two waits.
MAX_PRINTS = 10_000
_OFF = ("", "0", "false", "no", "off")


_in_charge: ContextVar["Checker | Literal['default'] | None"] = ContextVar("hostrt_checker", default="default")


class UncheckableError(DeviceError):
    """A kernel cannot be guarded."""


@contextmanager
def checked_by(checker: "Checker | None") -> Iterator[None]:
    """Have this thread's work checked by another checker than its Device's own, or by none."""
    token = _in_charge.set(checker)
    try:
        yield
    finally:
        _in_charge.reset(token)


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
        self._report: Buffer = None
        self._report_bytes = 0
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

    def close(self, queue: Queue) -> None:
        self.active = False
        if self._report is not None:
            queue.guard.backend.release(self._report)

    def print_output(self) -> None:
        text, cut, self._output, self._prints_cut = "".join(self._output), self._prints_cut, [], 0
        if cut:
            text += (
                "\n" * (text[-1:] not in "\n") + f"hostrt: the output was cut, and {cut:,} printf calls are not shown\n"
            )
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
            parts: Timings = []
            self._run_guarded(backend, step, buffers, None if timings is None else parts)
            if timings is not None and parts:
                timings.append((step, parts[0][1], parts[0][1] + sum(last - first for _, first, last in parts)))

    def _run_guarded(self, backend: Backend, step: Step, buffers: Sequence[Buffer], timings: Timings | None) -> None:
        if step.program is CLEAR_IMAGE:
            backend.run(schedule([step], step.work), buffers, timings)
            return
        kernel, constants = step.origin.kernel, step.origin.constants
        *workgroup, shared_bytes = (evaluate(size, constants) for size in (*kernel.workgroup, kernel.shared_bytes))
        thread_bits = max((math.prod(workgroup) - 1).bit_length(), 10) if self._is_strict else None
        seat, front = _seat(backend, step, buffers)
        module = _guarded(step, seat, thread_bits)
        shadow_words, inputs = module.shadow.words(shared_bytes), _inputs(step, buffers)
        inputs |= {("shadow start",): module.shadow_start, ("shadow words",): shadow_words, ("two",): 2}
        step = _with_report(backend, step, buffers, module, seat)
        inputs |= {("groups", axis): count for axis, count in enumerate(step.groups)}
        faults, prints, calls = list[Fault](), list[tuple[tuple[int, ...], str]](), 0
        for first, groups in _parts(step.groups, max(MAX_SHADOW_WORDS // shadow_words, 1) if shadow_words else None):
            for axis, (group, size) in enumerate(zip(first, workgroup, strict=True)):
                inputs |= {("first group", axis): group, ("first thread", axis): group * size}
            whole = np.concatenate([front, module.blank_report(inputs, shadow_words * math.prod(groups))])
            report = whole[seat.start :]
            self._reserve(backend, whole.nbytes)
            backend.upload(self._report, whole.view(np.uint8))
            backend.run(schedule([step._replace(groups=groups)], step.work), [*buffers, self._report], timings)
            backend.download(self._report, whole[: seat.start + COUNTERS].view(np.uint8))
            if report[:COUNTERS].any():
                backend.download(self._report, whole[: seat.start + module.inputs_start].view(np.uint8))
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
            self._error = explain(worst, kernel, step.origin.specs, workgroup, module.shadow)

    def _reserve(self, backend: Backend, nbytes: int) -> None:
        if nbytes > self._report_bytes:
            size = 2 ** (nbytes - 1).bit_length()
            old, self._report, self._report_bytes = self._report, backend.allocate(size), size
            if old is not None:
                backend.release(old)


def _seat(backend: Backend, step: Step, buffers: Sequence[Buffer]) -> tuple[Seat, Words]:
    """A place for the report, and the words in front of it."""
    kernel, specs, program = step.origin.kernel, step.origin.specs, step.program
    if program.bindings - len(program.images) < backend.info.max_bindings:
        return Seat(program.bindings), np.empty(0, np.uint32)
    views = {place for place, _, _ in (step.extras or Extras()).ranges}
    offers = [
        (specs[each.name].nbytes, place, each.binding)
        for place, each in enumerate(kernel.bound_buffers)
        if not (each.writes or each.is_texture or place in views)
        and 4 * specs[each.name].nbytes <= backend.info.max_buffer_bytes
    ]
    if not offers:
        raise UncheckableError(
            f"{kernel.label} cannot run in checked mode: it uses all {backend.info.max_bindings} buffers that the "
            "device allows, and none is a whole tensor that it only reads, whose binding could be shared"
        )
    nbytes, place, binding = min(offers)
    front = np.zeros(max(2 ** nbytes.bit_length() // 4, MIN_FRONT_WORDS), np.uint32)
    if nbytes:
        backend.download(buffers[step.slots[place]], front.view(np.uint8)[:nbytes])
    return Seat(binding, len(front)), front


def _guarded(step: Step, seat: Seat, thread_bits: int | None) -> Instrumented:
    try:
        return instrumented(step.origin.kernel, step.program.spirv, seat, thread_bits)
    except UntraceableAccessError as error:
        raise UncheckableError(f"{step.origin.kernel.label} cannot run in checked mode: {error}") from None


@lru_cache(maxsize=256)
def instrumented(kernel: Kernel, spirv: bytes, seat: Seat, thread_bits: int | None) -> Instrumented:
    """`spirv` is the kernel's, as a dispatch fitted it."""
    calls = tuple((each.position, each.place, each.format, each.arguments) for each in kernel.debug_calls)
    return instrument(spirv, seat, len(_pointers(kernel)), kernel.lines, calls, thread_bits)


def _pointers(kernel: Kernel) -> list[str]:
    return [each.name for each in kernel.buffers if each.kind == POINTER and each.required]


def _inputs(step: Step, buffers: Sequence[Buffer]) -> dict[Hashable, int]:
    """The size of all that a step binds or points to."""
    kernel, specs = step.origin.kernel, step.origin.specs
    inputs: dict[Hashable, int] = {("length", step.program.bindings - 1): kernel.push_size}  # if that is in a buffer
    inputs |= {("length", block.binding): block.size for block in kernel.blocks}
    for buffer in kernel.bound_buffers:
        spec = specs[buffer.name]
        inputs["length", buffer.binding] = min(spec.nbytes, 2**32 - 4)
        if buffer.is_texture:
            inputs |= {("size", buffer.binding, axis): size for axis, size in enumerate((*spec.shape[-2::-1], 1))}
    for number, (name, pointer) in enumerate(zip(_pointers(kernel), (step.extras or Extras()).pointers, strict=True)):
        high, low = divmod(buffers[pointer.slot].address + pointer.start, 2**32)
        inputs |= {("pointer", number, part): value for part, value in enumerate((specs[name].nbytes, low, high))}
    return inputs


def _with_report(backend: Backend, step: Step, buffers: Sequence[Buffer], module: Instrumented, seat: Seat) -> Step:
    """The step with its guards, a slot after `buffers`, the addresses that guards expect, and groups that are known."""
    slot, slots = len(buffers), list(step.slots)
    if seat.start:
        slots[[each.binding for each in step.origin.kernel.bound_buffers].index(seat.binding)] = slot
    else:
        slots.append(slot)
    program = step.program._replace(spirv=module.spirv, bindings=step.program.bindings + (not seat.start))
    step = step._replace(program=program, slots=tuple(slots), written=(*step.written, slot))
    if (extras := step.extras) is None:
        return step
    pointers = tuple(
        each._replace(start=number * POINTER_SPACING - buffers[each.slot].address)
        for number, each in enumerate(extras.pointers, 1)
    )
    for block, data in extras.blocks if pointers else ():
        backend.upload(buffers[block], np.frombuffer(with_addresses(data, block, pointers, buffers), np.uint8))
    if extras.launch is not None:
        backend.download(buffers[extras.launch], (groups := np.empty(3, np.uint32)).view(np.uint8))
        x, y, z = groups.tolist()
        step = step._replace(groups=(x, y, z))
    return step._replace(extras=extras._replace(pointers=pointers, launch=None))


def _parts(groups: Triple, most: int | None) -> Iterator[tuple[Triple, Triple]]:
    """Boxes of at most so many workgroups: the first group of each, and its size."""
    sizes: list[int] = []
    for count in groups:
        sizes.append(max(count if most is None else min(count, most // math.prod(sizes)), 1))
    for z, y, x in itertools.product(
        *(range(0, count, size) for count, size in zip(groups[::-1], sizes[::-1], strict=True))
    ):
        width, height, depth = (min(size, count - at) for size, count, at in zip(sizes, groups, (x, y, z), strict=True))
        yield (x, y, z), (width, height, depth)

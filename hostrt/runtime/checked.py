"""Checked mode, as observers of the queue, so that an unchecked device runs none of it."""

import os
import traceback
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Bytes, Segment, Step, Timings
from hostrt.errors import DeviceError, OutOfBoundsError
from hostrt.integers import ceil_div
from hostrt.registry import Kernel
from hostrt.runtime.plan import schedule
from hostrt.runtime.queue import READING, WAITING, Observer, Run
from hostrt.runtime.spec import TensorSpec
from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.bounds import REPORT_BYTES, Fault, Instrumented, instrument

# NaN in every float type, and far out of range as an index.
POISON = 0xFFFDFFFD
_PACKAGE = Path(__file__).parent.parent
_OFF = ("", "0", "false", "no", "off")
_instrumented = lru_cache(maxsize=256)(instrument)


def checked_by_default() -> bool:
    """Whether `HOSTRT_CHECKED` is on."""
    return os.environ.get("HOSTRT_CHECKED", "").strip().lower() not in _OFF


def poison(nbytes: int) -> Bytes:
    """The bytes that a new buffer holds."""
    return np.full(ceil_div(nbytes, 4), POISON, np.uint32).view(np.uint8)[:nbytes]


class Poisoner(Observer):
    """Fills each buffer with POISON as it is handed out."""

    def allocated(self, backend: Backend, buffer: Buffer, nbytes: int) -> None:
        if nbytes:
            backend.upload(buffer, poison(nbytes))


class Checker(Poisoner):
    """Also runs each step with its accesses guarded, and raises the first fault at the next wait or read."""

    def __init__(self) -> None:
        self._report: Buffer = None
        self._error: OutOfBoundsError | None = None

    def starting(self, backend: Backend, run: Run) -> None:
        self._report = self._report or backend.allocate(REPORT_BYTES)
        run.execute = partial(self._execute, backend)

    def accessing(self, action: str) -> None:
        if action in (READING, WAITING):
            self.raise_fault()

    def raise_fault(self) -> None:
        """Raise the fault that is waiting, if there is one, once."""
        try:
            if self._error:
                raise self._error
        finally:
            self._error = None

    def _execute(
        self, backend: Backend, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None
    ) -> None:
        for step, _ in (each for segment in segments for each in segment.steps):
            (kernel, specs, *_), module = step.origin, _guarded(step, backend.info.max_bindings)
            lengths = [specs[each.name].nbytes for each in kernel.bound_buffers]
            lengths += [2**32 - 4] * (step.program.bindings - len(lengths))  # of the blocks that the runtime makes
            program, slot = step.program._replace(spirv=module.spirv, bindings=len(lengths) + 1), len(buffers)
            step = step._replace(program=program, slots=(*step.slots, slot), written=(*step.written, slot))
            blank, report = module.blank_report(lengths), np.empty(REPORT_BYTES, np.uint8)
            backend.upload(self._report, np.frombuffer(blank, np.uint8))
            backend.run(schedule([step], step.work), [*buffers, self._report], timings)
            backend.download(self._report, report)
            if self._error is None and (fault := module.fault(report.tobytes())):
                self._error = _explain(fault, kernel, specs[kernel.bound_buffers[fault.binding].name])


def _guarded(step: Step, max_bindings: int) -> Instrumented:
    """The step's module, with one more binding for the report."""
    refusal = f"{step.origin.kernel.label} cannot run in checked mode"
    if len(step.slots) >= max_bindings:
        raise DeviceError(
            f"{refusal}, which needs a buffer of its own: it uses all {max_bindings} that the device allows"
        )
    try:
        return _instrumented(step.program.spirv, step.program.bindings)
    except UntraceableAccessError as error:
        raise DeviceError(f"{refusal}: {error}") from None


def _explain(fault: Fault, kernel: Kernel, spec: TensorSpec) -> OutOfBoundsError:
    argument, itemsize = kernel.bound_buffers[fault.binding].name, spec.dtype.itemsize
    first, last = fault.start // itemsize, (fault.end - 1) // itemsize
    index = last if fault.is_matrix else max(first, spec.size)
    what = "a matrix" if fault.is_matrix else "one access"
    remarks = [f"{what} spans elements {first} to {last}"] * (first < last)
    if 2**31 <= index < 2**32:
        remarks.append(f"as a signed index that is {index - 2**32}")
    if fault.threads > 1:
        remarks.append(f"{fault.threads} threads went out of bounds")
    error = OutOfBoundsError(
        f"{kernel.label}: thread {fault.thread} {fault.action} {argument}[{index}], out of bounds: "
        + "; ".join([f"{argument} has {spec.size} {spec.dtype} element{'s' * (spec.size != 1)}", *remarks])
    )
    error.kernel, error.argument, error.index = kernel.name, argument, index
    error.length, error.thread = spec.size, fault.thread
    for frame in reversed(traceback.extract_stack()):
        if not Path(frame.filename).is_relative_to(_PACKAGE):
            error.add_note(f"dispatched from {frame.filename}:{frame.lineno}")
            break
    return error

"""Checked mode, as wrappers around a backend, so that an unchecked device runs none of it."""

import os
import traceback
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Bytes, Command, DeviceInfo, Step
from hostrt.errors import DeviceError, OutOfBoundsError
from hostrt.registry import Kernel
from hostrt.runtime.spec import TensorSpec
from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.bounds import REPORT_BYTES, Fault, Instrumented, instrument

# NaN in every float type, and far out of range as an index.
POISON = 0xFFFDFFFD
_PACKAGE = Path(__file__).parent.parent
_OFF = ("", "0", "false", "no", "off")


def checked_by_default() -> bool:
    """Whether `HOSTRT_CHECKED` is on."""
    return os.environ.get("HOSTRT_CHECKED", "").strip().lower() not in _OFF


def poison(nbytes: int) -> Bytes:
    """The bytes that a new buffer holds."""
    return np.full((nbytes + 3) // 4, POISON, np.uint32).view(np.uint8)[:nbytes]


class CheckedCommand(Command):
    """An instrumented command, with what it takes to explain a fault."""

    kernel: Kernel
    specs: Sequence[TensorSpec]  # by binding
    module: Instrumented


def checked_command(kernel: Kernel, command: Command, specs: Sequence[TensorSpec], info: DeviceInfo) -> CheckedCommand:
    """`command`, checked against tensors of these specs, and with one more binding for the report."""
    report = len(specs)
    if report >= info.max_bindings:
        raise DeviceError(
            f"{kernel.label} cannot run in checked mode, which needs a buffer of its own: "
            f"it uses all {info.max_bindings} that the device allows"
        )
    try:
        module = _instrumented(kernel.spirv, report)
    except UntraceableAccessError as error:
        raise DeviceError(f"{kernel.label} cannot run in checked mode: {error}") from None
    program = command.program._replace(spirv=module.spirv, bindings=report + 1)
    checked = CheckedCommand(program, command.push, command.groups, (*command.written, report))
    checked.kernel, checked.specs, checked.module = kernel, specs, module
    return checked


_instrumented = lru_cache(maxsize=256)(instrument)


class PoisoningBackend:
    """Fills each buffer with POISON as it is handed out, and leaves all else to the backend inside."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def allocate(self, nbytes: int) -> Buffer:
        buffer = self._inner.allocate(nbytes)
        try:
            if nbytes:
                self._inner.upload(buffer, poison(nbytes))
        except BaseException:
            self._inner.release(buffer)
            raise
        return buffer


class CheckingBackend(PoisoningBackend):
    """Also reads the report of each dispatch, and raises the first fault at the next wait or read."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self._report = inner.allocate(REPORT_BYTES)
        self._error: OutOfBoundsError | None = None

    def dispatch(self, command: Command, buffers: tuple[Buffer, ...]) -> None:
        assert isinstance(command, CheckedCommand)
        blank = command.module.blank_report([spec.nbytes for spec in command.specs])
        report = np.empty(REPORT_BYTES, np.uint8)
        self._inner.upload(self._report, np.frombuffer(blank, np.uint8))
        self._inner.dispatch(command, (*buffers, self._report))
        self._inner.download(self._report, report)
        if self._error is None and (fault := command.module.fault(report.tobytes())):
            self._error = _explain(fault, command.kernel, command.specs[fault.binding])

    def record(self, steps: Sequence[Step]) -> list[Step]:
        return list(steps)

    def replay(self, recording: list[Step]) -> None:
        for command, buffers in recording:
            self.dispatch(command, buffers)

    def discard(self, recording: list[Step]) -> None:
        recording.clear()

    def wait(self) -> None:
        self._inner.wait()
        self.raise_fault()

    def download(self, buffer: Buffer, out: Bytes) -> None:
        self.raise_fault()
        self._inner.download(buffer, out)

    def raise_fault(self) -> None:
        """Raise the fault that is waiting, if there is one, once."""
        try:
            if self._error:
                raise self._error
        finally:
            self._error = None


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

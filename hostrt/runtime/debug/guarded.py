"""Fitting a step to its guarded kernel, for checked mode and for the safeguard of software drivers."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, DeviceInfo, Extras, Program, Step
from hostrt.errors import DeviceError
from hostrt.integers import round_up
from hostrt.registry import Kernel, Registry
from hostrt.registry.kernel import POINTER
from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.guards import Checks, instrument
from hostrt.spirv.guards.report import Instrumented, Seat, Words
from hostrt.spirv.module import Module
from hostrt.spirv.variables import thread_bytes

# A shared binding is guarded anew for each size, so small ones are all given this one.
MIN_FRONT_WORDS = 2**12
# lavapipe keeps the variables of a whole subgroup on one thread's stack, and crashes when that overflows.
MAX_SOFTWARE_THREAD_BYTES = 2**18


class UncheckableError(DeviceError):
    """A kernel cannot be guarded."""


class Guarded(NamedTuple):
    """A step's guarded module, and where its report is bound."""

    module: Instrumented
    seat: Seat
    place: int | None  # among the step's roles, of the buffer whose binding the report shares

    def step(self, step: Step, role: int) -> Step:
        """The step with its guards, and with the report in `role`."""
        program, roles, extras = step.program, (*step.roles, role), step.extras
        if self.place is not None:
            roles = (*step.roles[: self.place], role, *step.roles[self.place + 1 :])
            extras = extras and extras._replace(ranges=tuple(each for each in extras.ranges if each[0] != self.place))
        program = program._replace(spirv=self.module.spirv, bindings=program.bindings + (self.place is None))
        return step._replace(program=program, roles=roles, written=(*step.written, role), extras=extras)

    def front(self, backend: Backend, step: Step, buffers: Sequence[Buffer]) -> Words:
        """The words before the report: a copy of the buffer that it shares a binding with, if any."""
        front = np.zeros(self.seat.start, np.uint32)
        if self.place is not None:
            start, stored = self._stored(backend, step, buffers, self.place)
            front[: len(stored) - start] = stored[start:]
        return front

    def copy_back(self, backend: Backend, step: Step, buffers: Sequence[Buffer], report: Buffer) -> None:
        """Give that buffer what the kernel wrote to its copy."""
        if self.place is not None and step.roles[self.place] in step.written:
            start, stored = self._stored(backend, step, buffers, self.place)
            backend.download(report, stored[start:].view(np.uint8))
            backend.upload(buffers[step.roles[self.place]], stored.view(np.uint8))

    def _stored(self, backend: Backend, step: Step, buffers: Sequence[Buffer], place: int) -> tuple[int, Words]:
        """The word at which its binding starts, and its storage up to that binding's end."""
        start = next((offset for at, offset, _ in (step.extras or Extras()).ranges if at == place), 0)
        nbytes = step.origin.specs[step.origin.kernel.bound_buffers[place].name].nbytes
        stored = np.empty(round_up(start + nbytes, 4) // 4, np.uint32)
        backend.download(buffers[step.roles[place]], stored.view(np.uint8))
        return start // 4, stored


@cache
def trusted_kernels() -> frozenset[int]:
    """The ids of the built-in kernels, which live as long as the process."""
    return frozenset(map(id, Registry.builtin()))


def guard(info: DeviceInfo, step: Step, checks: Checks) -> Guarded:
    kernel, program = step.origin.kernel, step.program
    if info.kind == "software" and (nbytes := _thread_bytes(program)) > MAX_SOFTWARE_THREAD_BYTES:
        raise DeviceError(
            f"{kernel.label} cannot run on {info.name}: its local and static variables take {nbytes:,} bytes in each "
            f"thread, and a software driver's limit is {MAX_SOFTWARE_THREAD_BYTES:,}; keep large arrays in a buffer"
        )
    reason = f"it uses all {info.max_bindings} buffers that the device allows, and each is too large to share a binding"
    for seat, place in _seats(info, step):
        try:
            return Guarded(instrumented(kernel, program.spirv, seat, checks), seat, place)
        except UntraceableAccessError as error:
            reason = str(error)
    raise UncheckableError(f"{kernel.label} cannot run in checked mode: {reason}")


@lru_cache(maxsize=256)
def instrumented(kernel: Kernel, spirv: bytes, seat: Seat, checks: Checks) -> Instrumented:
    """`spirv` is the kernel's, as a dispatch fitted it."""
    calls = tuple((each.position, each.place, each.format, each.arguments) for each in kernel.debug_calls)
    return instrument(spirv, seat, len(pointer_names(kernel)), kernel.lines, calls, checks)


def pointer_names(kernel: Kernel) -> list[str]:
    return [each.name for each in kernel.buffers if each.kind == POINTER and each.required]


def addresses(step: Step, buffers: Sequence[Buffer]) -> list[int]:
    return [buffers[each.role].address + each.start for each in (step.extras or Extras()).pointers]


def inputs_of(step: Step, buffers: Sequence[Buffer], seen: Sequence[int]) -> dict[Hashable, int]:
    """The size of all that a step binds or points to. `seen` are the addresses that its pointers are given."""
    kernel, specs = step.origin.kernel, step.origin.specs
    inputs: dict[Hashable, int] = {("length", step.program.bindings - 1): kernel.push_size}  # if that is in a buffer
    inputs |= {("length", block.binding): block.size for block in kernel.blocks}
    inputs |= {("two",): 2} | {("first thread", axis): 0 for axis in range(3)}
    for buffer in kernel.bound_buffers:
        spec = specs[buffer.name]
        inputs["length", buffer.binding] = min(spec.nbytes, 2**32 - 4)
        if buffer.is_texture:
            inputs |= {("size", buffer.binding, axis): size for axis, size in enumerate((*spec.shape[-2::-1], 1))}
    for number, (name, real, given) in enumerate(
        zip(pointer_names(kernel), addresses(step, buffers), seen, strict=True)
    ):
        parts = (specs[name].nbytes, *divmod(real, 2**32), *divmod(given, 2**32))
        inputs |= {("pointer", number, part): value for part, value in enumerate(parts)}
    return inputs


@lru_cache(maxsize=1024)
def _thread_bytes(program: Program) -> int:
    return thread_bytes(Module(program.spirv), program.constants)


def _seats(info: DeviceInfo, step: Step) -> list[tuple[Seat, int | None]]:
    """The places for a report, the best first, each with the place of the role that it would share."""
    kernel, specs, program = step.origin.kernel, step.origin.specs, step.program
    if program.bindings - len(program.images) < info.max_bindings:
        return [(Seat(program.bindings), None)]
    offers = sorted(
        (each.writes, specs[each.name].nbytes, place, each.binding)
        for place, each in enumerate(kernel.bound_buffers)
        if not each.is_texture and 4 * specs[each.name].nbytes <= info.max_buffer_bytes
    )
    return [
        (Seat(binding, max(2 ** nbytes.bit_length() // 4, MIN_FRONT_WORDS)), place)
        for _, nbytes, place, binding in offers
    ]

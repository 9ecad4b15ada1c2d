"""Fitting a step to its guarded kernel, for checked mode and for the safeguard of software drivers."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, DeviceInfo, Extras, Program, Step, Timings
from hostrt.errors import DeviceError
from hostrt.registry import Buffer as Argument
from hostrt.registry import Kernel, Registry
from hostrt.runtime.binding.texel_buffers import texel_channels
from hostrt.runtime.debug.contents import Contents, pointer_names
from hostrt.runtime.plan import schedule
from hostrt.runtime.spec import TensorSpec
from hostrt.runtime.storage import Storage
from hostrt.spirv.accesses import UntraceableAccessError
from hostrt.spirv.guards import Checks, instrument
from hostrt.spirv.guards.report import COUNTERS, Instrumented, Seat, Words
from hostrt.spirv.module import Module
from hostrt.spirv.variables import thread_bytes

# A shared binding is guarded anew for each size, so small ones are all given this one.
MIN_FRONT_WORDS = 2**12
# lavapipe keeps the variables of a whole subgroup on one thread's stack, and crashes when that overflows.
MAX_SOFTWARE_THREAD_BYTES = 2**18


class UncheckableError(DeviceError):
    """A kernel cannot be guarded."""


class Guarded:
    """A step's guarded kernel, and what the host tells it.

    `seen` are the addresses that the kernel is given for its pointers, if those are not the real ones.
    """

    def __init__(
        self, backend: Backend, step: Step, buffers: Sequence[Buffer], checks: Checks, seen: Sequence[int] = ()
    ) -> None:
        self.backend, self.buffers, program = backend, buffers, step.program
        self.module, self.seat, self._place = _guard(backend.info, step, buffers, checks)
        self.lender: Contents | None = None  # the buffer whose binding the report shares
        if self._place is not None:
            self.lender = Contents(backend, step, buffers, step.origin.kernel.bound_buffers[self._place])
        self.program = program._replace(spirv=self.module.spirv, bindings=program.bindings + (self.lender is None))
        self.inputs = _inputs(step, buffers, seen or addresses(step, buffers))

    def fitted(self, step: Step) -> Step:
        """The step with its guards, and with a report that follows the buffers."""
        roles, extras, role = [*step.roles, len(self.buffers)], step.extras, len(self.buffers)
        if self._place is not None:
            roles[self._place] = roles.pop()
            extras = extras and extras._replace(ranges=tuple(each for each in extras.ranges if each[0] != self._place))
        return step._replace(program=self.program, roles=tuple(roles), written=(*step.written, role), extras=extras)


class GuardedRun:
    """A report with room for shadows, which follows a copy of any lender.

    `shadows` are those of the buffers. The first part of a step uploads them, and they last through the others.
    """

    def __init__(self, guarded: Guarded, group_words: int = 0, buffer_words: int = 0) -> None:
        backend, renewed = guarded.backend, guarded.seat.start + guarded.module.shadow_start + group_words
        self._guarded, self._words = guarded, np.zeros(renewed + buffer_words, np.uint32)
        self._uploaded, self._renewed, self.shadows = self._words, self._words[:renewed], self._words[renewed:]
        rounded = min(2 ** (self._words.nbytes - 1).bit_length(), backend.info.max_buffer_bytes)
        self._storage = Storage(backend.allocate(max(rounded, self._words.nbytes)), backend.release)

    def __call__(self, step: Step, timings: Timings | None) -> Words:
        """Wait for the step, or a part of it, and give its report."""
        guarded, buffer, data = self._guarded, self._storage.buffer, self._words.view(np.uint8)
        backend, lender, start = guarded.backend, guarded.lender, guarded.seat.start
        report = self._words[start:][: guarded.module.shadow_start]
        report[:] = guarded.module.blank_report(guarded.inputs)
        if lender:
            data[: lender.spec.nbytes] = lender.read()
        backend.upload(buffer, self._uploaded.view(np.uint8))
        self._uploaded = self._renewed
        backend.run(schedule([guarded.fitted(step)], step.work), [*guarded.buffers, buffer], timings)
        backend.download(buffer, data[: 4 * (start + COUNTERS)])
        if report[:COUNTERS].any():
            backend.download(buffer, data[: 4 * (start + guarded.module.inputs_start)])
        if lender and lender.argument.writes:
            lender.write(data[: lender.spec.nbytes])
        return report

    def download_shadows(self) -> None:
        if self._uploaded is self._renewed:  # a launch may have no part at all
            self._guarded.backend.download(self._storage.buffer, self._words.view(np.uint8))


@cache
def trusted_kernels() -> frozenset[int]:
    """The ids of the built-in kernels, which live as long as the process."""
    return frozenset(map(id, Registry.builtin()))


def _guard(
    info: DeviceInfo, step: Step, buffers: Sequence[Buffer], checks: Checks
) -> tuple[Instrumented, Seat, int | None]:
    kernel, program = step.origin.kernel, step.program
    if info.kind == "software" and (nbytes := _thread_bytes(program)) > MAX_SOFTWARE_THREAD_BYTES:
        raise DeviceError(
            f"{kernel.label} cannot run on {info.name}: its local and static variables take {nbytes:,} bytes in each "
            f"thread, and a software driver's limit is {MAX_SOFTWARE_THREAD_BYTES:,}; keep large arrays in a buffer"
        )
    reason = f"it uses all {info.max_bindings} buffers that the device allows, and each is too large to share a binding"
    for seat, place in _seats(info, step, buffers):
        try:
            return instrumented(kernel, program.spirv, seat, checks), seat, place
        except UntraceableAccessError as error:
            reason = str(error)
    raise UncheckableError(f"{kernel.label} cannot run in checked mode: {reason}")


@lru_cache(maxsize=256)
def instrumented(kernel: Kernel, spirv: bytes, seat: Seat, checks: Checks) -> Instrumented:
    """`spirv` is the kernel's, as a dispatch fitted it."""
    calls = tuple((each.position, each.place, each.format, each.arguments) for each in kernel.debug_calls)
    return instrument(spirv, seat, len(pointer_names(kernel)), kernel.lines, calls, kernel.arrays, checks)


def addresses(step: Step, buffers: Sequence[Buffer]) -> list[int]:
    return [buffers[each.role].address + each.start for each in (step.extras or Extras()).pointers]


def texel_sizes(buffer: Argument, spec: TensorSpec) -> tuple[int, ...]:
    """Of a texture or a texel buffer, in the order of a kernel's coordinates."""
    return (spec.size // texel_channels(buffer.texels, spec),) if buffer.texels else spec.shape[-2::-1]


def texel_bytes(buffer: Argument, spec: TensorSpec) -> int:
    return spec.dtype.itemsize * (texel_channels(buffer.texels, spec) if buffer.texels else spec.shape[-1])


def _inputs(step: Step, buffers: Sequence[Buffer], seen: Sequence[int]) -> dict[Hashable, int]:
    """The size of all that a step binds or points to."""
    kernel, specs = step.origin.kernel, step.origin.specs
    inputs: dict[Hashable, int] = {("length", step.program.bindings - 1): kernel.push_size}  # if that is in a buffer
    inputs |= {("length", block.binding): block.size for block in kernel.blocks}
    inputs |= {("two",): 2} | {("first thread", axis): 0 for axis in range(3)}
    for buffer in kernel.bound_buffers:
        spec = specs[buffer.name]
        inputs["length", buffer.binding] = min(spec.nbytes, 2**32 - 4)
        if buffer.texture:
            sizes, levels = texel_sizes(buffer, spec), spec.form.levels if spec.is_texture else 1
            halved = len(sizes) - (spec.is_texture and spec.form.is_layered)
            inputs |= {("levels", buffer.binding): levels, ("texel bytes", buffer.binding): texel_bytes(buffer, spec)}
            inputs |= {("size", buffer.binding, axis): size for axis, size in enumerate((*sizes, 1, 1))}
            inputs |= {("is halved", buffer.binding, axis): axis < halved for axis in range(3)}
    for number, (name, real) in enumerate(zip(pointer_names(kernel), addresses(step, buffers), strict=True)):
        parts = (specs[name].nbytes, *divmod(real, 2**32), *divmod(seen[number], 2**32))
        inputs |= {("pointer", number, part): value for part, value in enumerate(parts)}
    # In order of their starts, each with the one that ends last among those so far, since they may overlap.
    ends, furthest = [start + inputs["pointer", number, 0] for number, start in enumerate(seen)], None
    for place, number in enumerate(sorted(range(len(seen)), key=seen.__getitem__)):
        furthest = number if furthest is None or ends[number] > ends[furthest] else furthest
        inputs |= {("ordered", place, at): value for at, value in enumerate((furthest, *divmod(seen[number], 2**32)))}
    return inputs


@lru_cache(maxsize=1024)
def _thread_bytes(program: Program) -> int:
    constants = [int.from_bytes(program.constants[at : at + size], "little") for at, size in program.constant_ranges]
    return thread_bytes(Module(program.spirv), constants)


def _seats(info: DeviceInfo, step: Step, buffers: Sequence[Buffer]) -> list[tuple[Seat, int | None]]:
    """The places for a report, the best first, each with the place of the role that it would share."""
    kernel, specs, program = step.origin.kernel, step.origin.specs, step.program
    if program.bindings - len(program.images) < info.max_bindings and len(step.roles) < info.max_resources:
        return [(Seat(program.bindings), None)]
    uses = Counter(id(buffers[role]) for role in (*step.roles, *step.native) if step.origin.is_aliased)
    offers = sorted(
        (each.writes, specs[each.name].nbytes, place, each.binding)
        for place, each in enumerate(kernel.bound_buffers)
        if not each.texture and 4 * specs[each.name].nbytes <= info.max_buffer_bytes
        if uses[id(buffers[step.roles[place]])] < 2  # a copy would not be aliased
    )
    return [
        (Seat(binding, max(2 ** nbytes.bit_length() // 4, MIN_FRONT_WORDS)), place)
        for _, nbytes, place, binding in offers
    ]

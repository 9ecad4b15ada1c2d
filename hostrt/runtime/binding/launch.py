"""Packing a dispatch's checked arguments into a step, and packing them again when its variables change."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from hostrt.backends.protocol import DeviceInfo, Extras, Pointer, Step
from hostrt.errors import ArgumentError, DeviceError, LaunchTooLargeError
from hostrt.integers import ceil_div
from hostrt.registry import Buffer, Kernel, Scalar
from hostrt.registry.expression import check_foldable, evaluate, parse
from hostrt.registry.kernel import IMAGE, POINTER
from hostrt.registry.needs import FORMAT_CAPABILITIES, formatless_needs, program_of, storage_buffers, unsupported_reason
from hostrt.runtime.binding import scalars
from hostrt.runtime.binding.resources import image_bindings, image_formats, used_bytes
from hostrt.runtime.plan import Role
from hostrt.runtime.spec import Shaped, TensorSpec
from hostrt.runtime.variable import substituted, unshared, variable_names
from hostrt.spirv.module import Module
from hostrt.spirv.rebinding import allow_aliasing, set_image_formats, without_push_constants
from hostrt.symbols import index, lifted

_LARGEST_THREAD_ID = 2**32
# A step's work is the bytes that it declares, or this much for each workgroup if that is more.
_WORK_PER_GROUP = 1024


class Origin(NamedTuple):
    """What a step was made from."""

    kernel: Kernel
    specs: Mapping[str, TensorSpec]  # of what it binds or points to, by argument
    constants: Mapping[str, Any]  # the value of each that it reads
    nbytes: int  # read plus written
    launch: "Launch | None"  # if it has variables
    is_aliased: bool = False  # whether what it writes may overlap its other arguments


class Launch:
    """A kernel's scalars and constants, checked and packed. `threads` is a Role if the device holds the counts."""

    def __init__(self, kernel: Kernel, threads: Any, given: Mapping[str, Any], info: DeviceInfo) -> None:
        # A graph reads them again at each change, by when the caller may have changed a list.
        threads, given = unshared(threads), {name: unshared(value) for name, value in given.items()}
        self.kernel, self._threads, self._given, self._info = kernel, threads, given, info
        self.values, self._constants = scalars.constant_values(kernel, given)
        if reason := unsupported_reason(kernel, info, self.values):
            specialized = unsupported_reason(kernel, info) is None
            raise (ArgumentError if specialized else DeviceError)(
                f"{kernel.label} cannot run on this device and backend: {reason}"
            )
        self.workgroup = [evaluate(axis, self.values) for axis in kernel.workgroup]
        self._settings: dict[str, Any] = {}
        self._varying: list[Scalar] = []
        self.variables = set(variable_names(threads))
        for scalar in kernel.scalars:
            if scalar.name in given:
                scalars.add_value(kernel, scalar, substituted(given[scalar.name], {}), self.values)
                if names := set(variable_names(given[scalar.name])):
                    self.variables |= names
                    self._varying.append(scalar)
        self.has_varying_size = any(variable_names(threads)) or any(
            each.name in kernel.sizing_names for each in self._varying
        )
        # Commands hold their push constants, so a variable among those would have a graph recorded anew at each change.
        has_room = storage_buffers(kernel, info) + 1 < info.max_bindings  # checked mode takes one too
        is_varied = has_room and any(scalar.block is None for scalar in self._varying)
        self._is_pushed = kernel.push_size <= info.max_push_bytes and not is_varied

    @property
    def max_groups(self) -> list[int]:
        limits = zip(self._info.max_groups, self.workgroup, strict=True)
        return [min(limit, _LARGEST_THREAD_ID // size, _LARGEST_THREAD_ID - 1) for limit, size in limits]

    @property
    def has_threads(self) -> bool:
        with self.sizing():
            return all(self._count_groups())

    @contextmanager
    def sizing(self) -> Iterator[None]:
        """For a block that evaluates the kernel's expressions."""
        try:
            yield
        except (ZeroDivisionError, ValueError) as error:
            if isinstance(error, ArgumentError):
                raise
            values = {name: value for name, value in self.values.items() if self.kernel.arguments[name].name == name}
            raise ArgumentError(
                f"{self.kernel.name}: its grid or buffer sizes are undefined ({error}) with {values}"
            ) from None

    def step(
        self,
        specs: Mapping[Buffer, TensorSpec],
        roles: Mapping[str, Role],
        new_block: Callable[[int], int],
        *,
        is_aliased: bool,
    ) -> Step | None:
        """The step, or None if there is nothing to run.

        `specs` are of the caller's tensors, and `roles` what the kernel is given for them. `new_block` makes a role of
        this many bytes.
        """
        kernel, self._specs = self.kernel, specs
        self._measure()
        images = image_bindings(kernel, {**self._given, **roles}, self._info)
        if not (kernel.has_effect and (all(self._groups) or self.variables)):
            for block in {each.block for each in kernel.scalars}:  # packing is how a formula checks a float's range
                scalars.packed(kernel, block, self.values)
            return None
        keys = [*kernel.bound_blocks, *[None] * (not self._is_pushed)]
        blocks = {key: new_block(kernel.push_size if key is None else kernel.blocks[key].size) for key in keys}
        numbers: dict[int | None, int] = {
            key: blocks[key] if key in blocks else roles[kernel.blocks[key].name].number for key in kernel.packed_blocks
        }
        numbers |= blocks
        used = [buffer for buffer in kernel.buffers if buffer.required]
        texels: dict[int | None, str] = {each.binding: each.buffer_format for each in images}
        writable = (each for each in kernel.bound_buffers if each.kind == IMAGE)
        formats = image_formats(
            kernel, {each: texels[each.binding] or roles[each.name].spec.form.format for each in writable}, self._info
        )
        is_plain = self._is_pushed and not (formats or is_aliased)
        spirv = kernel.spirv if is_plain else _fitted(kernel, formats, self._is_pushed, is_aliased)
        program = program_of(kernel, self._info, self.values, self._constants)._replace(
            spirv=spirv,
            bindings=kernel.bindings + (not self._is_pushed),
            push_size=kernel.push_size * self._is_pushed,
            images=images,
        )
        pointers = tuple(
            Pointer(roles[each.name].number, 0, numbers.get(each.block), each.offset or 0)
            for each in used
            if each.kind == POINTER
        )
        launch = self._threads.number if isinstance(self._threads, Role) else None
        extras = Extras((), pointers, tuple((role, b"") for role in numbers.values()), launch)
        bound = (*(roles[each.name].number for each in kernel.bound_buffers), *blocks.values())
        written = tuple(roles[each.name].number for each in used if each.writes)
        constants = {name: self.values[name] for name in kernel.defaults}
        given = {each.name: roles[each.name].spec for each in used}
        self._origin = Origin(kernel, given, constants, 0, None, is_aliased)
        needs_extras = images or kernel.arrays or extras != Extras()
        return self.fill(Step(program, b"", (0, 0, 0), bound, written, 0, None, extras if needs_extras else None))

    def varied(self, settings: Mapping[str, Any]) -> "Launch":
        """A copy whose variables have these values. Only what depends on them is checked again."""
        other: Launch = object.__new__(Launch)
        other.__dict__.update(self.__dict__)
        other._settings, other.values = {**self._settings, **settings}, dict(self.values)
        for scalar in self._varying:
            scalars.add_value(self.kernel, scalar, substituted(self._given[scalar.name], other._settings), other.values)
        if self.has_varying_size:
            other._measure()
        return other

    def fill(self, step: Step) -> Step:
        """A step of this dispatch, with what the scalars decide."""
        program, _, _, roles, written, _, _, extras = step
        push = scalars.packed(self.kernel, None, self.values)
        if extras and extras.blocks:
            data = [*(scalars.packed(self.kernel, key, self.values) for key in self.kernel.packed_blocks), push]
            extras = extras._replace(blocks=tuple((role, data[at]) for at, (role, _) in enumerate(extras.blocks)))
        origin = Origin(*self._origin[:3], self._nbytes, self if self.variables else None, self._origin.is_aliased)
        work = lifted(max)(self._nbytes, self._work, _WORK_PER_GROUP * math.prod(self._groups))
        return Step(program, push if self._is_pushed else b"", self._groups, roles, written, work, origin, extras)

    def _measure(self) -> None:
        with self.sizing():
            sizes = ((each, used_bytes(self.kernel, each, spec, self.values)) for each, spec in self._specs.items())
            self._nbytes = sum(nbytes * (each.reads + each.writes) for each, nbytes in sizes)
            self._work = evaluate(self.kernel.work or "0", self.values)
            self._groups = (1, 1, 1) if isinstance(self._threads, Shaped) else self._count_groups()

    def _count_groups(self) -> tuple[int, int, int]:
        kernel, threads = self.kernel, self._threads
        if threads is not None:
            threads = substituted(threads, self._settings) if self.variables else threads
            try:
                counts = tuple(map(index, threads if isinstance(threads, tuple | list) else [threads]))
            except TypeError:
                counts = ()
        elif kernel.grid is None:
            raise ArgumentError(
                f"{kernel.name}: it has no grid attribute, so pass the threads: dispatch(kernel, threads, ...)"
            )
        else:
            if (grid := parse(kernel.grid)).folded:
                check_foldable(self.workgroup)
            threads = counts = grid(self.values)
        if not 1 <= len(counts) <= 3 or any(count < 0 for count in counts):
            raise ArgumentError(f"{kernel.name}: threads must be one to three integers, none negative, got {threads!r}")
        x, y, z = map(ceil_div, (*counts, 1, 1), self.workgroup)
        if not (x and y and z):
            return 0, 0, 0
        for axis, count, limit in zip("xyz", (x, y, z), self.max_groups, strict=True):
            if count > limit:
                raise LaunchTooLargeError(
                    f"{kernel.name}: threads {threads} need {count} groups on axis {axis}, "
                    f"and the device's limit is {limit}; "
                    'spread them over more axes, as grid("fold(count)") does'
                )
        return x, y, z


@lru_cache(maxsize=256)
def _fitted(kernel: Kernel, formats: tuple[tuple[int, str], ...], is_pushed: bool, is_aliased: bool) -> bytes:
    module = Module(kernel.spirv)
    if formats:
        set_image_formats(module, dict(formats))
        unformatted = [
            name for binding, own in formats if not own for name in formatless_needs(kernel.bound_buffers[binding])
        ]
        module.change_capabilities(added=["StorageImageExtendedFormats", *unformatted], removed=FORMAT_CAPABILITIES)
    if is_aliased:
        allow_aliasing(module, len(kernel.bound_buffers))
    if not is_pushed:
        without_push_constants(module, kernel.bindings)
    return bytes(module)

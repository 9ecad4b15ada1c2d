"""Running an operator's function on stand-ins for its tensors, which gathers its dispatches into one plan."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from threading import get_ident
from typing import Any, NoReturn

import numpy as np

from hostrt.backends.protocol import Step
from hostrt.errors import ArgumentError, Error
from hostrt.operators.trees import mapped
from hostrt.registry import Buffer, Scalar
from hostrt.runtime import Device, Tensor, Texture, default_device
from hostrt.runtime.binding.arrays import uploaded, variant_for
from hostrt.runtime.binding.dispatch import Dispatch
from hostrt.runtime.binding.elements import dtype_for
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.binding.scalars import with_scalar
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.guard import Untraceable, traces
from hostrt.runtime.plan import Builder, Plan, Slot, renumbered
from hostrt.runtime.queue import READING
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec

# Sharing smaller scratch would save little, and could make independent steps wait for each other.
SHARED_SCRATCH_BYTES = 2**16
_NUMBER, _STEP = attrgetter("number"), itemgetter(0)


class Conversion(BaseException):
    """A kernel needs one of the caller's host arrays in another dtype, or with None as the values of scalars.

    If it needs a Texture, `upload` makes that of the array.
    """

    def __init__(self, slot: int, dtype: np.dtype[Any] | None, upload: Callable[[Any], Texture] | None = None) -> None:
        self.slot, self.dtype, self.upload = slot, dtype, upload


class ValueNeeded(BaseException):
    """The plan depends on the value of the Number at this position."""

    def __init__(self, position: int) -> None:
        self.position = position


class Number:
    """Stands for a number that changes between calls, to see whether the function only hands it to kernels."""

    def __init__(self, position: int, held: Any) -> None:
        self.position, self.held = position, held

    def needed(self, *_: object, **__: object) -> NoReturn:
        raise ValueNeeded(self.position)

    __class__ = property(needed)  # which isinstance asks for


_USES = (
    "getattr repr format hash bool int float complex index round trunc floor ceil abs neg pos invert eq ne lt le gt ge"
)
_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor"
for _name in (*_USES.split(), *(side + each for each in _ARITHMETIC.split() for side in ("", "r"))):
    setattr(Number, f"__{_name}__", Number.needed)


@dataclass(slots=True)
class Result:
    """A tensor that an operator returns, as a part of a slot."""

    kind: Any
    slot: int
    spec: TensorSpec
    offset: int | None


class Traced:
    """An operator's plan for one kind of call, and what it returns."""

    def __init__(self, plan: Plan, results: Any, inputs: int, numbers: Sequence[tuple[int, Scalar, int]]) -> None:
        self.plan, self.results, self.numbers = plan, results, numbers
        self.written = [slot for segment in plan.segments for slot in segment.written if slot < inputs]
        # A single new Tensor is the commonest result.
        self.only = results if type(results) is Result and results.kind is Tensor and results.slot >= inputs else None

    def with_numbers(self, values: Sequence[Any]) -> Plan:
        """The plan for other values of the arguments that were traced as Numbers."""
        plan, steps = self.plan, self.plan.steps
        for at, scalar, position in self.numbers:
            steps[at] = with_scalar(steps[at], scalar, values[position])
        for at in {at for at, _, _ in self.numbers}:
            plan = plan.with_step(at, steps[at])
        return plan

    def returned(self, device: Any, tensors: Sequence[Any], storages: Sequence[Any]) -> Any:
        def made(leaf: Any) -> Any:
            if type(leaf) is not Result:
                return leaf
            if leaf.kind is Texture:
                return (
                    tensors[leaf.slot] if leaf.slot < len(tensors) else Texture(device, storages[leaf.slot], leaf.spec)
                )
            start = tensors[leaf.slot].offset if leaf.slot < len(tensors) else None
            offset = leaf.offset if start is None else start + (leaf.offset or 0)
            return Tensor(device, storages[leaf.slot], leaf.spec, offset)

        return mapped(made, self.results)


class _Queue:
    """Stands for a device's queue. Its storages are the slots of a plan."""

    observers = ()

    def __init__(self, name: str, builder: Builder) -> None:
        self.name, self.builder, self.steps, self.is_open = name, builder, builder.steps, True

    def allocate(self, spec: TensorSpec) -> Slot:
        return self._open().add(spec)

    def run(self, plan: Plan, storages: list[Any]) -> None:
        builder = self._open()
        for each in plan.allocated:
            storages.append(builder.add(each.spec))
        numbers = list(map(_NUMBER, storages))
        for segment in plan.segments:
            builder.steps += renumbered(map(_STEP, segment.steps), numbers)

    def announce(self, action: str = READING) -> NoReturn:
        self._open()
        if action != READING:
            raise Untraceable
        raise Error(
            f"{self.name}: a tensor's values cannot be read inside an operator. Its function is traced once, on "
            "stand-ins that have only a shape and a dtype, and the kernels run afterwards. Return the tensor and "
            "read it outside, or let a kernel make the decision"
        )

    def download(self, *_: object) -> NoReturn:
        self.announce()

    download_image = start_download = download

    def __getattr__(self, name: str) -> NoReturn:
        self.announce(name)

    def _open(self) -> Builder:
        if not self.is_open:
            raise Error(
                f"this tensor was a stand-in while {self.name} was traced, and has no values; return it instead"
            )
        return self.builder


class Trace(Dispatcher):
    """The device of stand-ins. For anything but making tensors and running kernels, it defers to the real one."""

    plain_types = Dispatcher.plain_types | {Number}

    def __init__(self, name: str, real: Device, inputs: int, loose: Collection[int]) -> None:
        self.real, self.plans, self.info, self._loose = real, real.plans, real.plans.info, loose
        self.queue = _Queue(name, Builder(real.plans, inputs))
        self.has_numbers = False
        self.numbers: list[tuple[int, Scalar, int]] = []  # a step, its scalar, and the position of the argument

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __repr__(self) -> str:
        return f"<stand-in for {self.real!r}>"

    def run_kernel(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool
    ) -> tuple[Dispatch, Plan, list[Any]]:
        numbers = self.has_numbers and {name: each for name, each in arguments.items() if type(each) is Number}
        if numbers:
            arguments = {**arguments, **{name: each.held for name, each in numbers.items()}}
        first = len(self.queue.steps)
        try:
            done = Dispatcher.run_kernel(self, kernel, threads, arguments, allocates)
        except ArgumentError:
            if self._loose:
                self._convert(kernel, flattened(arguments))
            raise
        for name, number in numbers.items() if numbers else ():
            chosen = done[0].kernel
            scalar: Any = chosen.arguments.get(name)
            is_plain = isinstance(scalar, Scalar) and scalar.name not in chosen.sizing_names
            if not is_plain or done[0].launch.variables or self.plans.has_winners(kernel, chosen):
                number.needed()
            steps = enumerate(self.queue.steps[first:], first)
            self.numbers += [(at, scalar, number.position) for at, step in steps if step.origin.kernel is chosen]
        return done

    def _convert(self, kernel: Any, arguments: Mapping[str, Any]) -> None:
        """Ask for a host array in the type that `Device.call` would give it."""
        slots = {name: each.storage for name, each in arguments.items() if type(each) is Tensor and each.device is self}
        slots = {
            name: slot
            for name, slot in slots.items()
            if slot.number in self._loose and slot.dtype == arguments[name].dtype
        }
        arrays = {name: np.empty(0, slot.dtype) for name, slot in slots.items()}
        chosen = variant_for(self, kernel, arguments, arrays) if arrays else kernel
        for name, array in arrays.items():
            if not isinstance(argument := chosen.arguments.get(name), Buffer):
                if argument or array.dtype.names:  # a struct's members are the arguments
                    raise Conversion(slots[name].number, None)
                continue
            if argument.is_texture:
                raise Conversion(slots[name].number, None, partial(uploaded, self.real, chosen, argument))
            if (dtype := dtype_for(chosen, argument, array)) != array.dtype:
                raise Conversion(slots[name].number, dtype)


def current_device() -> Any:
    """For a call with no tensor: the stand-in of the operator that this thread traces, or else the default device."""
    return traces.get(get_ident()) or default_device()


def trace(
    function: Callable[..., Any],
    device: Device,
    inputs: int,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    loose: Collection[int] = (),
) -> Traced:
    """The arguments hold so many tensors, of which those at the `loose` places are host arrays that may be converted.

    Raises Untraceable, Conversion or ValueNeeded.
    """
    stand_in, slots = Trace(getattr(function, "__name__", "operator"), device, inputs, loose), list[Slot]()

    def replaced(leaf: Any) -> Any:
        if (kind := type(leaf)) is Tensor or kind is Texture:
            slots.append(Slot(len(slots), leaf.spec))
            return (
                Tensor(stand_in, slots[-1], leaf.spec)
                if kind is Tensor
                else Texture(stand_in, slots[-1], leaf.spec, leaf.ndim > len(leaf.spec.shape) - 1)
            )
        stand_in.has_numbers |= kind is Number
        return leaf

    def described(leaf: Any) -> Any:
        if (kind := type(leaf)) is Tensor or kind is Texture:
            if leaf.device is not stand_in:
                raise Untraceable
            results.append(Result(kind, leaf.storage.number, leaf.spec, leaf.offset))
            return results[-1]
        if not isinstance(
            leaf, str | int | float | np.generic | np.dtype | None
        ):  # it may hold a stand-in, or be changed
            raise Untraceable
        return leaf

    arguments = [each if type(each) is int else mapped(replaced, each) for each in arguments]
    options = options and mapped(replaced, options)
    thread, results = get_ident(), list[Result]()
    outer = traces.get(thread)
    try:
        traces[thread] = stand_in
        returned = mapped(described, function(*arguments, **options))
    finally:
        stand_in.queue.is_open = False
        if outer is None:
            del traces[thread]
        else:
            traces[thread] = outer
    builder = stand_in.queue.builder
    # Shared scratch would hold an earlier step's values where checked mode promises poison.
    kept = [each.number for each in builder.allocated] if device.checked else [each.slot for each in results]
    steps, allocated, numbers = _with_shared_scratch(builder, kept)
    for each in results if numbers else ():
        each.slot = numbers[each.slot]
    return Traced(Plan(steps, stand_in.info, allocated), returned, inputs, stand_in.numbers)


def _with_shared_scratch(builder: Builder, results: Collection[int]) -> tuple[list[Step], list[Slot], list[int]]:
    """Give scratch the slot of earlier scratch that no later step uses. Also gives the slots' new numbers, if any."""
    if len(builder.allocated) - len(results) < 2:
        return builder.steps, builder.allocated, []
    sizes = {
        each.number: each.spec.nbytes
        for each in builder.allocated
        if each.spec.nbytes >= SHARED_SCRATCH_BYTES
        and each.spec.layout in (CONTIGUOUS, CHANNELS_LAST)
        and each.number not in results
    }
    if len(sizes) < 2:
        return builder.steps, builder.allocated, []
    firsts, lasts = dict[int, int](), dict[int, int]()
    for at, step in enumerate(builder.steps):
        for slot in sizes.keys() & step.slots:
            firsts.setdefault(slot, at)
            lasts[slot] = at
        if step.extras is not None:  # what has an address, or is filled before the first step, keeps its own
            for slot in (*step.native, *(slot for slot, _ in step.extras.blocks)):
                sizes.pop(slot, None)
    owners, ends = dict[int, int](), dict[int, int]()  # each owner with the last step that needs it so far
    for slot, first in firsts.items():
        if slot in sizes:
            free = [owner for owner, end in ends.items() if end < first]
            owner = min(free, key=lambda each: abs(sizes[each] - sizes[slot]), default=slot)
            owners[slot], ends[owner], sizes[owner] = owner, lasts[slot], max(sizes[owner], sizes[slot])
    if len(ends) == len(owners):
        return builder.steps, builder.allocated, []
    numbers, allocated, specs = (
        list(range(builder.inputs + len(builder.allocated))),
        list[Slot](),
        dict[int, TensorSpec](),
    )
    for each in builder.allocated:
        owner = owners.get(each.number, each.number)
        if owner not in specs or each.spec.nbytes > specs[owner].nbytes:
            specs[owner] = each.spec
    for owner, spec in specs.items():
        allocated.append(Slot(builder.inputs + len(allocated), spec))
        numbers[owner] = allocated[-1].number
    numbers = [numbers[owners.get(slot, slot)] for slot in range(len(numbers))]
    return renumbered(builder.steps, numbers), allocated, numbers

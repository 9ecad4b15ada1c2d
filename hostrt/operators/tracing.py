"""Running an operator's function on stand-ins for its tensors, which gathers its dispatches into one plan."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import get_ident
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from hostrt.backends.protocol import Step
from hostrt.errors import ArgumentError, Error
from hostrt.operators.trees import leaves, mapped, unchanged
from hostrt.registry import Buffer
from hostrt.runtime import Device, Tensor, Texture, default_device
from hostrt.runtime.binding.arrays import uploaded, variant_for
from hostrt.runtime.binding.dispatch import Dispatch
from hostrt.runtime.binding.elements import dtype_for
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.guard import Untraceable, traces
from hostrt.runtime.plan import Builder, Plan, Role, renumbered
from hostrt.runtime.plan_cache import PlanCache
from hostrt.runtime.queue import READING, Observer, Run
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, TensorSpec

# Sharing smaller scratch would save little, and could make independent steps wait for each other.
SHARED_SCRATCH_BYTES = 2**16


class Conversion(BaseException):
    """A kernel needs one of the caller's host arrays in another dtype, or with None as the values of scalars.

    If it needs a Texture, `upload` makes that of the array.
    """

    def __init__(self, role: int, dtype: np.dtype[Any] | None, upload: Callable[[Any], Texture] | None = None) -> None:
        self.role, self.dtype, self.upload = role, dtype, upload


@dataclass(slots=True)
class Result:
    """A tensor that an operator returns, as a part of a role."""

    kind: Any
    role: int
    spec: TensorSpec
    offset: int | None
    rebuilt_from: ClassVar = ("kind", "role", "spec", "offset")


class Traced(NamedTuple):
    """An operator's plan for one kind of call, and what it returns."""

    plan: Plan
    results: Any
    written: list[int]  # the inputs that it writes
    only: Result | None  # its result, if that is one new Tensor, as most are

    def returned(self, device: Any, tensors: Sequence[Any], storages: Sequence[Any]) -> Any:
        if (only := self.only) is not None:
            return Tensor(device, storages[only.role], only.spec, only.offset)

        def made(leaf: Any) -> Any:
            if type(leaf) is not Result:
                return leaf
            is_input = leaf.role < len(tensors)
            if leaf.kind is Texture:
                is_same = is_input and tensors[leaf.role].spec == leaf.spec
                return tensors[leaf.role] if is_same else Texture(device, storages[leaf.role], leaf.spec)
            spec, offset, start = leaf.spec, leaf.offset, tensors[leaf.role].offset if is_input else None
            if start is not None and spec.walk:
                spec = spec._replace(walk=(start + spec.walk[0], *spec.walk[1:]))
            elif start is not None:
                offset = start + (offset or 0)
            return Tensor(device, storages[leaf.role], spec, offset)

        return mapped(made, self.results)


class _Queue:
    """Stands for a device's queue. Its storages are the roles of a plan."""

    def __init__(self, name: str, builder: Builder) -> None:
        self.name, self.builder, self.is_open = name, builder, True
        self.observers: list[Observer] = []

    def watch(self, observer: Observer) -> None:
        self.observers.append(observer)

    def allocate(self, spec: TensorSpec) -> Role:
        return self._open().allocate(spec)

    def run(self, plan: Plan, storages: list[Any]) -> None:
        self._open().include(plan, storages)
        for observer in self.observers:
            observer.started(Run(plan, storages, self.download))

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

    def __init__(self, name: str, real: Device, plans: PlanCache, inputs: int, loose: Collection[int]) -> None:
        self.real, self.plans, self.info, self.loose = real, plans, plans.info, loose
        self.queue = _Queue(name, Builder(plans, inputs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __repr__(self) -> str:
        return f"<stand-in for {self.real!r}>"

    def run_kernel(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool
    ) -> tuple[Dispatch, Plan, list[Any]]:
        try:
            return super().run_kernel(kernel, threads, arguments, allocates)
        except ArgumentError:
            if self.loose:
                self._convert(kernel, flattened(arguments))
            raise

    def _convert(self, kernel: Any, arguments: Mapping[str, Any]) -> None:
        """Ask for a host array in the type that `Device.call` would give it."""
        own = {name: each for name, each in arguments.items() if type(each) is Tensor and each.device is self}
        roles = {name: each.storage for name, each in own.items() if is_host_array(each)}
        arrays = {name: np.empty(0, role.dtype) for name, role in roles.items()}
        chosen = with_lists(variant_for(self, kernel, arguments, arrays), arguments)[0] if arrays else kernel
        for name, array in arrays.items():
            if not isinstance(argument := chosen.arguments.get(name), Buffer):
                if argument or array.dtype.names:  # a struct's members are the arguments
                    raise Conversion(roles[name].number, None)
                continue
            if argument.is_texture:
                raise Conversion(roles[name].number, None, partial(uploaded, self.real, chosen, argument))
            if (dtype := dtype_for(chosen, argument, array)) != array.dtype:
                raise Conversion(roles[name].number, dtype)


def is_host_array(tensor: Tensor) -> bool:
    """Whether it is the stand-in of an array of the caller's, which a Conversion can give another dtype."""
    device, role = tensor.device, tensor.storage
    return isinstance(device, Trace) and role.number in device.loose and role.dtype == tensor.dtype


def current_device() -> Any:
    """For a call with no tensor: the stand-in of the operator that this thread traces, or else the default device."""
    return traces.get(get_ident()) or default_device()


def trace(
    function: Callable[..., Any],
    device: Device,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    loose: Collection[int] = (),
    plans: PlanCache | None = None,
) -> Traced:
    """Of the arguments' tensors, those at the `loose` places are host arrays that may be converted.

    Raises Untraceable or Conversion.
    """
    name, roles = getattr(function, "__name__", "operator"), count()
    inputs = sum(type(each) in (Tensor, Texture) for each in leaves((arguments, options)))
    stand_in = Trace(name, device, device.plans if plans is None else plans, inputs, loose)

    def replaced(leaf: Any) -> Any:
        if (kind := type(leaf)) is Tensor or kind is Texture:
            return kind(stand_in, Role(next(roles), leaf.spec), leaf.spec)
        return leaf

    def described(leaf: Any) -> Any:
        if (kind := type(leaf)) is Tensor or kind is Texture:
            if leaf.device is not stand_in:
                raise Untraceable
            results.append(Result(kind, leaf.storage.number, leaf.spec, leaf.offset))
            return results[-1]
        if not isinstance(leaf, str | int | float | np.generic | np.dtype | None):
            raise Untraceable  # it may hold a stand-in, or be changed
        return leaf

    arguments, options = mapped(replaced, (arguments, options))
    thread, results = get_ident(), list[Result]()
    outer = traces.get(thread)
    try:
        traces[thread] = stand_in
        with unchanged(name, arguments, options):
            returned = mapped(described, function(*arguments, **options))
    finally:
        stand_in.queue.is_open = False
        if outer is None:
            del traces[thread]
        else:
            traces[thread] = outer
    builder = stand_in.queue.builder
    # Shared scratch would hold an earlier step's values where checked mode promises poison.
    kept = [each.number for each in builder.allocated] if device.checked else [each.role for each in results]
    steps, allocated, numbers = _with_shared_scratch(builder, kept)
    for each in results if numbers else ():
        each.role = numbers[each.role]
    outputs = [allocated[each.role - inputs] for each in results if each.role >= inputs]
    plan = Plan(steps, stand_in.info, allocated, outputs)
    is_single = type(returned) is Result and returned.kind is Tensor and returned.role >= inputs
    written = sorted(role for role in plan.written if role < inputs)
    return Traced(plan, returned, written, returned if is_single else None)


def _with_shared_scratch(builder: Builder, results: Collection[int]) -> tuple[list[Step], list[Role], list[int]]:
    """Give scratch the role of earlier scratch that no later step uses. Also gives the roles' new numbers, if any."""
    sizes = {
        each.number: each.spec.nbytes
        for each in builder.allocated
        if each.spec.layout in (CONTIGUOUS, CHANNELS_LAST) and each.number not in results
    }
    firsts, lasts = dict[int, int](), dict[int, int]()
    for at, step in enumerate(builder.steps):
        for role in sizes.keys() & step.roles:
            firsts.setdefault(role, at)
            lasts[role] = at
        if step.extras is not None:  # what has an address, or is filled before the first step, keeps its own
            for role in (*step.native, *(role for role, _ in step.extras.blocks)):
                sizes.pop(role, None)
    owners, ends = dict[int, int](), dict[int, int]()  # each owner with the last step that needs it so far
    for role, first in firsts.items():
        if role in sizes:
            free = [owner for owner, end in ends.items() if end < first]
            free = [each for each in free if sizes[role] >= SHARED_SCRATCH_BYTES <= sizes[each]]
            owner = min(free, key=lambda each: abs(sizes[each] - sizes[role]), default=role)
            owners[role], ends[owner], sizes[owner] = owner, lasts[role], max(sizes[owner], sizes[role])
    if len(ends) == len(owners):
        return builder.steps, builder.allocated, []
    specs = dict[int, TensorSpec]()
    for each in builder.allocated:
        owner = owners.get(each.number, each.number)
        if owner not in specs or each.spec.nbytes > specs[owner].nbytes:
            specs[owner] = each.spec
    places = {owner: number for number, owner in enumerate([*range(builder.inputs), *specs])}
    allocated = [Role(places[owner], spec) for owner, spec in specs.items()]
    numbers = [places[owners.get(role, role)] for role in range(builder.inputs + len(builder.allocated))]
    return renumbered(builder.steps, numbers), allocated, numbers

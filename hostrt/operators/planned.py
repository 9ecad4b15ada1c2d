"""Running an operator's function on the Tensors of one device, by a plan that is kept for later calls."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from hostrt.operators.tracing import Number, Trace, Traced, ValueNeeded, trace
from hostrt.operators.trees import key_of
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.device import chosen_device
from hostrt.runtime.guard import Untraceable
from hostrt.runtime.plan import Plan
from hostrt.runtime.views import on_views, overlap

_NUMBERS = (int, float, bool)
# Kept in place of the plan of a function that is simply run at each call.
_EAGER: Any = "eager"
# A plan only pays if its call comes again. So once an operator has needed this many, it runs a call with new sizes as
# it is, and traces the second. Not if it writes an argument, since a late refusal would leave that half changed; nor
# for large tensors, whose scratch a plan shares, and beside which tracing costs nothing.
SHAPES_TRACED_AT_ONCE, MAX_UNTRACED_BYTES = 16, 2**26
_SEEN: Any = "seen"
_NBYTES = attrgetter("spec.nbytes")
_NONE = frozenset[int]()


@dataclass(slots=True)
class _Family:
    """Calls that differ only in their numbers. `traced` serves those that differ only in the `varying` ones."""

    keys: list[Hashable]  # of the last call's arguments
    varying: frozenset[int]
    needed: frozenset[int]  # the positions of those whose values the plan depends on
    traced: Traced | None = None
    latest: tuple[list[Hashable], Plan] | None = None


def planned(
    function: Callable[..., Any],
    route: Callable[[Sequence[Any], Mapping[str, Any], list[Any]], Any],
    checks_lists: Callable[..., bool],
) -> Callable[..., Any]:
    """The operator. It hands `route` every call whose data is not all on one device, or for which `checks_lists`.

    With the arguments, `route` gets their Tensors and all else that has no key.
    """
    shapes_traced = 0.0

    def call(*arguments: Any, **options: Any) -> Any:
        nonlocal shapes_traced
        keys: list[Hashable] = []
        tensors: list[Any] = []
        for value in (*arguments, *options.values()) if options else arguments:  # inline, as this is every call's path
            if (kind := type(value)) is Tensor:
                tensors.append(value)
                keys.append(value.spec)
            elif kind is int or value is None:
                keys.append(value)
            elif kind is Number:
                return function(*arguments, **options)
            else:
                keys.append(key_of(value, tensors))
        device, storages, has_views = None, [], False
        for tensor in tensors:
            if (kind := type(tensor)) is not Tensor and kind is not Texture:
                return route(arguments, options, tensors)
            if tensor.device is not device:
                if device is not None:
                    return route(arguments, options, tensors)
                device = tensor.device
            if tensor.offset is not None:
                has_views = True
            storages.append(tensor.storage)
        if device is None:
            return route(arguments, options, tensors)
        traced = device.plans.get(key := (function, *options, None, *keys))
        if type(traced) is Traced and not (has_views or traced.written):
            device.queue.run(traced.plan, storages)
            if (only := traced.only) is not None:
                return Tensor(device, storages[only.slot], only.spec, only.offset)
            return traced.returned(device, tensors, storages)
        if traced is not None:
            return run(function, device, arguments, options, keys, tensors)
        if checks_lists(arguments, options):
            return route(arguments, options, tensors)
        if shapes_traced >= SHAPES_TRACED_AT_ONCE and sum(map(_NBYTES, tensors)) <= MAX_UNTRACED_BYTES:
            device.plans.keep(key, _SEEN)
            return eagerly(function, device, arguments, options)
        results = run(function, device, arguments, options, keys, tensors)
        if type(traced := device.plans.get(key)) is Traced:
            shapes_traced = -math.inf if traced.written else shapes_traced + 1
        return results

    return call


def run(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    keys: list[Hashable] | None,
    tensors: Sequence[Any],
) -> Any:
    """`keys` are those of the arguments, or None if one has none."""
    found = None if type(device) is Trace else plan_of(function, device, arguments, options, keys, len(tensors))
    if found is None:
        return eagerly(function, device, arguments, options)
    traced, plan = found
    storages = [each.storage for each in tensors]
    if traced.written and len(set(map(id, storages))) < len(storages):
        for slot in traced.written:  # whose overlaps only each dispatch can judge
            if any(overlap(tensors[slot], other) for at, other in enumerate(tensors) if at != slot):
                return eagerly(function, device, arguments, options)
    device.queue.run(on_views(device.plans, plan, tensors), storages)
    if (only := traced.only) is not None:
        return Tensor(device, storages[only.slot], only.spec, only.offset)
    return traced.returned(device, tensors, storages)


def eagerly(function: Callable[..., Any], device: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call the function itself. As in a trace, its kernels that are given no tensor run on the operator's device."""
    if type(device) is Trace:
        return function(*arguments, **options)
    context = copy_context()  # which is quicker than `as_default`
    context.run(chosen_device.set, device)
    return context.run(function, *arguments, **options)


def plan_of(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    keys: list[Hashable] | None,
    inputs: int,
    loose: Collection[int] = (),
) -> tuple[Traced, Plan] | None:
    """None if the function uses more of the device than its arguments, so that no plan could stand for it."""
    plans, key, family = device.plans, (function, *options, None, *(keys or ())), None
    if keys is None or (traced := plans.get(key)) is _SEEN:
        traced = None
    if traced is None and keys is not None:
        values = (*arguments, *options.values())
        kinds = [type(value) if type(value) in _NUMBERS else own for value, own in zip(values, keys, strict=True)]
        if kinds != keys and (family := plans.get(kin := (_Family, function, *options, None, *kinds))) is None:
            plans.keep(kin, _Family(keys, _NONE, _NONE))
        elif family is not None:
            changed = {at for at, own in enumerate(keys) if own != family.keys[at]}
            if (general := family.traced) is not None and changed <= family.varying:
                if (latest := family.latest) is None or latest[0] != keys:
                    latest = family.latest = keys, general.with_numbers(values)
                return general, latest[1]
    if traced is None:
        try:
            traced = trace(function, device, inputs, arguments, options, loose)
        except Untraceable:
            traced = _EAGER
        if keys is not None:
            plans.keep(key, traced)
        if family is not None and keys is not None:
            new = _Family(keys, (family.varying | changed) - family.needed, family.needed)
            if new.varying and changed.isdisjoint(new.needed) and traced is not _EAGER:
                _generalize(new, traced, function, device, inputs, arguments, options)
            plans.keep(kin, new)
    return None if traced is _EAGER else (traced, traced.plan)


def _generalize(
    family: _Family,
    exact: Traced,
    function: Callable[..., Any],
    device: Any,
    inputs: int,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
) -> None:
    """Trace again with Numbers for the arguments that vary, leaving out each whose value turns out to be needed."""
    while family.varying:
        values = [
            Number(at, each) if at in family.varying else each
            for at, each in enumerate((*arguments, *options.values()))
        ]
        needed = set(family.varying)
        with suppress(Exception, Untraceable):
            try:
                traced = trace(
                    function,
                    device,
                    inputs,
                    values[: len(arguments)],
                    dict(zip(options, values[len(arguments) :], strict=True)),
                )
            except ValueNeeded as use:
                needed = {use.position}
            else:
                if (traced.plan.steps, traced.results) == (exact.plan.steps, exact.results):
                    family.traced = traced
                    return
        family.varying -= needed
        family.needed |= needed

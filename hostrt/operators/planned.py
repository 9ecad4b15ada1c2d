"""Running an operator's function on the Tensors of one device, by a plan that is kept for later calls."""

import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import get_ident
from types import FrameType
from typing import Any

from hostrt.operators.kinds import is_foreign
from hostrt.operators.packing import as_it_lies
from hostrt.operators.tracing import Traced, trace
from hostrt.operators.trees import key_of, leaves, mapped
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.families import describe, with_numbers
from hostrt.runtime.guard import Untraceable, traces
from hostrt.runtime.plan_cache import PlanCache
from hostrt.runtime.spec import TensorSpec
from hostrt.runtime.views import on_views, overlap

# Kept in place of the plan of a function that is simply run at each call.
_EAGER: Any = "eager"
# An operator's second set of numbers gets a formula.
PATIENCE = 2


def planned(
    function: Callable[..., Any],
    route: Callable[[Sequence[Any], Mapping[str, Any], list[Any]], Any],
    checks_lists: Callable[..., bool],
    is_strided: bool,
) -> Callable[..., Any]:
    """The operator. It hands `route` every call whose data is not all on one device, or for which `checks_lists`.

    With the arguments, `route` gets their Tensors and all else that has no key.
    """

    def call(*arguments: Any, **options: Any) -> Any:
        if traces and get_ident() in traces:
            if checks_lists(arguments, options) or any(map(is_foreign, leaves((arguments, options)))):
                raise Untraceable
            return function(*arguments, **options)
        keys: list[Hashable] = [function, *options, None] if options else [function, None]
        tensors: list[Any] = []
        for value in (*arguments, *options.values()) if options else arguments:  # inline, as this is every call's path
            if (kind := type(value)) is Tensor:
                tensors.append(value)
                keys.append(value.spec)
            elif kind is int or value is None:
                keys.append(value)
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
        traced = device.plans.get(key := tuple(keys))
        if type(traced) is Traced and not (has_views or traced.written):
            device.queue.run(traced.plan, storages)
            if (only := traced.only) is not None:  # as `returned` starts, with one call less
                return Tensor(device, storages[only.role], only.spec, only.offset)
            return traced.returned(device, tensors, storages)
        if traced is None and checks_lists(arguments, options):
            return route(arguments, options, tensors)
        if is_strided and has_views and any(as_it_lies(each) is not each for each in tensors):
            return call(*mapped(as_it_lies, arguments), **mapped(as_it_lies, options))
        return run(function, device, arguments, options, key, tensors)

    return call


def run(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    key: Hashable | None,
    tensors: Sequence[Any],
) -> Any:
    """`key` is that of the whole call, or None if an argument has none."""
    if (traced := plan_of(function, device, arguments, options, key, len(tensors))) is None:
        return eagerly(function, device, arguments, options)
    storages = [each.storage for each in tensors]
    if traced.written and len(set(map(id, storages))) < len(storages):
        for role in traced.written:  # whose overlaps only each dispatch can judge
            if any(overlap(tensors[role], other) for at, other in enumerate(tensors) if at != role):
                return eagerly(function, device, arguments, options)
    device.queue.run(on_views(device.plans, traced.plan, tensors), storages)
    return traced.returned(device, tensors, storages)


def eagerly(function: Callable[..., Any], device: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call the function itself. As in a trace, its kernels that are given no tensor run on the operator's device."""
    with device.as_default():
        return function(*arguments, **options)


def plan_of(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    key: Hashable | None,
    inputs: int,
    loose: Collection[int] = (),
) -> Traced | None:
    """None if no plan could stand for the call: it has no key, or uses more of the device than its arguments."""
    plans: PlanCache = device.plans
    if (traced := _EAGER if key is None else plans.get(key)) is not None:
        return None if traced is _EAGER else traced
    values = (*arguments, *options.values())
    numbers: list[Any] = []
    tensors: list[Any] = []
    kinds: list[Any] = [function, *options, None]
    describe(values, kinds, numbers, tensors, _key_of)
    if found := (family := plans.family(tuple(kinds), PATIENCE)).find(numbers):
        plans.keep(key, traced := Traced(found[0], found[1], inputs))
        return traced

    def plan_anew(symbols: Iterator[Any]) -> list[Any]:
        given = with_numbers(values, symbols, _placed)
        named = dict(zip(options, given[len(arguments) :], strict=True))
        with _refusing_type():
            traced = trace(function, device, inputs, given[: len(arguments)], named, plans=plans.uncached())
        return [traced.plan, traced.results]

    try:
        traced = trace(function, device, inputs, arguments, options, loose)
    except Untraceable:
        plans.keep(key, _EAGER)
        return None
    plans.keep(key, traced)
    family.add(numbers, [traced.plan, traced.results], plan_anew)
    return traced


@contextmanager
def _refusing_type() -> Iterator[None]:
    """Give no formula if any user's code that runs has the name `type`, which tells a Symbol from its number unseen."""
    packages, debugger = set[str](), sys.gettrace()

    def note(frame: FrameType, *_: object) -> None:
        if "type" in frame.f_code.co_names:
            packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])

    try:
        sys.settrace(note)
        yield
    finally:
        sys.settrace(debugger)
    if packages - sys.stdlib_module_names - {"hostrt", "numpy"}:
        raise Untraceable


def _key_of(value: Any) -> Any:
    return key_of(value, [])


def _placed(like: Any, spec: TensorSpec, _: int | None) -> Any:
    return type(like)(None, None, spec)

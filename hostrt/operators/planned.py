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
from hostrt.runtime.views import on_views, overlap

# Kept in place of the plan of a function that is simply run at each call.
_EAGER: Any = "eager"
_FLOAT: Any = float  # in a key, in place of any but zero
# An operator's second set of numbers gets a formula.
PATIENCE = 2
# The plans that are kept for one set of sizes.
MAX_FLOATS = 16


def planned(
    function: Callable[..., Any],
    route: Callable[[Sequence[Any], Mapping[str, Any], list[Any], Hashable], Any],
    checks_lists: Callable[..., bool],
    is_strided: bool,
) -> Callable[..., Any]:
    """The operator. It hands `route` every call whose data is not all on one device, or for which `checks_lists`.

    With the arguments, `route` gets their Tensors and all else that has no key, and then the key of the rest.
    """

    def call(*arguments: Any, **options: Any) -> Any:
        if traces and get_ident() in traces:
            if checks_lists(arguments, options) or any(map(is_foreign, leaves((arguments, options)))):
                raise Untraceable
            return function(*arguments, **options)
        keys: list[Hashable] = [function, *options, None] if options else [function, None]
        tensors: list[Any] = []
        floats: tuple[float, ...] = ()
        device, storages, has_views = None, [], False
        for value in (*arguments, *options.values()) if options else arguments:  # inline, as this is every call's path
            if (kind := type(value)) is int:
                keys.append(value)
            elif kind is Tensor:
                tensors.append(value)
                keys.append(value.spec)
                if value.offset is None and (device is None or value.device is device):
                    device = value.device
                    storages.append(value.storage)
            elif kind is float and value:  # as a key, 0.0 would equal -0.0
                floats += (value,)
                keys.append(_FLOAT)
            else:
                keys.append(value if value is None else key_of(value, tensors))
        if device is None or len(storages) < len(tensors):  # not all are whole Tensors of one device
            device, storages = None, []
            for tensor in tensors:
                if type(tensor) not in (Tensor, Texture) or (device is not None and tensor.device is not device):
                    return route(arguments, options, tensors, (floats, *keys))
                if tensor.offset is not None:
                    if is_strided and as_it_lies(tensor) is not tensor:
                        return call(*mapped(as_it_lies, arguments), **mapped(as_it_lies, options))
                    has_views = True
                device = tensor.device
                storages.append(tensor.storage)
            if device is None:
                return route(arguments, options, tensors, (floats, *keys))
        if (alike := device.plans.get(key := tuple(keys))) is None:
            device.plans.keep(key, alike := Alike(device.plans, function, arguments, options))
        if (traced := alike.known.get(floats) or alike.find(floats)) is None:
            if checks_lists(arguments, options):
                return route(arguments, options, tensors, (floats, *keys))
            traced = alike.traced(device, arguments, options)
        if has_views or traced is _EAGER or (traced.written and len(set(storages)) < len(storages)):
            return run(function, device, arguments, options, None if traced is _EAGER else traced, tensors)
        device.queue.run(traced.plan, storages)
        if (only := traced.only) is not None:  # as `returned` starts, with one call less
            return Tensor(device, storages[only.role], only.spec, only.offset)
        return traced.returned(device, tensors, storages)

    return call


def run(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    traced: Traced | None,
    tensors: Sequence[Any],
) -> Any:
    """By the call's plan, or else by the function, whose kernels that are given no tensor run on this device too."""
    if traced is not None:
        storages = [each.storage for each in tensors]
        shared = traced.written if traced.written and len(set(storages)) < len(storages) else ()
        for role in shared:  # whose overlaps only each dispatch can judge
            if any(overlap(tensors[role], other) for at, other in enumerate(tensors) if at != role):
                break
        else:
            device.queue.run(on_views(device.plans, traced.plan, tensors), storages)
            return traced.returned(device, tensors, storages)
    with device.as_default():
        return function(*arguments, **options)


def plan_of(
    function: Callable[..., Any],
    device: Any,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    loose: Collection[int] | None = (),
) -> Traced | None:
    """None if no plan could stand for the call: it has no key, or uses more of the device than its arguments.

    `loose` is as `trace` takes it. With None, only a plan that needs no trace is given.
    """
    values, found = (*arguments, *options.values()), list[Any]()
    floats = tuple(each for each in values if type(each) is float and each)
    keys = [_FLOAT if type(each) is float and each else key_of(each, found) for each in values]
    if not all(type(each) in (Tensor, Texture) for each in found):
        return None
    if (alike := device.plans.get(key := (function, *options, None, *keys))) is None:
        device.plans.keep(key, alike := Alike(device.plans, function, arguments, options))
    if (traced := alike.known.get(floats) or alike.find(floats)) is None and loose is not None:
        traced = alike.traced(device, arguments, options, loose)
    return None if traced is _EAGER else traced


class Alike:
    """The calls of an operator that differ only in the arguments that are floats."""

    __slots__ = ("_family", "_function", "_numbers", "_places", "known")

    def __init__(
        self, plans: PlanCache, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.known: dict[tuple[float, ...], Any] = {}
        self._numbers: list[Any] = []
        self._places: list[int] = []  # of the floats, among those
        kinds: list[Any] = [function, *options, None]
        for value in (*arguments, *options.values()):
            if type(value) is float and value:
                self._places.append(len(self._numbers))
            describe((value,), kinds, self._numbers, [], _key_of)
        self._function, self._family = function, plans.family(tuple(kinds), PATIENCE)

    def find(self, floats: tuple[float, ...]) -> Traced | None:
        """By a formula, or as an earlier call was planned."""
        numbers = self._numbers.copy()
        for at, place in enumerate(self._places):
            numbers[place] = floats[at]
        if (found := self._family.find(numbers)) is None:
            return None
        if len(self.known) >= MAX_FLOATS:
            self.known.clear()
        traced = self.known[floats] = Traced(*found)
        return traced

    def traced(
        self, device: Any, arguments: Sequence[Any], options: Mapping[str, Any], loose: Collection[int] = ()
    ) -> Any:
        values, numbers = (*arguments, *options.values()), list[Any]()
        describe(values, [], numbers, [], _key_of)

        def plan_anew(symbols: Iterator[Any]) -> list[Any]:
            given = with_numbers(values, symbols, lambda like, spec, _: type(like)(None, None, spec))
            named, plans = dict(zip(options, given[len(arguments) :], strict=True)), device.plans.uncached()
            with _refusing_type():
                return [*trace(self._function, device, given[: len(arguments)], named, plans=plans)]

        try:
            traced = trace(self._function, device, arguments, options, loose)
            self._family.add(numbers, [*traced], plan_anew)
        except Untraceable:
            traced = _EAGER
        if len(self.known) >= MAX_FLOATS:
            self.known.clear()
        self.known[tuple(numbers[place] for place in self._places)] = traced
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

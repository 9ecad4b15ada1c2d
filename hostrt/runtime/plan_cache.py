"""A device's plans, found by what they were made from."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Sampler, Step
from hostrt.errors import ArgumentError, DeviceError
from hostrt.registry import Kernel, Registry
from hostrt.runtime.binding.aliasing import ALIASED
from hostrt.runtime.binding.dispatch import Dispatch, choose_kernel, plan_dispatch
from hostrt.runtime.binding.names import flattened, holds_arguments
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.families import Family, describe, with_numbers
from hostrt.runtime.plan import Builder, Plan, Role
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tuning.lookup import rivals_of, stored_winner
from hostrt.runtime.variable import Variable
from hostrt.runtime.views import with_view_ranges

MAX_PLANS, MAX_FAMILIES = 4096, 1024
# A dispatch's third set of numbers gets a formula. By then an operator that makes it has one of its own.
PATIENCE = 3
MAX_KEYED_ARRAY_BYTES, _NO_KEY = 2**16, object()
# A dispatch of some kind, the plan of this one, and its inputs: the tensors among its arguments, and then its threads.
Planned = tuple[Dispatch, Plan, list[Any]]


class PlanCache:
    def __init__(self, info: DeviceInfo, registry: Registry | None, *, uses_winners: bool = True) -> None:
        self.info, self.registry, self._uses_winners = info, registry, uses_winners
        self._plans: dict[Hashable, Any] = {}
        self._families: dict[Hashable, tuple[Family, object]] = {}
        self.get = self._plans.get

    def __len__(self) -> int:
        return len(self._plans) + len(self._families)

    def clear(self) -> None:
        self._plans.clear()
        self._families.clear()

    def keep(self, key: Hashable, value: Any) -> None:
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        self._plans[key] = value

    def family(self, key: Hashable, patience: int, owner: object = None) -> Family:
        """`owner` is kept with it, so that its id may be part of the key."""
        if (known := self._families.get(key)) is None:
            if len(self._families) >= MAX_FAMILIES:
                self._families.clear()
            known = self._families[key] = Family(patience), owner
        return known[0]

    def untuned(self) -> "PlanCache":
        """An empty one, whose dispatches take no notice of the tuner's winners."""
        return PlanCache(self.info, self.registry, uses_winners=False)

    def uncached(self) -> "PlanCache":
        """One that plans each dispatch anew, as those with Symbols must be."""
        return _Uncached(self.info, self.registry, uses_winners=self._uses_winners)

    def for_dispatch(self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool = False) -> Planned:
        key: list[Any] = [kernel if type(kernel) is str else id(kernel), allocates, *arguments]
        numbers: list[Any] = []
        tensors: list[Any] = []
        given = arguments.values() if threads is None else (*arguments.values(), threads)
        describe(given, key, numbers, tensors, _key_of)
        if (known := self._families.get(whole := tuple(key))) and (found := known[0].find(numbers)):
            return found[1], found[0], tensors
        if any(map(holds_arguments, arguments.values())):
            return self.for_dispatch(kernel, threads, flattened(arguments), allocates)
        if any(each is _NO_KEY for each in whole):
            return self.planned_anew(kernel, threads, arguments, allocates)

        def plan_anew(symbols: Iterator[Any]) -> list[Any]:
            every = *arguments.values(), threads
            *values, own = (with_numbers(each, symbols, lambda _, *place: Role(0, *place)) for each in every)
            named = dict(zip(arguments, values, strict=True))
            return [self.uncached().for_dispatch(kernel, own, named, allocates)[1], dispatch]

        dispatch, plan, _ = self.planned_anew(kernel, threads, arguments, allocates)
        self.family(whole, PATIENCE, kernel).add(numbers, [plan, dispatch], plan_anew)
        return dispatch, plan, tensors

    def planned_anew(self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool = False) -> Planned:
        if not isinstance(kernel, (str, Kernel)):
            raise ArgumentError(f"dispatch: kernel must be a name or a Kernel, got {type(kernel).__name__}")
        arguments = flattened(arguments)
        given = *arguments.values(), threads
        tensors = [each for each in given if isinstance(each, Shaped)]
        roles = (Role(number, tensor.spec) for number, tensor in enumerate(tensors))
        *values, threads = (next(roles) if isinstance(each, Shaped) else each for each in given)
        named = dict(zip(arguments, values, strict=True))
        for name, first in arguments.get(ALIASED, ()):
            named[name] = Role(named[first].number, named[name].spec)
        dispatch = self._dispatch(kernel, threads, named, len(tensors), allocates)
        plan, copied = with_view_ranges(self.info, dispatch.plan, tensors)
        if not copied:
            plan.binds_views = True
        return dispatch, dispatch.plan if copied else plan, tensors

    def registry_with(self, name: str) -> Registry:
        """Where a kernel's name is looked up."""
        own = self.registry
        if own is not None and name in own:
            return own
        if own is None or name in Registry.builtin():
            return Registry.builtin()
        return Registry([*own, *Registry.builtin()])  # for its suggestions

    def _dispatch(
        self, kernel: str | Kernel, threads: Any, arguments: Mapping[str, Any], inputs: int, allocates: bool
    ) -> Dispatch:
        registry = None
        if isinstance(kernel, str):
            kernel = choose_kernel(registry := self.registry_with(kernel), kernel, self.info, arguments)
        rivals = rivals_of(kernel, registry, arguments) if self._uses_winners else None
        if rivals and (winner := stored_winner(self.info, rivals, threads, arguments)):
            with suppress(ArgumentError, DeviceError):
                return plan_dispatch(Builder(self, inputs), winner[0], threads, winner[1], allocates=allocates)
        return plan_dispatch(Builder(self, inputs), kernel, threads, arguments, allocates=allocates)


class _Uncached(PlanCache):
    for_dispatch = PlanCache.planned_anew


_plans_for_copies = lru_cache(maxsize=16)(PlanCache)


def _key_of(value: Any) -> Hashable:
    if type(value) in (str, Sampler, Variable):
        return repr(value)
    is_small = (type(value) is np.ndarray or isinstance(value, np.generic)) and value.nbytes <= MAX_KEYED_ARRAY_BYTES
    return (value.dtype, value.shape, value.tobytes()) if is_small and not value.dtype.hasobject else _NO_KEY


def word_copy(info: DeviceInfo, count: int) -> Step:
    builder = Builder(_plans_for_copies(info, None), 2)
    add_copy(builder, Place(0), Place(1), 4 * count)
    return builder.steps[0]

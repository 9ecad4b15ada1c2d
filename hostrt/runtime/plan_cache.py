"""A device's plans, found by what they were made from."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Sampler, Step
from hostrt.errors import ArgumentError, DeviceError
from hostrt.registry import Kernel, Registry
from hostrt.runtime.binding.dispatch import Dispatch, choose_kernel, plan_dispatch
from hostrt.runtime.binding.names import flattened, holds_arguments
from hostrt.runtime.binding.shortcut import DOUBTS, Shortcut, kinds_of, shortcut_for
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.plan import Builder, Plan, Slot
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tuning.lookup import rivals_of, stored_winner, winners_of
from hostrt.runtime.variable import Variable

MAX_PLANS = 4096
MAX_KEYED_ARRAY_BYTES = 2**16
_NUMBERS = frozenset({int, float, bool})


class PlanCache:
    """Options are told apart by their repr, since 2, 2.0 and True are equal as keys."""

    def __init__(self, info: DeviceInfo, registry: Registry | None, *, uses_winners: bool = True) -> None:
        self.info, self.registry, self._uses_winners = info, registry, uses_winners
        self._plans: dict[Hashable, Any] = {}
        self.get = self._plans.get
        # By a kernel and the names of its arguments: what tells their kinds apart, and the shortcut for each.
        self._shortcuts: dict[Hashable, tuple[Callable[..., Hashable], dict[Hashable, Shortcut | None], object]] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def clear(self) -> None:
        self._plans.clear()
        self._shortcuts.clear()

    def keep(self, key: Hashable, value: Any) -> None:
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        self._plans[key] = value

    def untuned(self) -> "PlanCache":
        """An empty one, whose dispatches take no notice of the tuner's winners."""
        return PlanCache(self.info, self.registry, uses_winners=False)

    def for_dispatch(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool = False
    ) -> tuple[Dispatch, Plan, list[Any]]:
        """A dispatch of this kind, this one's plan, and its inputs: the tensors among the arguments and `threads`."""
        if known := self._shortcuts.get((kernel if type(kernel) is str else id(kernel), allocates, *arguments)):
            values = threads, *arguments.values()
            try:
                shortcut: Any = known[1].get(known[0](*values))
                found = shortcut and shortcut.measure(*values)
            except DOUBTS:  # the full checks say what is wrong, if anything is
                found = None
            if found:
                tensors, sizes, blocks = found
                if (plan := shortcut.plan(sizes, blocks)) is not None:
                    return shortcut.model, plan, tensors
                shortcut.keep(sizes, blocks, dispatch := self._checked(kernel, threads, arguments, allocates)[0])
                return dispatch, dispatch.plan, tensors
        return self._checked(kernel, threads, arguments, allocates)

    def _checked(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool
    ) -> tuple[Dispatch, Plan, list[Any]]:
        if not isinstance(kernel, (str, Kernel)):
            raise ArgumentError(f"dispatch: kernel must be a name or a Kernel, got {type(kernel).__name__}")
        tensors, scalars, kinds = [], [], list[object]()
        for value in arguments.values():
            kind = type(value)
            if kind in _NUMBERS:
                scalars.append(value)
                kinds.append(kind)
            elif isinstance(value, Shaped):
                tensors.append(value)
                kinds.append(value.spec)
            elif kind is np.ndarray and value.nbytes <= MAX_KEYED_ARRAY_BYTES and not value.dtype.hasobject:
                kinds.append((value.dtype, value.shape, value.tobytes()))
            elif holds_arguments(value):
                return self.for_dispatch(kernel, threads, flattened(arguments), allocates)
            else:
                scalars.append(value)
                kinds.append(kind)
        if threads is not None:
            (tensors if isinstance(threads, Shaped) else scalars).append(threads)
            kinds.append(threads.spec if isinstance(threads, Shaped) else None)
        key = (kernel, allocates, repr(scalars), *arguments, *kinds)
        plan: Dispatch | None = self._plans.get(key)
        if plan is None:
            slots = (Slot(number, tensor.spec) for number, tensor in enumerate(tensors))
            *values, launched = (
                next(slots) if isinstance(each, Shaped) else each for each in (*arguments.values(), threads)
            )
            plan = self._plan(kernel, launched, dict(zip(arguments, values, strict=True)), len(tensors), allocates)
            self._keep(key, scalars, plan)
            if not self.has_winners(kernel, plan.kernel):
                self._prepare_shortcut(kernel, threads, arguments, allocates, plan)
        return plan, plan.plan, tensors

    @cached_property
    def _defaults(self) -> "PlanCache":
        """For the calls of a tuned kernel that no winner serves, so that they too have shortcuts."""
        return self.untuned()

    def registry_with(self, name: str) -> Registry:
        """Where a kernel's name is looked up."""
        own = self.registry
        if own is not None and name in own:
            return own
        if own is None or name in Registry.builtin():
            return Registry.builtin()
        return Registry([*own, *Registry.builtin()])  # for its suggestions

    def _plan(
        self, kernel: str | Kernel, threads: Any, arguments: Mapping[str, Any], inputs: int, allocates: bool
    ) -> Dispatch:
        registry = None
        if isinstance(kernel, str):
            kernel = choose_kernel(registry := self.registry_with(kernel), kernel, self.info, arguments)
        if self._uses_winners and winners_of(self.info, rivals := rivals_of(kernel, registry)):
            if winner := stored_winner(self.info, rivals, threads, arguments):
                with suppress(ArgumentError, DeviceError):
                    return plan_dispatch(Builder(self, inputs), winner[0], threads, winner[1], allocates=allocates)
            model, plan, _ = self._defaults.for_dispatch(kernel, threads, arguments, allocates)
            return replace(model, plan=plan)
        return plan_dispatch(Builder(self, inputs), kernel, threads, arguments, allocates=allocates)

    def _keep(self, key: Hashable, options: Any, plan: Any) -> None:
        if _is_plain(options):
            self.keep(key, plan)

    def has_winners(self, kernel: str | Kernel, chosen: Kernel) -> bool:
        """Whether the tuner's results could give some call of a kernel, or of a name, another configuration."""
        registry = self.registry_with(kernel) if isinstance(kernel, str) else None
        defaults = registry.variants(chosen.name) if registry else [chosen]
        return self._uses_winners and any(winners_of(self.info, rivals_of(each, registry)) for each in defaults)

    def _prepare_shortcut(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool, plan: Dispatch
    ) -> None:
        """Writing one takes as long as three plans, so that waits for the second plan of a kind."""
        if len(self._shortcuts) >= MAX_PLANS:
            self._shortcuts.clear()
        if (key := (kernel if type(kernel) is str else id(kernel), allocates, *arguments)) not in self._shortcuts:
            self._shortcuts[key] = kinds_of(plan.kernel, arguments), {}, kernel  # which keeps its id
        kinds, shortcuts, _ = self._shortcuts[key]
        with suppress(AttributeError, TypeError):  # an argument that was None or a number before
            if (kind := kinds(threads, *arguments.values())) not in shortcuts:
                shortcuts[kind] = None
            elif shortcuts[kind] is None:
                shortcuts[kind] = shortcut_for(plan, threads, arguments, self)


def word_copy(info: DeviceInfo, count: int) -> Step:
    builder = Builder(PlanCache(info, None), 2)
    add_copy(builder, Place(0), Place(1), 4 * count)
    return builder.steps[0]


def _is_plain(value: Any) -> bool:
    """Whether its repr says all that there is to it."""
    if isinstance(value, slice | dict):
        value = [*value.values()] if isinstance(value, dict) else [value.start, value.stop]
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if isinstance(value, np.generic):  # before NumPy 2, a float16 printed like the float that it is not
        return value.dtype.kind in "biu" or (value.dtype.kind != "V" and repr(value).startswith("np."))
    return value is None or type(value) in (int, float, bool, str, Sampler, Variable)

"""A device's plans, found by what they were made from."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Sampler, Step
from hostrt.errors import ArgumentError, DeviceError
from hostrt.registry import Kernel, Registry
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.dispatch import Dispatch, choose_kernel, plan_dispatch
from hostrt.runtime.names import flattened, holds_arguments
from hostrt.runtime.plan import Builder, Plan, Planner, Slot
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tuning.lookup import rivals_of, stored_winner
from hostrt.runtime.variable import Variable

MAX_PLANS = 4096
MAX_KEYED_ARRAY_BYTES = 2**16
_NUMBERS = frozenset({int, float, bool})


class PlanCache:
    """Options are told apart by their repr, since 2, 2.0 and True are equal as keys."""

    def __init__(self, info: DeviceInfo, registry: Registry | None, *, uses_winners: bool = True) -> None:
        self.info, self.registry, self._uses_winners = info, registry, uses_winners
        self._plans: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._plans)

    def clear(self) -> None:
        self._plans.clear()

    def untuned(self) -> "PlanCache":
        """An empty one, whose dispatches take no notice of the tuner's winners."""
        return PlanCache(self.info, self.registry, uses_winners=False)

    def for_call(self, planner: Planner, tensors: Sequence[Shaped], options: tuple[Any, ...]) -> Plan:
        key: Hashable = planner, repr(options)
        for tensor in tensors:
            key = key, tensor.spec
        plan: Plan | None = self._plans.get(key)
        if plan is None:
            builder = Builder(self, len(tensors))
            outputs = planner(builder, *(Slot(number, each.spec) for number, each in enumerate(tensors)), *options)
            self._keep(key, options, plan := Plan(builder.steps, self.info, builder.allocated, outputs))
        return plan

    def for_dispatch(
        self, kernel: Any, threads: Any, arguments: Mapping[str, Any], allocates: bool = False
    ) -> tuple[Dispatch, list[Any]]:
        """The plan, and its inputs: the tensors among the arguments, then `threads` if that is one."""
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
            *values, threads = (
                next(slots) if isinstance(each, Shaped) else each for each in (*arguments.values(), threads)
            )
            plan = self._plan(kernel, threads, dict(zip(arguments, values, strict=True)), len(tensors), allocates)
            self._keep(key, scalars, plan)
        return plan, tensors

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
        if self._uses_winners and (winner := stored_winner(self.info, rivals_of(kernel, registry), threads, arguments)):
            with suppress(ArgumentError, DeviceError):  # it may not suit every size of its class
                return plan_dispatch(Builder(self, inputs), winner[0], threads, winner[1], allocates=allocates)
        return plan_dispatch(Builder(self, inputs), kernel, threads, arguments, allocates=allocates)

    def _keep(self, key: Hashable, options: Any, plan: Plan) -> None:
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        if _is_plain(options):
            self._plans[key] = plan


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

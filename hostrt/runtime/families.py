"""Calls that differ only in their numbers: sizes, offsets and scalars. Formulas plan them in a few microseconds."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from hostrt.runtime.guard import Untraceable
from hostrt.runtime.plan import Plan
from hostrt.runtime.spec import Shaped, TensorSpec
from hostrt.symbols import Formula, lifted

# A family may always have the first number of formulas, one more for so many calls that they served, and no more.
FREE_FORMULAS, CALLS_PER_FORMULA, MAX_FORMULAS = 8, 4, 256
MAX_KNOWN, MAX_NUMBERS = 64, 1024
Replanning = Callable[[Iterator[Any]], list[Any]]
_NUMBERS = frozenset({int, float, *(np.dtype(code).type for code in "bhilqBHILQefd")})


def describe(
    values: Iterable[Any], key: list[Any], numbers: list[Any], tensors: list[Any], key_of: Callable[[Any], Any]
) -> None:
    """Add their numbers to one list, and all else that tells them apart to another. `key_of` is for other objects."""
    for value in values:
        if (kind := type(value)) in _NUMBERS:
            key.append(kind if value or kind is int else (kind, repr(value)))  # 0.0 equals -0.0
            numbers.append(value)
        elif isinstance(value, Shaped):
            shape, dtype, layout, _, _, is_inferred, walk = value.spec
            key += (dtype, layout, is_inferred, len(shape), (offset := value.offset) is None)
            numbers += shape + walk if offset is None else (*shape, offset)
            tensors.append(value)
        elif value is None or kind is bool:
            key.append(value)
        elif (parts := _sequence(value)) is not None:
            key += kind, len(parts)
            describe(parts, key, numbers, tensors, key_of)
        else:
            key += object, key_of(value)


def with_numbers(value: Any, numbers: Iterator[Any], placed: Callable[[Any, TensorSpec, int | None], Any]) -> Any:
    """The reverse of `describe`. `placed` makes a tensor's stand-in from it, its spec and its offset."""
    if (kind := type(value)) in _NUMBERS:
        return next(numbers)
    if issubclass(kind, Shaped):
        size = prod(shape := tuple(next(numbers) for _ in value.spec.shape))
        walk = tuple(next(numbers) for _ in value.spec.walk)
        spec = value.spec._replace(shape=shape, size=size, nbytes=size * value.spec.dtype.itemsize, walk=walk)
        return placed(value, spec, None if value.offset is None else next(numbers))
    if (parts := _sequence(value)) is not None:
        return (tuple if kind is tuple else list)(with_numbers(each, numbers, placed) for each in parts)
    return value


def _sequence(value: Any) -> Sequence[Any] | None:
    if type(value) is np.ndarray and value.ndim and value.dtype.kind in "iuf" and value.size <= MAX_NUMBERS:
        value = value.tolist()
    return value if type(value) in (tuple, list) and len(value) <= MAX_NUMBERS else None


def _contents(plan: Plan, *rest: Any) -> object:
    return plan.segments, plan.allocations, rest


@dataclass(slots=True)
class _Node:
    function: Callable[..., Any]
    others: dict[tuple[Any, ...], "_Node"] = field(default_factory=dict)  # by the condition that failed


class Family:
    """What each call of one key needs: a list that starts with its plan."""

    def __init__(self, patience: int) -> None:
        """It writes its first formula at that many distinct calls."""
        self._patience, self._formulas, self._served = patience, 0, 0
        self._last: tuple[list[Any] | None, list[Any]] = None, []
        self._known: dict[tuple[Any, ...], list[Any]] = {}
        self._first: list[Any] = []
        self._varying: set[int] = set()
        self._root: _Node | None = None

    def find(self, numbers: list[Any]) -> list[Any] | None:
        last, found = self._last
        if numbers == last:
            return found
        node = self._root
        try:
            while node is not None:
                if type(found := node.function(*numbers)) is list:
                    self._last = numbers, found
                    self._served += 1
                    return found
                node = node.others.get(found)
        except (ArithmeticError, ValueError, struct.error):  # the full planning says what is wrong
            return None
        return self._known.get(tuple(numbers))

    def add(self, numbers: list[Any], found: list[Any], plan_anew: Replanning) -> None:
        """Keep what the full planning gave. `plan_anew` does that again, for numbers that may be Symbols."""
        if len(self._known) >= MAX_KNOWN:
            self._known.clear()
        self._known[tuple(numbers)], self._last, self._first = found, (numbers, found), self._first or numbers
        if changed := {at for at, each in enumerate(numbers) if each != self._first[at]} - self._varying:
            self._varying, self._root = self._varying | changed, None
        self._patience -= 1
        allowed = min(FREE_FORMULAS + self._served // CALLS_PER_FORMULA, MAX_FORMULAS)
        # A step with variables holds its launch, which a formula cannot make.
        if self._patience <= 0 and self._formulas < allowed and not any(step.origin.launch for step in found[0].steps):
            self._formulas += 1
            with suppress(Exception, Untraceable):  # as from code that can tell a Symbol from a number
                self._add_formula(numbers, found, plan_anew)

    def _add_formula(self, numbers: list[Any], found: list[Any], plan_anew: Replanning) -> None:
        with Formula() as formula:
            symbols = enumerate(map(formula.parameter, numbers))
            plan, *rest = plan_anew(iter([each if at in self._varying else each.pinned() for at, each in symbols]))
            parts = plan.segments, plan.allocated, plan.allocations, plan.outputs
            new = _Node(formula.function([lifted(Plan.with_parts)(found[0], *parts), *rest]))
        for known, wanted in self._known.items():  # code that asks for `type(size)` can tell a Symbol
            applies = type(made := new.function(*known)) is list or known == tuple(numbers)
            if applies and _contents(*made) != _contents(*wanted):
                return
        if (node := self._root) is None:
            self._root = new
        while node is not None and node is not new:
            node = node.others.setdefault(node.function(*numbers), new)

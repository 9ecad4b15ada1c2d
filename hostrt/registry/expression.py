"""The integer expressions of `grid`, `shape` and `buffer` attributes.

They have C's operators and precedence, over unbounded integers whose division rounds down.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hostrt.integers import ceil_div

Values = Mapping[str, Any]
Evaluate = Callable[[Values], int]
Name = tuple[str, int | None]  # an argument, with the component if it is a vector

# Threads in one row of a `fold` grid. `folded_index` in the storage module must agree.
FOLD_WIDTH = 65536
MAX_LENGTH = 2000
MAX_NESTING = 64
MAX_OPERATORS = 250
MAX_SHIFT = 64


def check_foldable(workgroup: Sequence[int]) -> None:
    """A row of a folded grid must be whole workgroups, or some would run twice and others never."""
    width, *others = workgroup
    if others != [1, 1] or width < 1 or FOLD_WIDTH % width:
        size = " x ".join(map(str, workgroup))
        raise ExpressionError(f"fold needs a one-dimensional workgroup whose size is a power of two, not {size}")


_TOKEN = re.compile(r"0[xX][0-9a-fA-F]+[uU]?|[0-9]+[uU]?|[^\W\d]\w*|//|<<|>>|[<>=!]=|&&|\|\||\S")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_BINARY: dict[str, Callable[[int, int], Any]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<<": lambda left, right: left << min(right, MAX_SHIFT),
    ">>": operator.rshift,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_UNARY: dict[str, Callable[[int], Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "!": operator.not_,
    "~": lambda x: -1 - x,
}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "ceil_div": ceil_div}
_COMPONENTS = {"x": 0, "y": 1, "z": 2, "w": 3}


class ExpressionError(ValueError):
    """An expression is malformed. The caller knows which attribute held it."""


@dataclass(frozen=True)
class Expression:
    """One or more comma-separated terms, and the arguments that they read."""

    terms: tuple[Evaluate, ...]
    names: frozenset[Name]
    bare: tuple[Name | None, ...]  # for each term, the argument that it is, if it is nothing more
    folded: bool

    def __call__(self, values: Values) -> tuple[int, ...]:
        results = tuple(int(term(values)) for term in self.terms)
        if self.folded:
            return min(results[0], FOLD_WIDTH), ceil_div(results[0], FOLD_WIDTH)
        return results


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Parse `text`, or raise ExpressionError."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"it is longer than {MAX_LENGTH} characters")
    return _Parser(text).whole()


def evaluate(text: str, values: Values) -> int:
    """The value of an expression that has one term."""
    return parse(text)(values)[0]


def _apply(function: Callable[[int, int], Any], left: Evaluate, right: Evaluate) -> Evaluate:
    return lambda values: function(left(values), right(values))


def _combine(sign: str, left: Evaluate, right: Evaluate) -> Evaluate:
    if sign == "&&":
        return lambda values: bool(left(values) and right(values))
    if sign == "||":
        return lambda values: bool(left(values) or right(values))
    return _apply(_BINARY[sign], left, right)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]
        self.names: dict[Evaluate, Name] = {}
        self.nesting = 0
        if sum(token in _PRECEDENCE or token == "?" for token in self.tokens) > MAX_OPERATORS:
            raise ExpressionError(f"it has more than {MAX_OPERATORS} operators")

    def whole(self) -> Expression:
        if not self.tokens:
            return Expression((), frozenset(), (), folded=False)
        folded = self.tokens[-2:] == ["(", "fold"]
        if folded:
            self.take()
        terms = [self.operand() if folded else self.conditional()]
        while not folded and self.accept(","):
            terms.append(self.conditional())
        if self.tokens:
            raise ExpressionError(f"unexpected {self.take()!r}")
        return Expression(tuple(terms), frozenset(self.names.values()), tuple(map(self.names.get, terms)), folded)

    def conditional(self) -> Evaluate:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        then = self.conditional()
        self.expect(":")
        otherwise = self.conditional()
        return lambda values: then(values) if condition(values) else otherwise(values)

    def binary(self, lowest_level: int) -> Evaluate:
        left = self.operand()
        while self.tokens and _PRECEDENCE.get(self.tokens[-1], -1) >= lowest_level:
            sign = self.take()
            left = _combine(sign, left, self.binary(_PRECEDENCE[sign] + 1))
        return left

    def operand(self) -> Evaluate:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise ExpressionError(f"it nests deeper than {MAX_NESTING} levels")
        result = self.primary(self.take())
        self.nesting -= 1
        return result

    def primary(self, token: str) -> Evaluate:
        if token in _UNARY:
            function, operand = _UNARY[token], self.operand()
            return lambda values: function(operand(values))
        if token == "(":
            inner = self.conditional()
            self.expect(")")
            return inner
        if token[0] in "0123456789":
            number = int(token.rstrip("uU"), 16 if token[:2].lower() == "0x" else 10)
            return lambda _: number
        if not token.isidentifier():
            raise ExpressionError(f"unexpected {token!r}")
        return self.call(token) if self.accept("(") else self.argument(token)

    def call(self, name: str) -> Evaluate:
        if name not in _FUNCTIONS:
            raise ExpressionError(f"unknown function {name!r}; there are {', '.join(_FUNCTIONS)}")
        left = self.conditional()
        self.expect(",")
        right = self.conditional()
        self.expect(")")
        return _apply(_FUNCTIONS[name], left, right)

    def argument(self, name: str) -> Evaluate:
        """`params.size.x` is a component of `params_size`."""
        component: int | None = None
        while component is None and self.accept("."):
            token = self.take()
            if not token.isidentifier():
                raise ExpressionError(f"{name!r} has no component {token!r}")
            component = _COMPONENTS.get(token)
            name = f"{name}_{token}" if component is None else name
        if component is None and self.accept("["):
            if not (token := self.take()).isdecimal():
                raise ExpressionError(f"{name!r} has no component {token!r}")
            component = int(token)
            self.expect("]")
        read: Evaluate = operator.itemgetter(name) if component is None else lambda values: values[name][component]
        self.names[read] = name, component
        return read

    def take(self) -> str:
        if not self.tokens:
            raise ExpressionError("it ends too early")
        return str(self.tokens.pop())

    def accept(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise ExpressionError(f"expected {token!r}, found {found!r}")

"""The integer expressions of `grid`, `shape` and `buffer` attributes.

They have C's operators and precedence, over unbounded integers whose division rounds down.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from hostrt.integers import ceil_div
from hostrt.symbols import lifted

Values = Mapping[str, Any]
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
# The Python for each operator that Python spells or ranks otherwise. It ranks the others as C does.
_BINARY = {
    "/": "{} // {}",
    "<<": f"({{}} << min({{}}, {MAX_SHIFT}))",
    "&&": "+bool({} and {})",
    "||": "+bool({} or {})",
}
_BINARY |= {sign: f"(({{}} {sign} {{}}) + 0)" for sign in ("==", "!=", "<", "<=", ">", ">=")}
_UNARY = {"-": "-{}", "+": "+{}", "!": "+(not {})", "~": "(-1 - {})"}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": lifted(min), "max": lifted(max), "ceil_div": ceil_div}
_COMPONENTS = {"x": 0, "y": 1, "z": 2, "w": 3}


class ExpressionError(ValueError):
    """An expression is malformed. The caller knows which attribute held it."""


@dataclass(frozen=True)
class Expression:
    """One or more comma-separated terms, and the arguments that they read."""

    terms: tuple[str, ...]  # as Python, in which `{0}` stands for the first of `names`. It holds no text of the user's
    names: tuple[Name, ...]
    bare: tuple[Name | None, ...]  # for each term, the argument that it is, if it is nothing more
    folded: bool

    def __call__(self, values: Values) -> tuple[Any, ...]:
        """The values are Python's integers, or symbols for them."""
        given = [values[name] if component is None else values[name][component] for name, component in self.names]
        return tuple(self.function(*given))

    @cached_property
    def function(self) -> Any:
        variables = [f"v{number}" for number in range(len(self.names))]
        terms = [f"({term.format(*variables)}) + 0" for term in self.terms]  # which makes a number of a bool
        if self.folded:
            terms = [f"min({terms[0]}, {FOLD_WIDTH})", f"ceil_div({terms[0]}, {FOLD_WIDTH})"]
        return eval(f"lambda {', '.join(variables)}: [{', '.join(terms)}]", {"__name__": __name__, **_FUNCTIONS})


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Parse `text`, or raise ExpressionError."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"it is longer than {MAX_LENGTH} characters")
    expression = _Parser(text).whole()
    try:
        _ = expression.function
    except (SyntaxError, MemoryError):  # which is how Python's parser refuses deep nesting
        raise ExpressionError("it nests too deeply") from None
    return expression


def evaluate(text: str, values: Values) -> int:
    """The value of an expression that has one term."""
    value: int = parse(text)(values)[0]
    return value


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]
        self.names: dict[Name, str] = {}  # each with what stands for it
        self.nesting = 0
        if sum(token in _PRECEDENCE or token == "?" for token in self.tokens) > MAX_OPERATORS:
            raise ExpressionError(f"it has more than {MAX_OPERATORS} operators")

    def whole(self) -> Expression:
        if not self.tokens:
            return Expression((), (), (), folded=False)
        folded = self.tokens[-2:] == ["(", "fold"]
        if folded:
            self.take()
        terms = [self.operand() if folded else self.conditional()]
        while not folded and self.accept(","):
            terms.append(self.conditional())
        if self.tokens:
            raise ExpressionError(f"unexpected {self.take()!r}")
        names = {field: name for name, field in self.names.items()}
        return Expression(tuple(terms), tuple(self.names), tuple(map(names.get, terms)), folded)

    def conditional(self) -> str:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        then = self.conditional()
        self.expect(":")
        otherwise = self.conditional()
        return f"({then} if {condition} else {otherwise})"

    def binary(self, lowest_level: int) -> str:
        left = self.operand()
        while self.tokens and _PRECEDENCE.get(self.tokens[-1], -1) >= lowest_level:
            sign = self.take()
            right = self.binary(_PRECEDENCE[sign] + 1)
            left = _BINARY.get(sign, f"{{}} {sign} {{}}").format(left, right)
        return left

    def operand(self) -> str:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise ExpressionError(f"it nests deeper than {MAX_NESTING} levels")
        result = self.primary(self.take())
        self.nesting -= 1
        return result

    def primary(self, token: str) -> str:
        if token in _UNARY:
            return _UNARY[token].format(self.operand())
        if token == "(":
            inner = self.conditional()
            self.expect(")")
            return inner if inner in self.names.values() else f"({inner})"
        if token[0] in "0123456789":
            return str(int(token.rstrip("uU"), 16 if token[:2].lower() == "0x" else 10))
        if not token.isidentifier():
            raise ExpressionError(f"unexpected {token!r}")
        return self.call(token) if self.accept("(") else self.argument(token)

    def call(self, name: str) -> str:
        if name not in _FUNCTIONS:
            raise ExpressionError(f"unknown function {name!r}; there are {', '.join(_FUNCTIONS)}")
        left = self.conditional()
        self.expect(",")
        right = self.conditional()
        self.expect(")")
        return f"{name}({left}, {right})"

    def argument(self, name: str) -> str:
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
        return self.names.setdefault((name, component), f"{{{len(self.names)}}}")

    def take(self) -> str:
        if not self.tokens:
            raise ExpressionError("it ends too early")
        return str(self.tokens.pop())

    def accept(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise ExpressionError(f"expected {token!r}, found {found!r}")

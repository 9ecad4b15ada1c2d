"""Running Python on symbols for its numbers, which writes down a formula that gives its result for other numbers.

A Symbol acts as the number that it holds. Arithmetic on it is written down, and so is the outcome of each comparison,
as a condition. Any other use, such as hashing it or passing it to C, *pins* it: the formula then requires that very
value. So a formula that passes its conditions gives just what the Python would.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
MAX_LINES = 2**15  # `size in range(limit)` compares a Symbol with each number in turn
_open: set["Formula"] = set()


class Formula:
    """Straight-line Python, written within its `with` block. Its names are numbered, so it has no user's text."""

    def __init__(self) -> None:
        self._parameters: list[str] = []
        self._lines: list[str] = []
        self._objects: dict[str, Any] = {"__name__": __name__, "made": tuple.__new__}
        self._known: dict[str, Any] = {}  # expressions and conditions that are written already

    def __enter__(self) -> "Formula":
        _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.discard(self)

    def parameter(self, value: Any) -> "Symbol":
        self._parameters.append(name := f"p{len(self._parameters)}")
        return Symbol(self, name, value)

    def computed(self, expression: str, value: Any) -> Any:
        if expression not in self._known:
            self._known[expression] = symbol = Symbol(self, f"v{len(self._lines)}", value)
            self._write(f"{symbol.name} = {expression}")
        return self._known[expression]

    def require(self, condition: str, observed: str = "0") -> None:
        if condition not in self._known:
            self._known[condition] = None
            self._write(f"if not ({condition}): return {len(self._lines)}, {observed}")

    def function(self, results: list[Any]) -> Any:
        """It gives a list of the results, or a tuple that tells which condition failed, and on what value."""
        self._write(f"return [{', '.join(map(self.source, results))}]")
        exec("\n    ".join([f"def formula({', '.join(self._parameters)}):", *self._lines]), self._objects)
        return self._objects["formula"]

    def _write(self, line: str) -> None:
        if len(self._lines) == MAX_LINES:
            raise OverflowError("the formula is too long")
        self._lines.append(line)

    def source(self, value: Any) -> str:
        """Of a number, or of the tuples, lists, dicts and objects with `rebuilt_from` that hold some."""
        if not _holds(value, is_live):
            value = plain(value)
            if type(value) in (int, bool) or value is None:
                return f"({value})"
            self._objects[name := f"o{id(value)}"] = value
            return name
        if (kind := type(value)) is Symbol:
            return str(value.name)
        if isinstance(value, dict):
            items = "".join(f"{self.source(key)}: {self.source(part)}, " for key, part in value.items())
            expression = f"{{{items}}}" if kind is dict else f"{self.source(kind)}({{{items}}})"
        else:
            listed = "".join(f"{self.source(part)}, " for part in _parts(value))
            if kind is tuple or kind is list:
                expression = f"({listed})" if kind is tuple else f"[{listed}]"
            elif isinstance(value, tuple):
                expression = f"made({self.source(kind)}, ({listed}))"
            else:
                expression = f"{self.source(kind)}({listed})"
        return str(self.computed(expression, None).name)


class Symbol:
    """It is no subclass of int or float, whose values C would read unseen. Once its formula is closed it is pinned."""

    __slots__ = ("formula", "name", "value")

    def __init__(self, formula: Formula, name: str, value: Any) -> None:
        self.formula: Any = formula
        self.name, self.value = name, value

    __class__ = property(lambda self: type(self.value))  # which isinstance asks for

    def pinned(self) -> Any:
        if is_live(self):
            name, value = self.name, self.value
            if type(value) is not int:  # 0.0 equals -0.0, and NaN equals nothing
                name, value = f"repr({name})", repr(value)
            self.formula.require(f"{name} == {self.formula.source(value)}", name)
            self.formula = None
        return self.value

    def __bool__(self) -> bool:
        if is_live(self):
            self.formula.require(self.name if self.value else f"not {self.name}")
        return bool(self.value)

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "bit_length") and hasattr(self.value, name):
            return lambda: _applied(f"{{}}.{name}()", operator.methodcaller(name), self)
        if name.startswith("__"):  # as NumPy probes for protocols
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_pinned(operands), **options)  # as an array it would widen a float32

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __reduce_ex__(self, _: Any) -> Any:
        return type(self.value), (self.pinned(),)


def is_live(value: Any) -> bool:
    return type(value) is Symbol and value.formula in _open


def plain(value: Any) -> Any:
    """With the number of each Symbol in its place. That is unseen by their formula."""
    if type(value) is Symbol:
        return value.value
    if not _holds(value, lambda _: True):
        return value
    parts, kind = [plain(each) for each in _parts(value)], type(value)
    return kind(parts) if kind is tuple or issubclass(kind, (list, dict)) else kind(*parts)


def _pinned(value: Any) -> Any:
    _holds(value, lambda each: each.pinned() is None)  # never true, so it visits them all
    return plain(value)


def lifted(function: Callable[P, T]) -> Callable[P, T]:
    """The function, for arguments that may hold Symbols. A formula calls it, and so needs no condition for it.

    It must give a number, a string, or a tuple of them whose length is always the same.
    """

    def call(*arguments: Any) -> Any:
        if not _open:
            return function(*arguments)  # type: ignore[call-arg]
        return _applied(f"{{}}({'{}, ' * len(arguments)})", lambda _, *values: function(*values), function, *arguments)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


def index(value: Any) -> int:
    """As `operator.index`, but a live Symbol stays one."""
    return value if type(value) is int or (is_live(value) and type(value.value) is int) else operator.index(value)


def _parts(value: Any) -> Any:
    if issubclass(kind := type(value), (tuple, list, dict)):
        return value.items() if issubclass(kind, dict) else value
    return [getattr(value, name) for name in getattr(kind, "rebuilt_from", ())]


def _holds(value: Any, test: Callable[[Any], bool]) -> Any:
    """The formula of the first Symbol in it that passes the test, True if that is pinned, or else None."""
    if type(value) is Symbol:
        return (value.formula or True) if test(value) else None
    for each in _parts(value):
        if type(each) is not int and (found := _holds(each, test)):
            return found
    return None


def _applied(template: str, function: Callable[..., Any], *operands: Any) -> Any:
    try:
        value = function(*plain(operands))
    except Exception:  # which the caller may catch, and so take a branch that only these values take
        _pinned(operands)
        raise
    if not (formula := _holds(operands, is_live)):
        return value
    whole = formula.computed(template.format(*map(formula.source, operands)), value)
    if type(value) is not tuple:
        return whole
    return tuple(formula.computed(f"{whole.name}[{at}]", each) for at, each in enumerate(value))


def _arithmetic(name: str, sign: str, is_reflected: bool) -> Callable[[Symbol, Any], Any]:
    function, neutral = getattr(operator, f"__{name}__"), {"+": 0, "-": 0, "*": 1, "//": 1}.get(sign)

    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, (int, float, np.number)):
            return function(other, self.pinned()) if is_reflected else function(self.pinned(), other)
        if type(other) is int is type(self.value) and other == neutral and (sign in "+*" or not is_reflected):
            return self
        return _applied(f"{{}} {sign} {{}}", function, *((other, self) if is_reflected else (self, other)))

    return method


def _comparison(name: str, sign: str) -> Callable[[Symbol, Any], Any]:
    function = getattr(operator, name)

    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, (int, float, np.number, str)):
            return function(self.value if other is None else self.pinned(), other)
        outcome = function(self.value, plain(other))
        if formula := _holds((self, other), is_live):
            formula.require(f"{'not ' * (not outcome)}{formula.source(self)} {sign} {formula.source(other)}")
        return outcome

    return method


def _method(function: Callable[..., Any], template: str = "") -> Callable[..., Any]:
    """With no template it pins its operands."""
    return lambda *operands: _applied(template, function, *operands) if template else function(*_pinned(operands))


def _add_methods() -> None:
    signs = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
    signs |= {"lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"}
    for name, sign in signs.items():
        for side in ("", "r"):
            setattr(Symbol, f"__{side}{name}__", _arithmetic(name, sign, bool(side)))
    for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        setattr(Symbol, f"__{name}__", _comparison(name, sign))
    for name, template in {"neg": "-{}", "pos": "+{}", "abs": "abs({})", "invert": "~{}"}.items():
        setattr(Symbol, f"__{name}__", _method(getattr(operator, name), template))
    pinning: list[Any] = [repr, str, format, hash, int, float, complex, round, pow]
    for function in (*pinning, operator.index, math.trunc, math.floor, math.ceil):
        setattr(Symbol, f"__{function.__name__}__", _method(function))
    setattr(Symbol, "__rpow__", _method(lambda self, other: other**self))  # noqa: B010


_add_methods()

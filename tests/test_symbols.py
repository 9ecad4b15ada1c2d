"""A formula gives what its Python would for other numbers, or else says that a condition fails."""

import math
import operator
from collections import OrderedDict

import numpy as np
import pytest

from hostrt.symbols import Formula, index, lifted

POINTS = [(first, second) for first in (-7, 0, 1, 12, 2**40) for second in (1, 3, 12)]
ARITHMETIC = [
    lambda a, b: (a + b) * (a - 1) // b % 5,
    lambda a, b: (1 - a, 0 - a, 1 // b, a * 1, a + 0, -a, abs(a), ~a, a / b, 2.5 * a),
    lambda a, b: [1 << b, a >> 1, a & b, 3 | a, a ^ b, b.bit_length(), *divmod(a, b), *divmod(99, b)],
    lambda a, b: {"size": math.prod((a, b, 3)), "sum": sum((a, b)), "shared": lifted(math.gcd)(a, b)},
    lambda a, b: lifted(divmod)(a, b)[1] + isinstance(a, int),
    lambda a, b: OrderedDict(first=a, both=[a, b]),
]
DECISIONS = [
    lambda a, b: (min(a, b), max(a, b, 2), a if a else b, a == b, a in (0, 1)),
    lambda a, b: sorted((a, b, 5)),
    lambda a, b: (list(range(b)), "x" * b, f"{a:3}", {1: "one"}.get(b)),
    lambda a, b: (math.gcd(a, b), float(a), a**2, 2**b, round(a / b), operator.index(a), int(np.add(a, b))),
]


def formula_of(function, *numbers):
    with Formula() as formula:
        return formula.function([function(*map(formula.parameter, numbers))])


@pytest.mark.parametrize("function", ARITHMETIC)
def test_arithmetic_needs_no_condition(function):
    formula = formula_of(function, 12, 5)
    assert [formula(*point) for point in POINTS] == [[function(*point)] for point in POINTS]


@pytest.mark.parametrize("function", DECISIONS)
def test_any_other_use_gives_the_same_or_fails_a_condition(function):
    refused = 0
    for start in POINTS:
        formula = formula_of(function, *start)
        assert formula(*start) == [function(*start)]
        for point in POINTS:
            refused += (is_refused := type(formula(*point)) is tuple)
            assert is_refused or formula(*point) == [function(*point)]
    assert refused


def test_a_pinned_float_tells_the_zeros_apart():
    formula = formula_of(lambda a: math.copysign(1, a), 0.0)
    assert (formula(0.0), type(formula(-0.0))) == ([1.0], tuple)


def test_an_error_that_the_code_catches_is_a_condition():
    def inverse(a, b):
        try:
            return 1 / (a - b)
        except ZeroDivisionError:
            return 0.0

    formula = formula_of(inverse, 2, 2)
    assert (formula(2, 2), type(formula(6, 2))) == ([0.0], tuple)


def test_numpy_takes_it_for_a_python_number():
    def scaled(a, b):
        return np.float32(0.5) * a * b, np.maximum(np.float32(1), a), np.uint8(2) + a

    assert repr(formula_of(scaled, 3, 0.1)(3, 0.1)) == repr([scaled(3, 0.1)])


def test_no_symbol_is_left_in_a_key_or_a_later_size():
    kept = []
    formula = formula_of(lambda a: kept.append(a) or {a: "rows"}, 3)
    assert [type(each) for each in (*formula(3)[0], index(kept[0]))] == [int, int]


def test_a_search_of_a_long_range_gives_up():
    with pytest.raises(OverflowError, match="too long"):
        formula_of(lambda a: a in range(2**32), 40_000)


def test_text_stays_text():
    text = "'); raise SystemExit  # {0}\n"
    assert formula_of(lambda a: {text: (a, text)}, 1)(2) == [{text: (2, text)}]

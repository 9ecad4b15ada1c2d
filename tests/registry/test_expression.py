"""The expressions of `grid` and `buffer` attributes."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hostrt
from hostrt.registry.expression import ExpressionError, evaluate, parse
from tests.made_up import kernel_like

VALUES = {"rows": 7, "zero": 0, "size": [3, 5], "große": 2**32 - 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * rows", 15),
        ("(1 + 2) * rows", 21),
        ("rows - 2 - 1", 4),
        ("100 / rows / 2 + rows % 4", 10),
        ("-rows / 2", -4),
        ("1 << 2 + 1", 8),
        ("rows & 3 == 3", 1),
        ("1 | 6 ^ 3 & 5", 7),
        ("(rows + 3) & ~3u", 8),
        ("0x10 >> +2", 4),
        ("!zero + !rows", 1),
        ("rows > 5 && rows <= 7 || zero != 0", 1),
        ("zero && rows / zero", 0),
        ("rows || rows / zero", 1),
        ("zero ? rows / zero : rows < 5 ? 1 : 2", 2),
        ("min(rows, 3) + max(rows, 3) + ceil_div(rows, 2)", 14),
        ("size.x * size[1]", 15),
        ("große * große", (2**32 - 1) ** 2),
    ],
)
def test_values(text, expected):
    assert evaluate(text, VALUES) == expected


def test_axes_and_folding():
    assert parse("rows, min(size.x, 2), 1")(VALUES) == (7, 2, 1)
    folded = [parse("fold(n)")({"n": n}) for n in (0, 5, 65536, 65537)]
    assert folded == [(0, 0), (5, 1), (65536, 1), (65536, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,", "it ends too early"),
        ("(rows", "it ends too early"),
        ("rows rows", "unexpected 'rows'"),
        ("rows ** 2", "unexpected '*'"),
        ("1.5", "unexpected '.'"),
        ("min(rows)", "expected ',', found ')'"),
        ("2 * fold(rows)", "unknown function 'fold'"),
        ("fold(rows), 2", "unexpected ','"),
        ("rows[count]", "has no component 'count'"),
        ("(" * 500 + "1" + ")" * 500, "nests deeper than 64"),
        ("1?1:" * 400 + "1", "more than 250 operators"),
        ("1" * 2001, "longer than 2000"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        parse(text)


@given(st.lists(st.sampled_from([*"()[],.?:+-*/%~!<x0²", "<<", "&&", "min", "fold", "0x", "9u", " "]), max_size=9))
def test_any_text_is_parsed_or_refused(tokens):
    with contextlib.suppress(ExpressionError):
        assert parse("".join(tokens)).terms or not "".join(tokens).strip()


def test_a_dispatch_is_sized_and_checked_by_them(dev):
    result = dev.zeros(70_000, "u32")
    dev.dispatch("fill_words", result=result, count=69_999, value=1)
    assert np.flatnonzero(result.numpy() == 0).tolist() == [69_999]
    with pytest.raises(hostrt.ArgumentError, match=r"result must have at least 70001 elements \(count\), got 70000"):
        dev.dispatch("fill_words", result=result, count=70_001, value=1)
    with pytest.raises(hostrt.ArgumentError, match="fill_words: its grid or buffer sizes are undefined"):
        dev.dispatch(kernel_like(grid="count / value"), result=result, count=1, value=0)

"""The narrow loads and stores of the `storage` module."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.support import words

pytestmark = pytest.mark.contract

# In the order of the cases in narrow.slang.
HELPERS = (
    *(f"{verb}_{name}" for verb in ("store", "load") for name in ("u8", "u16", "f16", "bf16")),
    "negate_i32",
    *(f"{verb}_x4_{name}" for verb in ("store", "load") for name in ("f16", "bf16")),
)
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)


def convert(device, helper, source, result, first=0, count=None):
    count = (count or source.size) // (4 if "x4" in helper else 1)
    tensors = {"source": device.tensor(source), "result": device.tensor(result)}
    device.dispatch("narrow", **tensors, first=first, count=count, helper=HELPERS.index(helper))
    return tensors["result"].numpy()


def assert_same_floats(actual, expected):
    """Bit for bit, but any NaN will do for another."""
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        assert_array_equal(np.isnan(actual), is_nan)
    assert_array_equal(actual[~is_nan].view(f"u{actual.itemsize}"), expected[~is_nan].view(f"u{actual.itemsize}"))


@pytest.mark.parametrize(
    ("name", "dtype"), [("u8", np.uint8), ("u16", np.uint16), *FLOATS.items()], ids=["u8", "u16", *FLOATS]
)
def test_stores_leave_their_neighbours_alone(plain, name, dtype):
    size = 200_003
    # An integer store keeps the low bits, and the rest must not spill over.
    source = (words(size) % 256).astype(np.float32) if name in FLOATS else words(size)
    expected = (words(size, seed=1) % 256).astype(dtype)
    actual = convert(plain, f"store_{name}", source, expected, first=1, count=size - 3)
    expected[1:-2] = source[1:-2].astype(dtype)
    assert actual.tobytes() == expected.tobytes()


def test_integer_loads(plain):
    for name, dtype in (("u8", np.uint8), ("u16", np.uint16)):
        source = words(1001).astype(dtype)
        assert_array_equal(convert(plain, f"load_{name}", source, np.zeros(1001, np.uint32)), source)
    source = np.int32([5, -7, 2**31 - 1])
    assert_array_equal(convert(plain, "negate_i32", source, np.zeros(3, np.int32)), -source)


@pytest.mark.parametrize("width", ["", "_x4"])
@pytest.mark.parametrize("name", FLOATS)
def test_every_float_loads_exactly(plain, name, width):
    source = EVERY_PATTERN.view(FLOATS[name])
    actual = convert(plain, f"load{width}_{name}", source, np.zeros(source.size, np.float32))
    assert_same_floats(actual, source.astype(np.float32))


@pytest.mark.parametrize("width", ["", "_x4"])
@pytest.mark.parametrize("name", FLOATS)
def test_stores_round_to_nearest_even(plain, name, width):
    dtype = FLOATS[name]
    exact = EVERY_PATTERN.view(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        ties = ((exact.astype(np.float64) + np.roll(exact, 1)) / 2).astype(np.float32)
        beside = [(ties.view(np.int32) + step).view(np.float32) for step in (-1, 1)]
        # NaNs whose payload is all in the bits that are dropped, and numbers that round to infinity.
        awkward = np.uint32([0x7F800001, 0xFFFFFFFF, 0x7F7FFFFF, 0x477FF000]).view(np.float32)
        source = np.concatenate([exact, ties, *beside, awkward])
        expected = source.astype(dtype)
    assert_same_floats(convert(plain, f"store{width}_{name}", source, np.zeros(source.size, dtype)), expected)

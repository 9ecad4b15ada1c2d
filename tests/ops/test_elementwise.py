"""The values of each elementwise function, and of `astype`, against NumPy's."""

import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import hostrt
from hostrt import ops
from hostrt.testing.references.elementwise import ULPS, all_pairs, assert_agrees, edge_values, errors
from tests.snippets import snippet

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = [f"{sign}int{width}" for width in (8, 16, 32, 64) for sign in ("", "u")]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ON_ALL = ["add", "multiply", "minimum", "maximum", "clip", "abs", "isnan", "isinf", "isfinite", "signbit", *COMPARISONS]
ON_NUMBERS = [*ON_ALL, "subtract", "floor_divide", "remainder", "fmod", "negative", "sign", "square"]
ON_NUMBERS += ["floor", "ceil", "trunc"]
ON_FLOATS = [*ON_NUMBERS, "rint", "divide", "reciprocal", "sqrt", "copysign", *ULPS]
ON_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert"]
LOGICAL = ["logical_and", "logical_or", "logical_xor", "logical_not"]


def cases(firsts, seconds, is_quick):
    """Each pair compiles a pipeline."""
    pairs = itertools.product(firsts, seconds)
    return [pytest.param(*pair, marks=[] if is_quick(*pair) else [pytest.mark.exhaustive]) for pair in pairs]


def random_values(dtype, count, rng):
    """Any bits, and as many again of each ordinary size."""
    own = np.dtype(dtype)
    if own.kind == "b":
        return rng.random(count) < 0.5
    anything = rng.integers(256, size=count * own.itemsize, dtype=np.uint8).view(own)
    if own.kind in "iu":
        return np.concatenate([anything, anything >> rng.integers(8 * own.itemsize, size=count).astype(own)])
    near_one = 1 + rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(ml_dtypes.finfo(own).nmant, size=count)
    ordinary = [rng.uniform(-size, size, count) for size in (1, 4, 110, 760, 60_000)]
    ordinary += [rng.standard_normal(count) * 2.0 ** rng.integers(-30, 14, count), rng.integers(-40, 40, count) / 2]
    ordinary += [near_one * rng.choice([-1, 1], count), rng.integers(50_000, size=count) * (np.pi / 2)]
    with np.errstate(over="ignore"):
        return np.concatenate([anything, np.concatenate(ordinary).astype(own)])


def operands_of(name, dtype, count=2000):
    rng, edges = np.random.default_rng(0), edge_values(dtype)
    arity = 3 if name == "clip" else getattr(getattr(np, name, None), "nin", 1)
    columns = [*all_pairs(edges), rng.choice(edges, len(edges) ** 2)][:arity]
    columns = [np.concatenate([each, rng.permutation(random_values(dtype, count, rng))]) for each in columns]
    if name == "power" and dtype in FLOATS:  # results of every size
        base = np.abs(columns[0])
        with np.errstate(all="ignore"):
            exponent = rng.uniform(-1.2, 1, len(base)) * ml_dtypes.finfo(dtype).maxexp / np.log2(base.astype("f8"))
            columns = [np.concatenate([columns[0], base]), np.concatenate([columns[1], exponent.astype(dtype)])]
    return columns


def computed(dev, name, *operands):
    return getattr(ops, name)(
        *(dev.tensor(each) if isinstance(each, np.ndarray) else each for each in operands)
    ).numpy()


def assert_same_floats(got, expected):
    assert got.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        got, expected = got.astype("f8"), expected.astype("f8")
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


QUICK_FLOATS = {
    "float32": ON_FLOATS,
    "float64": ["floor_divide", "power", "sqrt", "tan", "rint", "less", "log", "erf", "arctan2"],
    "float16": ["divide"],
    "bfloat16": ["exp"],
}


@pytest.mark.parametrize(("dtype", "name"), cases(FLOATS, ON_FLOATS, lambda dtype, name: name in QUICK_FLOATS[dtype]))
def test_floats(dev, dtype, name):
    operands = operands_of(name, dtype)
    result = computed(dev, name, *operands)
    assert result.dtype == (bool if name in COMPARISONS or name.startswith(("is", "signbit")) else dtype)
    assert_agrees(name, result, *operands)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ULPS)
@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_accuracy(dev, dtype, name):
    """`-rP` shows the figures of docs/arrays.md."""
    operands = operands_of(name, dtype, 50_000)
    worst = errors(name, computed(dev, name, *operands), *operands).max()
    print(f"{name} of {dtype}: {worst:.2f} ULP")
    assert worst <= ULPS[name]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with CUDA")
@pytest.mark.parametrize(
    "name", [*(each for each in ULPS if each not in ("power", "hypot", "arctan2")), "sqrt", "reciprocal"]
)
def test_every_float32(dev, name):
    """Against PyTorch's float64, wherever the result is finite."""
    worst = 0.0
    for start in range(-(2**31), 2**31, 2**26):
        x = torch.arange(2**26, dtype=torch.int32, device="cuda").add_(start).view(torch.float32)
        result, true = getattr(ops, name)(x), getattr(torch, name)(x.double())
        unit = (true.view(torch.int64) & 0x7FF << 52).view(torch.float64).clamp_(min=2.0**-126)
        found = true.sub(result).abs_().div_(unit).nan_to_num_(torch.inf)
        worst = max(worst, 2**23 * found.where(true.float().isfinite(), 0).max().item())
    print(f"{name} of every float32: {worst:.2f} ULP")
    assert worst <= ULPS.get(name, 0.5)


QUICK_INTEGERS = {
    "int32": ["multiply", "floor_divide", "remainder", "fmod", "abs", "right_shift"],
    "int8": ["floor_divide", "left_shift"],
    "uint32": ["remainder", "less"],
    "int64": ["remainder", "left_shift"],
    "uint64": ["remainder"],
}


@pytest.mark.parametrize(
    ("dtype", "name"),
    cases(
        INTEGERS,
        [*ON_NUMBERS, *ON_BITS, "left_shift", "right_shift", "round"],
        lambda dtype, name: name in QUICK_INTEGERS.get(dtype, ()),
    ),
)
def test_integers(dev, dtype, name):
    operands = operands_of(name, dtype)
    result = computed(dev, name, *operands)
    with np.errstate(all="ignore"):
        expected = operands[0] if name in ("floor", "ceil", "trunc") else getattr(np, name)(*operands)
    assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *cases(["bool"], [*ON_ALL, *ON_BITS], lambda _, name: name in ("add", "invert")),
        *cases(["float32", "int64", "bool"], LOGICAL, lambda *pair: pair == ("float32", "logical_xor")),
    ],
)
def test_truth_values(dev, dtype, name):
    operands = operands_of(name, dtype)
    with np.errstate(invalid="ignore"):
        assert_array_equal(computed(dev, name, *operands), getattr(np, name)(*operands), strict=True)


@pytest.mark.parametrize(("dtype", "name"), cases(INTEGERS, ["power"], lambda dtype, _: dtype == "int32"))
def test_powers_of_integers_wrap_and_drop_their_fraction(dev, dtype, name):
    base, exponent = operands_of(name, dtype)
    negative = np.where(np.abs(base) == 1, base ** (exponent & 1), 0)
    expected = np.where(exponent < 0, negative, base ** np.maximum(exponent, 0))
    assert_array_equal(computed(dev, name, base, exponent), expected, strict=True)


def test_an_integer_has_no_negative_power_of_a_number(dev):
    x = dev.tensor([1, 2, 3], "i32")
    for exponent in range(4):
        assert (x**exponent).tolist() == [1, 2**exponent, 3**exponent]
    for exponent in (-1, np.int64(-2)):
        with pytest.raises(hostrt.ArgumentError, match="no negative powers"):
            x**exponent


def test_a_function_of_integers_that_has_fractions_gives_float32(dev):
    assert_array_equal(
        computed(dev, "reciprocal", np.array([4, -2, 0], "i4")), np.float32([0.25, -0.5, np.inf]), strict=True
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_is_exact_where_it_can_be(dev, dtype):
    info = np.finfo(dtype)
    whole = [(x, n, x**n) for x in range(-300, 301) for n in range(54) if abs(x**n) <= 2 ** (info.nmant + 1)]
    roots = [(x * x, 0.5, x) for x in range(4096)]
    twos = [(2, n, 2.0**n) for n in range(info.minexp - info.nmant, info.maxexp)]
    squares = [(x, 2, x * x) for x in np.random.default_rng(0).standard_normal(1000).astype(dtype)]
    base, exponent, expected = np.array(whole + roots + twos + squares, dtype).T.copy()
    assert_array_equal(computed(dev, "power", base, exponent), expected)


@pytest.mark.parametrize(("dtype", "base"), cases(FLOATS[:2], [2, 10], lambda dtype, _: dtype == "float32"))
def test_the_logarithm_of_a_power_of_its_base_is_whole(dev, dtype, base):
    exponents = np.arange(-149, 128) if base == 2 else np.arange(-37, 39)
    powers = np.array([float(base) ** int(each) for each in exponents], dtype)
    assert_array_equal(computed(dev, f"log{base}", powers), exponents)


@pytest.mark.parametrize(("dtype", "name"), cases(FLOATS[:2], ["divide", "sqrt"], lambda dtype, _: dtype == "float32"))
def test_results_near_a_tie_round_the_right_way(dev, dtype, name):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    ties = rng.uniform(1, 2, 100_000).astype(dtype).astype(np.longdouble) + float(info.eps) / 2
    others = rng.uniform(1, 2, len(ties)).astype(dtype)
    operands = [(ties * ties).astype(dtype)] if name == "sqrt" else [(ties * others).astype(dtype), others]
    assert_agrees(name, computed(dev, name, *operands), *operands)
    steps = np.arange(200, dtype=dtype) * info.eps
    operands = all_pairs(np.concatenate([1 + steps, 2 - steps, 2 + 2 * steps, 4 - 2 * steps]))[: len(operands)]
    assert_agrees(name, computed(dev, name, *operands), *operands)
    operands = [np.arange(5000, dtype=dtype) * info.smallest_subnormal, np.full(5000, 4, dtype)][: len(operands)]
    assert_agrees(name, computed(dev, name, *operands), *operands)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_angles_that_are_nearest_to_a_quarter_turn(dev, dtype):
    """The continued fraction of 2^exponent / (pi / 2) gives the nearest for each exponent."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, before, digits = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(1 / rest) * digits + before) < 2 ** (info.nmant + 1):
                rest, before, digits = mpmath.frac(1 / rest), digits, following
            angles.append(np.ldexp(float(digits), exponent))
    angles = np.array(angles, dtype)
    assert_agrees("tan", computed(dev, "tan", angles), angles)


def test_the_lesser_zero_is_the_negative_one(dev):
    zeros = np.float32([0, -0.0]), np.float32([-0.0, 0])
    assert np.signbit(computed(dev, "minimum", *zeros)).all()
    assert not np.signbit(computed(dev, "maximum", *zeros)).any()


@pytest.mark.parametrize(("dtype", "name"), cases(FLOATS, ["where"], lambda dtype, _: dtype == "float32"))
def test_where_keeps_every_value(dev, dtype, name):
    x, y = all_pairs(edge_values(dtype))
    condition = np.random.default_rng(0).random(len(x)) < 0.5
    assert_same_floats(computed(dev, name, condition, x, y), np.where(condition, x, y))


def test_the_measure_of_error_notices_each_kind(backend):
    x = np.float32([0, 0, 1, 200, -200, np.nan, 1])
    wrong = np.float32([-0.0, 1e-45, np.nan, 3.4e38, 1, 0, np.expm1(1) + 1e-6])
    assert (errors("expm1", wrong, x) > ULPS["expm1"]).all()
    with pytest.raises(AssertionError, match=r"1 of 1 differ; sqrt\("):
        assert_agrees("sqrt", np.nextafter(np.float32([2]), 3), np.float32([4]))


@pytest.mark.parametrize("qualifier", ["", pytest.param("precise", marks=pytest.mark.exhaustive)])
def test_a_kernel_can_import_the_functions(dev, qualifier):
    """Its own names and Slang's keep their meaning, and the constants of double do not make it need Float64."""
    kernel = snippet(
        "import elementary; StructuredBuffer<float> bits; RWStructuredBuffer<float> scaled;",
        f"{qualifier} float x = bits[id.x], four = 4 * cos(0.0) + elementary::erf(x - bits[id.x]);"
        "scaled[id.x] = exact::divide(elementary::sin(x), four);",
    )
    x, result = np.float32([1e30, -3, 1e-20]), dev.empty(3, "f32")
    dev.dispatch(kernel, 3, bits=dev.tensor(x), scaled=result)
    assert_agrees("sin", 4 * result.numpy(), x)
    assert not kernel.capabilities


def values_to_convert(source, target):
    """Every value of a narrow dtype. Otherwise those at, and next to, the ties between the target's floats."""
    own, rng = np.dtype(source), np.random.default_rng(0)
    if source != "bool" and own.itemsize <= 2:
        return np.arange(256**own.itemsize).astype(f"u{own.itemsize}").view(own)
    found = [edge_values(own), random_values(own, 2000, rng)]
    with np.errstate(all="ignore"):
        if target in FLOATS and source in INTEGERS:
            digits = min(ml_dtypes.finfo(target).nmant + 2, 8 * own.itemsize - 1)
            ties = rng.integers(2 ** (digits - 1), 2**digits, 2000).astype(own) | 1
            ties <<= rng.integers(8 * own.itemsize - digits + 1, size=2000).astype(own)
            found += [ties - 1, ties, ties + 1, -ties]
        elif source in FLOATS:
            ties = 2.0 ** np.arange(66)
            if target in FLOATS:
                lower = np.concatenate([edge_values(target), values_to_convert(target, "bool")])
                upper = (lower.view(f"u{lower.itemsize}") + 1).view(target)
                ties = (lower.astype("f8") + upper.astype("f8")) / 2
            ties = np.concatenate([ties, -ties, [65520]]).astype(own)
            found += [np.nextafter(ties, own.type(0)), ties, np.nextafter(ties, 2 * ties)]
    return np.concatenate(found)


def converted(values, target):
    """ml_dtypes rounds twice on the way to bfloat16, and NumPy leaves a float past an integer's range to the CPU."""
    with np.errstate(all="ignore"):
        if target == "bool" or (target in INTEGERS and values.dtype.name not in FLOATS):
            return values.astype(target)
        wide = (values.astype("f8") if values.dtype.name in FLOATS else values).astype(np.longdouble)
        if target in FLOATS:
            info = ml_dtypes.finfo(target)
            unit = np.ldexp(np.longdouble(1), np.maximum(np.frexp(wide)[1] - 1, info.minexp) - info.nmant)
            return (np.rint(wide / unit) * unit).astype("f8").astype(target)
        size = max(np.dtype(target).itemsize, 4)
        ends = np.iinfo(f"i{size}").min, np.iinfo(target if target in ("uint32", "uint64") else f"i{size}").max
        whole = np.clip(np.trunc(np.where(np.isnan(wide), 0, wide)), *map(np.longdouble, ends))
        return np.where(whole < 0, whole.astype("i8").view("u8"), whole.astype("u8")).astype(target)


QUICK_CONVERSIONS = {
    "float16": ["float32"],
    "bfloat16": ["float16"],
    "float32": ["float16", "bfloat16", "float64", "int32", "uint8", "uint64", "bool"],
    "float64": ["float32", "float16", "int64"],
    "int32": ["bfloat16", "int8"],
    "int64": ["float32"],
    "uint64": ["float64"],
}


@pytest.mark.parametrize(
    ("source", "target"),
    cases(*[[*FLOATS, *INTEGERS, "bool"]] * 2, lambda source, target: target in QUICK_CONVERSIONS.get(source, ())),
)
def test_astype(dev, source, target):
    values = values_to_convert(source, target)
    result, expected = dev.tensor(values).astype(target).numpy(), converted(values, target)
    if target in FLOATS:
        assert_same_floats(result, expected)
    else:
        assert_array_equal(result, expected, strict=True)

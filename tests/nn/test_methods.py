"""The tuned kernels against PyTorch. Small problems are given the kernels that large ones would get."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import hostrt
from hostrt import backends
from hostrt.nn.methods import choice
from tests.nn.peer import DTYPES, assert_equals_torch, values
from tests.vq.samples import with_more_draws_if_exhaustive

SMALL, LARGE = st.integers(1, 3), st.integers(6, 9)
PLANE = st.tuples(st.integers(17, 30), st.integers(17, 30))


class Method(NamedTuple):
    spatial: Any
    kernel: Any  # or the output size, if there is no stride
    stride: Any
    # A spatial shape, kernel and stride that must reach these kernels: forward, avg backward and max backward.
    example: tuple
    kernels: str
    layout: str = "contiguous"  # of the example
    channels: int = 3


METHODS = {
    "small 1d": Method(
        st.tuples(st.integers(20, 1500)),
        st.integers(2, 7),
        SMALL,
        ((1201,), 3, 1),
        "register_tile register_tile register_tile",
    ),
    "small 2d": Method(PLANE, SMALL, SMALL, ((19, 21), 3, 1), "register_tile register_tile register_tile"),
    "small 3d": Method(
        st.tuples(LARGE, LARGE, st.integers(12, 15)),
        SMALL,
        SMALL,
        ((4, 5, 24), 2, 2),
        "register_tile register_tile register_tile",
    ),
    "overlapping": Method(PLANE, LARGE, st.integers(1, 2), ((19, 21), 7, 1), "separable separable scattered"),
    "apart": Method(PLANE, LARGE, st.integers(5, 11), ((29, 21), 7, 7), "strips spread_planar sparse"),
    "adaptive": Method(PLANE, LARGE | SMALL, None, ((29, 23), 3, None), "strips spread_planar sparse"),
    "overlapping, channels last": Method(
        PLANE, LARGE, st.integers(1, 3), ((19, 21), 7, 2), "general shared_tile ring", "channels_last"
    ),
    "apart, channels last": Method(
        PLANE, LARGE, st.integers(5, 11), ((29, 21), 7, 6), "strips spread spread", "channels_last", 8
    ),
    "upsampling, channels last": Method(
        PLANE, st.integers(31, 45), None, ((9, 11), 23, None), "general shared_tile shared_tile", "channels_last"
    ),
    "global": Method(PLANE | st.just((131, 127)), st.just(1), None, ((131, 127), 1, None), "runs global sparse"),
    "long 1d": Method(st.tuples(st.integers(200, 5000)), LARGE, None, ((2501,), 7, None), "runs spread_planar sparse"),
    "short 1d": Method(
        st.tuples(st.integers(200, 300)),
        st.integers(40, 70),
        None,
        ((225,), 44, None),
        "shared_tile spread_planar sparse",
    ),
    "large 3d": Method(
        st.tuples(LARGE, LARGE, LARGE), st.integers(4, 5), st.just(4), ((9, 9, 9), 4, 4), "strips spread_planar sparse"
    ),
    "adaptive 3d, channels last": Method(
        st.tuples(LARGE, LARGE, LARGE), SMALL, None, ((7, 8, 11), 3, None), "strips spread spread", "channels_last", 6
    ),
    "upsampling 3d": Method(
        st.tuples(SMALL, SMALL, SMALL), LARGE, None, ((2, 3, 2), 7, None), "general general general"
    ),
}


@pytest.fixture(autouse=True)
def tuned(monkeypatch, replanned):
    monkeypatch.setattr(choice, "SMALLEST_TUNED_WORK", 0)


@st.composite
def calls(draw, family, method):
    spatial = draw(method.spatial)
    kernel = tuple(draw(method.kernel) for _ in spatial)
    if method.stride is None:
        return spatial, {"output_size": kernel}
    options = {
        "kernel_size": kernel,
        "stride": tuple(draw(method.stride) for _ in spatial),
        "padding": tuple(draw(st.integers(0, size // 2)) for size in kernel),
        "ceil_mode": draw(st.booleans()),
    }
    if family == "avg_pool":
        options["count_include_pad"] = draw(st.booleans())
        if len(spatial) > 1:
            options["divisor_override"] = draw(st.sampled_from([None, None, 3]))
    return spatial, options


def compare(family, call, channels, dtype, layout, data_seed):
    spatial, options = call
    name = f"{'adaptive_' * ('output_size' in options)}{family}{len(spatial)}d"
    assert_equals_torch(name, values(family, (3, channels, *spatial), dtype, data_seed), options, layout)


def kernel_names(family, method):
    forward, avg_backward, max_backward = method.kernels.split()
    if family == "avg_pool":
        is_a_forward = avg_backward == "separable"
        return {f"avg_pool_{forward}", f"avg_pool_{avg_backward}{'' if is_a_forward else '_backward'}"}
    return {f"max_pool_{forward}", f"argmax_pool_{forward}", f"max_pool_{max_backward}_backward"}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("family", ["max_pool", "avg_pool"])
def test_equal_to_pytorch(dev, family, method):
    spatial, kernel, stride = method.example
    options = {"kernel_size": kernel, "stride": stride} if stride else {"output_size": kernel}
    compare(family, (spatial, options), method.channels, np.float16, method.layout, 0)
    assert kernel_names(family, method) <= {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("small 2d", {"count_include_pad": False}),
        ("small 3d", {"divisor_override": 3}),
        ("overlapping", {"divisor_override": 3}),
        ("apart", {"count_include_pad": False}),
        ("apart, channels last", {"divisor_override": 3}),
    ],
    ids=str,
)
def test_an_average_of_padded_windows_takes_other_divisors(dev, name, options):
    method = METHODS[name]
    spatial, kernel, stride = method.example
    options = options | {"kernel_size": kernel, "stride": stride, "padding": kernel // 2, "ceil_mode": True}
    compare("avg_pool", (spatial, options), 4, np.float32, method.layout, 0)
    assert kernel_names("avg_pool", method) <= {kernel.name for kernel in dev.reached}


@pytest.mark.exhaustive
@with_more_draws_if_exhaustive
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("family", ["max_pool", "avg_pool"])
def test_any_call_is_equal_to_pytorch(dev, family, method):
    # Nearly every call compiles a pipeline, so the backends share the work: each has examples of its own.
    @seed(backends.NAMES.index(dev.backend))
    @settings(max_examples=5)
    @given(
        calls(family, method),
        st.sampled_from([3, 4, 6, 8, 16]),
        st.sampled_from(DTYPES),
        st.sampled_from(["contiguous", "channels_last"]),
        st.integers(0, 99),
    )
    def draw(call, channels, dtype, layout, data_seed):
        compare(family, call, channels, dtype, layout, data_seed)

    draw()


def test_large_windows_of_unequal_divisors_are_spread_in_two_passes(dev):
    options = {"kernel_size": 7, "stride": 1, "padding": 3, "count_include_pad": False, "ceil_mode": True}
    compare("avg_pool", ((19, 21), options), 4, np.float32, "contiguous", 0)
    assert {"avg_pool_separable", "avg_pool_register_tile_backward"} <= {kernel.name for kernel in dev.reached}


# A workgroup's tiles cross planes, and windows hang over every edge. A line longer than 32 taps takes two passes.
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "kernel", "stride", "method"),
    [
        ((2, 5, 23, 24), DTYPES[0], "contiguous", (5, 5), 1, "separable"),
        ((2, 3, 13, 27), DTYPES[2], "contiguous", (6, 11), (1, 2), "separable"),
        ((2, 32, 11, 13), DTYPES[1], "channels_last", (8, 5), (2, 1), "separable"),
        pytest.param((1, 2, 30, 31), DTYPES[0], "contiguous", (28, 29), 1, "separable", marks=pytest.mark.exhaustive),
        ((1, 2, 30, 31), DTYPES[0], "contiguous", (28, 30), 1, "register_tile"),
    ],
)
@pytest.mark.parametrize("family", ["max_pool", "avg_pool"])
def test_large_overlapping_windows(dev, family, shape, dtype, layout, kernel, stride, method):
    options = {"kernel_size": kernel, "stride": stride, "padding": [size // 2 for size in kernel], "ceil_mode": True}
    assert_equals_torch(f"{family}2d", values(family, shape, dtype, 1), options, layout)
    assert f"{family}_{method}" in {kernel.name for kernel in dev.reached}


def test_hundreds_of_workgroups_whose_size_is_no_power_of_two(dev):
    x = values("max_pool", (2, 531, 7, 96), DTYPES[0], 1)
    assert_equals_torch("max_pool2d", x, {"kernel_size": (5, 7), "stride": 1, "padding": (2, 3)})
    assert {"argmax_pool_separable", "max_pool_scattered_backward"} <= {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "options", "method"),
    [
        ((2, 3, 19, 21), DTYPES[0], "contiguous", {"kernel_size": 3, "stride": 1, "padding": 1}, "register_tile"),
        ((1, 1, 258, 256), DTYPES[2], "contiguous", {"kernel_size": 2}, "register_tile"),  # positions of 17 bits
        ((2, 5, 23, 24), DTYPES[0], "contiguous", {"kernel_size": 5, "stride": 1, "padding": 2}, "separable"),
        ((3, 3, 29, 23), DTYPES[0], "contiguous", {"output_size": 3}, "strips"),
        ((2, 8, 9, 37), DTYPES[1], "channels_last", {"output_size": 2}, "strips"),
        ((3, 7, 7, 7), DTYPES[1], "contiguous", {"output_size": 1}, "runs"),
    ],
)
def test_ties_and_nans_have_pytorchs_winner(dev, shape, dtype, layout, options, method):
    generator = np.random.default_rng(0)
    for pool in ([-np.inf], [-0.0, 0.0, -1], [-0.0, -1, -np.inf], [np.nan, -np.nan, np.inf, 1], [np.inf, 2, 2, 1]):
        x = generator.choice(pool, shape).astype(dtype)
        assert_equals_torch(f"{'adaptive_' * ('output_size' in options)}max_pool2d", x, options, layout)
    assert f"argmax_pool_{method}" in {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[2]])
def test_a_spread_over_many_slabs_ends_within_a_vector(dev, monkeypatch, dtype):
    monkeypatch.setattr("hostrt.nn.methods.spread.THREADS_TO_FILL_A_GPU", 1)
    compare("avg_pool", ((11, 13), {"output_size": 3}), 201, dtype, "contiguous", 0)
    assert "avg_pool_spread_planar_backward" in {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize(("norm_type", "kernel"), [(1, 2), (2, 2), (2, 7)])
def test_norms_whose_powers_the_average_takes(dev, norm_type, kernel):
    options = {"norm_type": norm_type, "kernel_size": kernel, "ceil_mode": True}
    assert_equals_torch("lp_pool2d", values("lp_pool", (3, 3, 29, 21), DTYPES[1], 0), options)


def test_every_tuned_kernel_has_a_method():
    covered = [kernel_names(family, method) for family in ("max_pool", "avg_pool") for method in METHODS.values()]
    names = {kernel.name for kernel in hostrt.Registry.builtin() if (kernel.tune_family or "").startswith("pool_")}
    assert names == set().union(*covered)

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
        ((4, 5, 12), 2, 2),
        "register_tile register_tile register_tile",
    ),
    "overlapping": Method(PLANE, LARGE, st.integers(1, 2), ((19, 21), 7, 1), "separable shared_tile scattered"),
    "apart": Method(PLANE, LARGE, st.integers(5, 11), ((29, 21), 7, 7), "shared_tile spread_planar sparse"),
    "adaptive": Method(PLANE, LARGE | SMALL, None, ((29, 23), 3, None), "shared_tile spread_planar sparse"),
    "overlapping, channels last": Method(
        PLANE, LARGE, st.integers(1, 3), ((19, 21), 7, 2), "general shared_tile ring", "channels_last"
    ),
    "apart, channels last": Method(
        PLANE, LARGE, st.integers(5, 11), ((29, 21), 7, 6), "general spread spread", "channels_last"
    ),
    "upsampling, channels last": Method(
        PLANE, st.integers(31, 45), None, ((9, 11), 23, None), "general shared_tile shared_tile", "channels_last"
    ),
    "global": Method(PLANE | st.just((131, 127)), st.just(1), None, ((131, 127), 1, None), "general global sparse"),
    "large 3d": Method(
        st.tuples(LARGE, LARGE, LARGE), st.integers(4, 5), st.just(4), ((9, 9, 9), 4, 4), "general general general"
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
        return {f"avg_pool_{forward}", f"avg_pool_{avg_backward}_backward"}
    return {f"max_pool_{forward}", f"argmax_pool_{forward}", f"max_pool_{max_backward}_backward"}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("family", ["max_pool", "avg_pool"])
def test_equal_to_pytorch(dev, family, method):
    spatial, kernel, stride = method.example
    options = {"kernel_size": kernel, "stride": stride} if stride else {"output_size": kernel}
    compare(family, (spatial, options), 3, np.float16, method.layout, 0)
    assert kernel_names(family, method) <= {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("small 2d", {"count_include_pad": False}),
        ("small 3d", {"divisor_override": 3}),
        ("overlapping", {"count_include_pad": False}),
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


def test_every_tuned_kernel_has_a_method():
    covered = [kernel_names(family, method) for family in ("max_pool", "avg_pool") for method in METHODS.values()]
    names = {kernel.name for kernel in hostrt.Registry.builtin() if (kernel.tune_family or "").startswith("pool_")}
    assert names == set().union(*covered)

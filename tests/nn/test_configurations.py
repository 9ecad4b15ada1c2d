"""Every legal configuration of a method gives the right result, not only the one that is chosen."""

import dataclasses
import itertools
import random

import pytest

from hostrt.nn import windowed
from hostrt.nn.geometry import UNIT, adaptive_axes, fixed_axes
from hostrt.nn.methods import choice
from hostrt.nn.problem import KernelCall, Problem
from hostrt.registry.needs import unsupported_reason
from tests.nn.peer import DTYPES, assert_equals_torch, values
from tests.vq.samples import with_more_draws_if_exhaustive

F32, F16, BF16 = DTYPES
LAST = "channels_last"
# A method, and a call whose passes it takes wherever it suits them. An integer is an adaptive output size.
CALLS = [
    ("REGISTER_TILE", "max_pool", (3, 5, 13, 15), F16, "contiguous", (3, 2, 1)),
    ("REGISTER_TILE", "avg_pool", (3, 5, 11, 13), BF16, "contiguous", (3, 1, 1)),
    ("SEPARABLE", "max_pool", (1, 5, 13, 15), F16, "contiguous", (5, 1, 2)),
    ("SHARED_TILE", "max_pool", (3, 7, 19, 23), F16, "contiguous", 4),
    ("SHARED_TILE", "avg_pool", (3, 7, 19, 24), BF16, "contiguous", 5),
    ("STRIPS", "max_pool", (3, 7, 19, 23), BF16, "contiguous", 4),
    ("STRIPS", "avg_pool", (3, 8, 19, 24), F16, LAST, 2),
    ("RUNS", "max_pool", (3, 7, 19, 23), BF16, "contiguous", 1),
    ("SPARSE", "max_pool", (3, 5, 45, 37), F16, "contiguous", (3, 2, 1)),
    ("SCATTERED", "max_pool", (3, 5, 35, 37), F32, "contiguous", (7, 1, 3)),
    ("RING", "max_pool", (2, 6, 19, 23), F16, LAST, (7, 2, 3)),
    ("SPREAD_PLANAR", "avg_pool", (3, 7, 29, 23), F16, "contiguous", (7, 5, 3)),
    ("SPREAD", "max_pool", (2, 6, 29, 23), F32, LAST, 3),
    ("GLOBAL_AVERAGE", "avg_pool", (3, 7, 5, 7), F16, "contiguous", 1),
    ("GENERAL", "max_pool", (2, 4, 9, 7), BF16, LAST, 2),
]


@with_more_draws_if_exhaustive
@pytest.mark.parametrize(("name", "family", "shape", "dtype", "layout", "window"), CALLS)
def test_a_configuration_that_is_not_the_default(dev, monkeypatch, name, family, shape, dtype, layout, window):
    method, generator, tried = getattr(choice, name), random.Random(f"{name} {family} {dev.backend}"), []

    def choose(problem, info):
        calls = [method.call(problem, *each) for each in method.configurations(problem, info)]
        if not calls:
            return choice.choose(problem, info)
        tried.append(generator.choice([each for each in calls if each != method.choose(problem, info)]))
        return tried[-1]

    monkeypatch.setattr(windowed, "choose", choose)
    if isinstance(window, int):
        operator, options = f"adaptive_{family}2d", {"output_size": window}
    else:
        operator, options = f"{family}2d", dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
    assert_equals_torch(operator, values(family, shape, dtype, 1), options, layout)
    assert tried


def kernels_of(chosen):
    return (
        [chosen.specialized] if isinstance(chosen, KernelCall) else kernels_of(chosen.first) + kernels_of(chosen.second)
    )


@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (13, 1, 6), (27, 1, 13), 1, 7], ids=str)
def test_a_small_device_can_run_what_is_chosen(dev, window):
    small = dataclasses.replace(dev.info, max_shared_bytes=16384, max_workgroup_threads=256, max_push_bytes=128)
    passes = [("max", False), ("argmax", False), ("avg", False), ("max", True), ("avg", True)]
    for size, inner, dtype, kind in itertools.product([40, 61, 501], [1, 64], ["f32", "f16"], passes):
        spatial = size, size
        axes = adaptive_axes("", spatial, window) if window in (1, 7) else fixed_axes("", spatial, *window, 1, False)
        problem = Problem(*kind, 256 // inner, inner, UNIT, *axes, dtype, dtype)
        for kernel, constants in kernels_of(choice.choose(problem, small)):
            assert unsupported_reason(kernel, small, kernel.defaults | constants) is None

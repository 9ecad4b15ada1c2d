"""Every operator and argument against PyTorch on the CPU, refusals included."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import hostrt
from hostrt import nn
from hostrt.compare import assert_matches
from tests.nn.peer import DTYPES, arranged, assert_equals_torch, noise, torch_forward, values
from tests.vq.samples import with_more_draws_if_exhaustive

seeds, dtypes = st.integers(0, 2**16), st.sampled_from(DTYPES)
layouts = st.sampled_from(["contiguous", "channels_last", "strided"])
TORCH_REFUSALS = (RuntimeError, ValueError, IndexError, ZeroDivisionError)


def per_axis(rank, values):
    return values | st.tuples(*[values] * rank)


def mostly(usual, rare):
    return st.integers(0, 19).flatmap(lambda number: rare if number == 7 else usual)


@st.composite
def shapes(draw, rank):
    batch = draw(mostly(st.sampled_from([(), (1,), (2,), (3,)]), st.just((0,))))
    return (
        *batch,
        draw(st.integers(1, 5)),
        *[draw(mostly(st.integers(3, 11), st.integers(0, 2))) for _ in range(rank)],
    )


@st.composite
def arguments(draw, family, rank):
    if family.startswith("adaptive"):
        size = mostly(st.integers(1, 13), st.just(-1))
        return {"output_size": draw(size | st.tuples(*[size | st.none() if rank > 1 else size] * rank))}
    options = {
        "kernel_size": draw(per_axis(rank, mostly(st.integers(1, 4), st.sampled_from([0, -1, 12])))),
        "stride": draw(st.none() | per_axis(rank, mostly(st.integers(1, 4), st.integers(-1, 0)))),
        "ceil_mode": draw(st.booleans()),
    }
    if family == "lp_pool":
        if rank == 1:  # PyTorch multiplies by it
            options["kernel_size"] = int(np.squeeze(options["kernel_size"]))
        return options | {"norm_type": draw(st.sampled_from([1, 2, 3, 0.5, 2.5, -1.5, 0, np.inf, -np.inf]))}
    options["padding"] = draw(st.just(0) | per_axis(rank, mostly(st.integers(0, 1), st.sampled_from([-1, 2]))))
    if family == "max_pool":
        return options | {"dilation": draw(st.just(1) | per_axis(rank, mostly(st.integers(1, 3), st.just(0))))}
    options["count_include_pad"] = draw(st.booleans())
    return options if rank == 1 else options | {"divisor_override": draw(st.none() | st.integers(-2, 5))}


@with_more_draws_if_exhaustive
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", ["max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool"])
@settings(max_examples=60)
@given(data=st.data(), dtype=dtypes, layout=layouts, seed=seeds)
def test_equal_to_pytorch_or_refused_by_both(dev, family, rank, data, dtype, layout, seed):
    name, options = f"{family}{rank}d", data.draw(arguments(family, rank))
    x = values(family, data.draw(shapes(rank)), dtype, seed)
    # PyTorch refuses an empty axis, but for a shortcut to the mean that gives NaN. hostrt always refuses it.
    assume(family != "adaptive_avg_pool" or all(x.shape[-rank:]) or set(np.ravel(options["output_size"])) != {1})
    try:
        torch_forward(name, x, options)
    except TORCH_REFUSALS:
        with pytest.raises(hostrt.ArgumentError, match=name):
            getattr(nn, name)(x, **options)
        return
    if family == "max_pool":  # PyTorch writes out of bounds where a window misses the input
        assume(torch_forward(name, np.zeros(x.shape), options)[1].isfinite().all())
    assert_equals_torch(name, x, options, layout)


@pytest.mark.parametrize("rank", [1, 2, 3])
@settings(max_examples=30)
@given(data=st.data(), dtype=dtypes, layout=layouts, seed=seeds)
def test_max_unpool(dev, rank, data, dtype, layout, seed):
    name, x = f"max_unpool{rank}d", noise(data.draw(shapes(rank)), dtype, seed)
    kernel, stride = data.draw(st.integers(1, 3)), data.draw(st.none() | st.integers(1, 3))
    options = {"kernel_size": kernel, "stride": stride, "padding": data.draw(st.integers(0, kernel // 2))}
    sizes = [(size - 1) * (stride or kernel) + kernel - 2 * options["padding"] for size in x.shape[-rank:]]
    if data.draw(st.booleans()):
        options["output_size"] = sizes = [size + data.draw(mostly(st.integers(0, 1), st.just(-4))) for size in sizes]
    # Distinct, since PyTorch leaves the winner of duplicates open.
    plane, count = max(np.prod(np.maximum(sizes, 1)), 1), np.prod(x.shape[-rank:])
    assume(count <= plane)
    order = np.random.default_rng(seed).random((*x.shape[:-rank], plane)).argsort()
    indices, leaf = order[..., :count].reshape(x.shape), torch.from_numpy(x.astype(np.float64)).requires_grad_()
    try:
        expected = getattr(torch.nn.functional, name)(leaf, torch.from_numpy(indices), **options)
    except TORCH_REFUSALS:
        with pytest.raises(hostrt.ArgumentError, match=name):
            getattr(nn, name)(x, indices, **options)
        return
    assert_matches(getattr(nn, name)(arranged(x, layout), indices, **options), expected.detach(), rtol=0, atol=0)
    gradient = noise(expected.shape, dtype, seed + 1)
    expected.backward(torch.from_numpy(gradient.astype(np.float64)))
    assert_matches(getattr(nn, f"{name}_backward")(arranged(gradient, layout), indices), leaf.grad, rtol=0, atol=0)

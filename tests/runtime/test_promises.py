"""Strict mode and `check_kernel` hold a kernel to `[overwrites]`."""

import numpy as np
import pytest

import hostrt
from hostrt.testing import check_kernel
from tests.snippets import snippet


@pytest.fixture(scope="module")
def strict(backend):
    with hostrt.Device(backend, checked="strict") as device:
        yield device


def skipping(element="uint", value="0xFDFDFDFD", marks='[overwrites] [shape("n")]'):
    return snippet(
        f'{marks} RWStructuredBuffer<{element}> y; [shape("1")] RWStructuredBuffer<uint> calls;',
        f"InterlockedAdd(calls[0], 1); if (id.x != skipped) y[id.x] = {value};",
        "uniform uint n, uniform uint skipped",
        '[grid("n")]',
    )


def test_the_first_unwritten_element_is_named(strict):
    strict.call(skipping(), n=5, skipped=3)
    with pytest.raises(hostrt.KernelFaultError, match=r"y: 1 of 5 elements were never written: y\[3\], .*overwrites"):
        strict.wait()


def test_a_kept_promise_leaves_the_results_of_one_run(strict):
    y, calls = strict.call(skipping(), n=5, skipped=9)
    assert (y.numpy().tolist(), calls.item()) == ([0xFDFDFDFD] * 5, 5)


def test_no_promise_covers_a_partial_launch_or_the_rest_of_a_longer_tensor(strict):
    assert strict.call(skipping(), 1, n=2, skipped=9)[0].numpy().tolist() == [0xFDFDFDFD, 0]
    y = strict.tensor([7, 7, 7], "u32")
    strict.call(skipping(marks='[overwrites] [buffer("u32", "n")]'), y=y, n=2, skipped=9)
    assert y.numpy().tolist() == [0xFDFDFDFD, 0xFDFDFDFD, 7]


def test_padding_need_not_be_written_but_every_field_must(strict):
    kernel = snippet(
        'struct Pair { float3 first; float4 second; }; [overwrites] [shape("2")] RWStructuredBuffer<Pair> y;',
        "y[id.x].first = 1; if (id.x != skipped) y[id.x].second = 2;",
        "uniform uint skipped",
    )
    assert strict.call(kernel, 2, skipped=9).numpy()["second"].tolist() == [[2] * 4] * 2
    with pytest.raises(hostrt.KernelFaultError, match=r"never written: y\[1\],"):
        strict.call(kernel, 2, skipped=1).numpy()


def test_a_texture(strict):
    kernel = snippet('[overwrites] [shape("2, 3")] RWTexture2D<float> image;', "image[id.xy] = 1;")
    assert strict.call(kernel, (3, 2)).numpy().tolist() == [[1] * 3] * 2
    with pytest.raises(hostrt.KernelFaultError, match=r"never written: image\[0, 2, 0\]"):
        strict.call(kernel, (2, 2)).numpy()


def test_check_kernel_starts_other_outputs_as_zeros(dev):
    def reference():
        return {"y": np.uint32([7, 0, 7]), "calls": np.uint32([3])}

    arguments = {"n": 3, "skipped": 1}
    assert check_kernel(dev, skipping(value="7", marks='[shape("n")]'), reference, arguments)
    with pytest.raises(AssertionError, match=r"never written: y\[1\], .*overwrites"):
        check_kernel(dev, skipping(value="7"), reference, arguments)

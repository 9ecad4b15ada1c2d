"""Strict mode in texel buffers and textures."""

import numpy as np
import pytest

import hostrt
from hostrt import RaceError
from tests.snippets import snippet


@pytest.fixture(scope="module")
def strict(backend):
    with hostrt.Device(backend, checked="strict") as device:
        yield device


def run(device, kernel, threads, **arguments):
    device.dispatch(kernel, threads, **arguments)
    device.wait()


@pytest.mark.contract
@pytest.mark.parametrize("dtype", ["f32", "u8"])
def test_a_race_in_a_texel_buffer(strict, dtype):
    kernel = snippet("RWBuffer<float4> texels;", "texels[id.x + 1] = texels[id.x + shift] + 1;", "uniform uint shift")
    run(strict, kernel, 3, texels=strict.zeros((4, 4), dtype), shift=1)
    with pytest.raises(RaceError, match=r"a race: .* texels\[1\] at <text>:4"):
        run(strict, kernel, 2, texels=strict.zeros((4, 4), dtype), shift=0)


@pytest.mark.contract
def test_texels_that_nothing_has_written(strict):
    values, result = strict.empty(4), strict.zeros(4)
    run(strict, snippet("RWBuffer<float> texels;", "texels[id.x] = 7;"), 2, texels=values)
    for kind in ("Buffer", "StructuredBuffer"):
        copy = snippet(f"{kind}<float> values; RWStructuredBuffer<float> result;", "result[id.x] = values[id.x];")
        run(strict, copy, 2, values=values, result=result)
        assert result.tolist()[:2] == [7, 7]
        with pytest.raises(RaceError, match=r"reads values\[2\] at <text>:4, which nothing has written"):
            run(strict, copy, 3, values=values, result=result)


def test_a_race_in_a_texture(strict):
    kernel = snippet(
        "RWTexture2D<uint> image;",
        """if (id.x == 0) image[uint2(2, 1)] = 5;
        if (id.x > 0) InterlockedAdd(image[uint2(column, 1)], 1);
        image[uint2(0, 0)] = 9;""",
        "uniform uint column",
    )
    image = strict.texture(np.zeros((2, 3), "u4"))
    run(strict, kernel, 4, image=image, column=1)
    assert image.numpy().ravel().tolist() == [9, 0, 0, 0, 3, 5]
    with pytest.raises(RaceError, match=r"a race: .* image\[2, 1\] at <text>:[45], .* at <text>:[45]"):
        run(strict, kernel, 2, image=image, column=2)


def test_two_levels_of_a_texture_do_not_race(strict):
    kernel = snippet("RWTexture2D<float> large, small;", "large[id.xy] = id.x; small[1 - id.xy] = id.x;")
    image = strict.texture(np.zeros((4, 4), "f4"), levels=2)
    run(strict, kernel, (2, 2), large=hostrt.aliased(image.level(0)), small=hostrt.aliased(image.level(1)))
    assert image.level(1).numpy().ravel().tolist() == [1, 0, 1, 0]

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt.registry.kernel import DTYPES
from hostrt.texture_formats import FORMATS
from tests.snippets import outputs, snippet

pytestmark = pytest.mark.contract

RESULT = "RWStructuredBuffer<float> result;"
RAMP = np.float32([[0, 10], [20, 30]])
TEXELS = {"f32": "float4", "u32": "uint4", "i32": "int4"}


def sampling(call="photo.SampleLevel(how, at, 0)", declarations="Texture2D<float> photo; SamplerState how;"):
    return snippet(declarations + RESULT, f"result[0] = {call};", "uniform float2 at")


def test_each_format_is_loaded_and_written(dev):
    assert {"rgba8", "r8", "rgba16f", "r32f", "rgba32f", "r32ui", "r32i"} <= dev.info.writable_formats
    for name in sorted(dev.info.writable_formats - {"r64ui", "r64i"}):
        dtype, channels, seen_as, _ = FORMATS[name]
        texel = TEXELS[seen_as]
        kernel = snippet(f"Texture2D<{texel}> source; RWTexture2D<{texel}> result;", "result[id.yx] = source[id.xy];")
        array = np.random.default_rng(0).integers(100, size=(3, 5, channels)).astype(DTYPES[dtype])
        result = dev.empty_texture((5, 3, channels), name)
        dev.dispatch(kernel, (5, 3), source=dev.texture(array, name), result=result)
        assert_array_equal(result.numpy(), array.swapaxes(0, 1), name, strict=True)


@pytest.mark.parametrize(
    ("array", "name", "shape"),
    [
        (np.zeros((2, 3), "u1"), "r8", (2, 3)),
        (np.zeros((2, 3, 3), "u1"), "rgba8", (2, 3, 4)),
        (np.zeros((2, 3, 2)), "rg32f", (2, 3, 2)),
        (np.zeros((2, 3, 4), ">f2"), "rgba16f", (2, 3, 4)),
        (np.zeros((4, 2, 3, 1), "i4"), "r32i", (4, 2, 3, 1)),
    ],
)
def test_an_array_picks_its_format(dev, array, name, shape):
    texture = dev.texture(array)
    assert (texture.format, texture.shape, texture.numpy().shape) == (name, shape, shape)


def test_floats_become_normalized_bytes_with_an_opaque_alpha(dev):
    assert dev.texture([[[-1, 0.5, 2]]], "rgba8").numpy().tolist() == [[[0, 128, 255, 255]]]


@pytest.mark.parametrize(
    ("filter", "address", "x", "expected"),
    [
        ("linear", "clamp", 0.5, 5),
        ("nearest", "clamp", 0.6, 10),
        ("nearest", "clamp", 1.25, 10),
        ("nearest", "repeat", 1.25, 0),
        ("nearest", "mirror", 1.75, 0),
        ("linear", "border", 1.0, 5),
    ],
)
def test_samplers(dev, filter, address, x, expected):
    how = dev.sampler(filter, address)
    assert outputs(dev, sampling(), 1, photo=dev.texture(RAMP), how=how, at=(x, 0.25)) == [expected]


def test_sample_needs_no_derivatives(dev):
    kernel = hostrt.kernel(
        f'Texture2D<float> photo; SamplerState how; {RESULT} [shader("compute")] [numthreads(2, 2, 1)]'
        "void main(uniform float2 at, uint lane : SV_GroupIndex) { if (lane == 0) result[0] = photo.Sample(how, at); }"
    )
    assert outputs(dev, kernel, 1, photo=dev.texture(RAMP), how=dev.sampler(), at=(0.5, 0.5)) == [15]


def test_a_combined_texture_is_linear_unless_it_is_given_a_sampler(dev):
    kernel, photo = sampling("photo.SampleLevel(at, 0)", "Sampler2D<float> photo;"), dev.texture(RAMP)
    assert outputs(dev, kernel, 1, photo=photo, at=(0.625, 0.25)) == [7.5]
    assert outputs(dev, kernel, 1, photo=(photo, dev.sampler("nearest")), at=(0.625, 0.25)) == [10]
    assert outputs(dev, kernel, 1, photo=photo, photo_sampler=dev.sampler("nearest"), at=(0.625, 0.25)) == [10]


def test_volumes(dev):
    kernel = snippet(
        "Texture3D<float> source; SamplerState how; RWTexture3D<float> result;",
        "uint3 size; source.GetDimensions(size.x, size.y, size.z);"
        "result[id] = source.SampleLevel(how, (id + float3(0.5, 0.5, 1)) / size, 0);",
    )
    volume, result = np.arange(32, dtype="f4").reshape(4, 2, 4, 1), dev.empty_texture((3, 2, 4), "r32f")
    dev.dispatch(kernel, (4, 2, 3), source=dev.texture(volume), how=dev.sampler(), result=result)
    assert_allclose(result.numpy(), (volume[1:, ..., 0] + volume[:-1, ..., 0]) / 2)


def test_bindless_textures_and_samplers(dev):
    kernel = snippet(
        "Texture2D<float> textures[]; RWTexture2D<float> targets[]; SamplerState samplers[];"
        "struct Push { uint first_index; uint second_index; uint how_index; uint result_index; };"
        "[[vk::push_constant]] Push push;",
        "targets[push.result_index][id.xy] = textures[push.first_index][id.xy]"
        " + textures[push.second_index].SampleLevel(samplers[push.how_index], 0.5, 0);",
    )
    first, result = dev.texture(RAMP), dev.empty_texture((2, 2), "r32f")
    dev.dispatch(kernel, (2, 2), first=first, second=first, how=dev.sampler(), result=result)
    assert_array_equal(result.numpy(), RAMP + 15)


def test_textures_of_integers_with_any_channels(dev):
    kernel = snippet(
        "Texture2D<uint> narrow; Texture2D<uint4> wide;" + RESULT, "result[0] = narrow[id.xy] + wide[id.xy].w;"
    )
    assert outputs(dev, kernel, 1, narrow=dev.texture([[7]], "r8ui"), wide=dev.texture([[300]], "r16ui")) == [8]


def test_atomics_on_a_texture(dev):
    kernel = snippet('[format("r32ui")] RWTexture2D<uint> bins;', "InterlockedAdd(bins[uint2(id.x % 2, 0)], 1);")
    bins = dev.empty_texture((1, 2), "r32ui")
    dev.dispatch(kernel, 101, bins=bins)
    assert bins.numpy().tolist() == [[51, 50]]


def test_a_graph_passes_textures_back_and_forth(dev):
    kernel = snippet("Texture2D<float> source; RWTexture2D<float> result;", "result[id.xy] = source[id.yx] + 1;")
    first, second = dev.texture(RAMP), dev.empty_texture((2, 2), "r32f")
    with dev.capture() as graph:
        dev.dispatch(kernel, (2, 2), source=first, result=second)
        dev.dispatch(kernel, (2, 2), source=second, result=first)
    first.copy_from(-RAMP)
    del second
    for _ in range(3):
        graph.replay()
    assert_array_equal(first.numpy(), 6 - RAMP)
    with pytest.raises(hostrt.ArgumentError, match="source and result are the same"):
        dev.dispatch(kernel, (2, 2), source=first, result=first)


def test_call_makes_a_texture_of_its_shape(dev):
    kernel = snippet(
        '[shape("height, width")] Texture2D<float4> source;'
        '[shape("width, height")] [format("rgba8")] RWTexture2D<float4> result;',
        "result[id.yx] = 1 - source[id.xy];",
        "uniform uint width, uniform uint height",
        '[grid("width, height")]',
    )
    photo = np.random.default_rng(0).integers(256, size=(3, 5, 4), dtype="u1")
    assert_array_equal(dev.call(kernel, source=photo), 255 - photo.swapaxes(0, 1), strict=True)
    assert isinstance(dev.call(kernel, source=dev.texture(photo)), hostrt.Texture)


def test_dropped_textures_are_freed(fresh):
    for _ in range(20):
        outputs(fresh, sampling(), 1, photo=fresh.texture(RAMP), how=fresh.sampler(), at=(0, 0))
    gc.collect()
    fresh.wait()
    assert fresh.statistics()["textures"] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda dev: dev.texture(np.zeros(())), r"must have shape \(W,\), \(H, W\)"),
        (lambda dev: dev.texture(np.zeros((2, 2, 5))), "1 to 4 channels"),
        (lambda dev: dev.texture(np.zeros((0, 2))), "each side of a 2D texture must be from 1 to"),
        (lambda dev: dev.empty_texture((1, 10**9), "r8"), "each side of a 2D texture must be from 1 to"),
        (lambda dev: dev.texture(RAMP, "rgba32"), "Did you mean"),
        (lambda dev: dev.texture(RAMP, "rgba8"), "rgba8 has 4 channels, got data with 1"),
        (lambda dev: dev.texture([[300]], "r8ui"), "do not fit"),
        (lambda dev: dev.sampler("cubic"), "filter must be one of 'linear', 'nearest'"),
    ],
)
def test_a_bad_texture_or_sampler(dev, make, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        make(dev)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dev: {"photo": dev.tensor(RAMP)}, "photo must be a Texture, got a Tensor"),
        (lambda dev: {"photo": dev.empty_texture((2, 2, 2), "r32f")}, "photo must be a 2D texture, got a 3D one"),
        (lambda dev: {"photo": dev.empty_texture((2, 2), "r32ui")}, "sees as floats, such as r32f, got r32ui"),
        (lambda dev: {"how": "linear"}, "how must be a Sampler"),
        (lambda dev: {"result": dev.texture(RAMP)}, "result must be a Tensor, got a Texture"),
    ],
)
def test_a_wrong_argument(dev, change, message):
    arguments = {"photo": dev.texture(RAMP), "how": dev.sampler(), "at": (0, 0), "result": dev.zeros(1)}
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.dispatch(sampling(), 1, **arguments | change(dev))


@pytest.mark.parametrize("checked", [False, True])
def test_a_texture_made_in_a_capture_is_cleared_on_each_replay(backend, checked):
    image = '[shape("2, 3")] RWTexture2D<float> image;'
    store, add = snippet(image, "image[id.xy] = 1;"), snippet(image, "image[id.xy] += 1;")
    with hostrt.Device(backend, checked=checked) as device:
        with device.capture() as graph:
            made, returned = device.empty_texture((2, 3), "r32f"), device.call(store, (2, 2))
            device.dispatch(add, (2, 2), image=made)
        for texture in (made, returned):
            texture.copy_from(np.full((2, 3), 7.0))
        graph.replay()
        graph.replay()
        assert made.numpy().tolist() == returned.numpy().tolist() == [[1, 1, 0]] * 2

"""Textures of every kind, their levels and their copies on the device, and texel buffers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt.testing import check_kernel
from hostrt.testing.references.textures import area_means
from tests.environments import ROOT, newer_lavapipe, run_script, validation, validation_messages
from tests.snippets import outputs

pytestmark = pytest.mark.contract

SOURCE = ROOT / "tests" / "kernels" / "textures"
PHOTO = np.arange(16, dtype="f4").reshape(4, 4)
LAYERS = np.arange(24, dtype="f4").reshape(3, 2, 4)
COLORS = np.uint8([[0, 51, 0, 0], [0, 102, 0, 0], [0, 255, 0, 0]])


@pytest.fixture(scope="module")
def kernels():
    return hostrt.compile(SOURCE)


def line_of(text):
    lines = (SOURCE / "kinds.slang").read_text().splitlines()
    return f"kinds.slang:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def levels_of(texture):
    return [texture.level(number).numpy().tolist() for number in range(texture.levels)]


def test_each_kind_is_sampled(dev, kernels):
    faces = np.arange(12.0).repeat(16).reshape(12, 4, 4)
    arrays = {"line": [2.0, 4], "lines": PHOTO, "layers": LAYERS, "sky": faces[:6], "skies": faces}
    kinds = dict(zip(arrays, ("1d", "1d_array", "2d_array", "cube", "cube_array"), strict=True))
    textures = {name: dev.texture(array, kind=kinds[name]) for name, array in arrays.items()}
    kernel = kernels.find("sample_each")
    for face, direction in enumerate([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]):
        got = outputs(dev, kernel, 5, **textures, how=dev.sampler(), direction=direction)
        assert got == [3, 9.5, 11.5, face, 6 + face]
    dev.call(kernel, 1, **arrays, how=dev.sampler(), direction=(0, 0, -1), result=(result := np.zeros(5)))
    assert result.tolist() == got
    for name, texture in textures.items():
        assert (texture.kind, texture.numpy().tolist()) == (kinds[name], np.asarray(arrays[name]).tolist())


def test_layers_and_faces_are_written(dev, kernels):
    kernel, expected = kernels.find("number_texels"), np.fromfunction(lambda z, y, x: 100 * z + 10 * y + x, (6, 2, 2))
    stack, row = dev.call(kernel, count=6, height=2, width=2)
    assert (stack.kind, row.kind, row.numpy().tolist()) == ("2d_array", "1d", [0, 1])
    dev.call(kernel, stack=(cube := dev.empty_texture((6, 2, 2), "r32f", kind="cube")))
    assert_array_equal([stack, cube], [expected, expected])
    check_kernel(dev, kernel, lambda: {"stack": expected, "row": np.arange(2.0)}, {"stack": np.ones((6, 2, 2))})


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("1d", [(5,), (2,), (1,)]),
        ("1d_array", [(8, 3), (8, 1)]),
        ("2d", [(3, 10), (1, 5), (1, 2), (1, 1)]),
        ("3d", [(4, 2, 7), (2, 1, 3), (1, 1, 1)]),
        ("cube", [(6, 3, 3), (6, 1, 1)]),
    ],
)
def test_a_level_is_the_mean_of_the_one_before(dev, kind, shapes):
    expected = np.random.default_rng(0).random((*shapes[0], 2), np.float32)
    texture = dev.texture(expected, kind=kind, levels="all")
    assert texture.levels == len(shapes)
    for number, shape in enumerate(shapes):
        assert_allclose(texture.level(number), expected := area_means(expected, shape), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("r8", [0, 255], 128),
        ("r16", [65535, 65533], 65534),
        ("r8_snorm", [-128, -1], -64),
        ("r16_snorm", [-300, 100], -100),
        ("r16f", [60000, 60032 + 32], 60032),
        ("r32ui", [2**32 - 1, 0], 2**32 - 1),
        ("r8i", [-5, 9], -5),
        ("rgba8_srgb", [[0] * 4, [255] * 4], [188, 188, 188, 128]),
    ],
)
def test_the_levels_of_each_encoding(dev, name, row, expected):
    assert dev.texture([row], name, levels=2).level(-1).numpy().tolist() == [[expected]]


def with_levels(device, at=(0, 0, 0, 0), measured=0, sampled=0):
    textures = {
        "layers": device.texture(LAYERS, kind="2d_array", levels="all"),
        "photo": device.texture(PHOTO, levels=2),
    }
    return textures | {"how": device.sampler(), "at": at, "measured": measured, "sampled": sampled}


def test_a_kernel_loads_measures_and_samples_levels(dev, kernels):
    kernel = kernels.find("use_levels")
    assert outputs(dev, kernel, 3, **with_levels(dev, (1, 0, 2, 1), 1, 1)) == [20.5, 2.5, 222]
    assert outputs(dev, kernel, 3, **with_levels(dev, (0, 0, 2, 2), 0, 0.5)) == [19.5, 1.25, 442]
    small = with_levels(dev) | {"photo": dev.texture(PHOTO, levels="all").level(1)}
    assert outputs(dev, kernel, 3, **small) == [0, 2.5, 221]


def test_a_kernel_writes_one_level_from_another(dev, kernels):
    peaks, texture = kernels.find("keep_peaks"), dev.texture(PHOTO, levels="all")

    @hostrt.operator
    def pyramid(texture):
        for number in range(1, texture.levels):
            peaks(texture.level(number).shape, photo=texture.level(number - 1), target=texture.level(number))
        return texture.level(-1)

    assert pyramid(texture).numpy().tolist() == [[15]]
    assert levels_of(texture)[1] == [[5, 7], [13, 15]]
    texture.make_levels()
    assert levels_of(texture) == [PHOTO.tolist(), [[2.5, 4.5], [10.5, 12.5]], [[7.5]]]
    with pytest.raises(hostrt.ArgumentError, match="photo and target overlap"):
        peaks((2, 2), photo=texture, target=texture.level(1))


def test_sample_is_not_held_to_the_first_of_several_levels(dev, kernels):
    kernel, photo = kernels.find("derive_level"), dev.texture(PHOTO, levels="all")
    with pytest.raises(hostrt.ArgumentError, match=r"photo must have one level.*SampleLevel"):
        outputs(dev, kernel, 4, photo=photo, how=dev.sampler())
    assert outputs(dev, kernel, 4, photo=photo.level(0), how=dev.sampler()) == [0, 2, 8, 10]


def test_copies_stay_on_the_device(dev):
    data = np.random.default_rng(0).integers(256, size=(5, 3, 3), dtype="u1")
    source, result = dev.tensor(data), dev.zeros((5, 3, 3), "u8")
    first, second = dev.empty_texture((3, 3), "r8", levels=2), dev.empty_texture((3, 3), "r8ui")
    whole, mean = dev.zeros((3, 3, 1), "u8"), dev.zeros((1, 1), "u8")
    with dev.capture() as graph:
        first.copy_from(source[1])  # a view that starts and ends inside words
        second.copy_from(first)
        result[3].copy_from(second)
        whole.copy_from(second)
        mean.copy_from(first.level(1))
    source.copy_from(~data)
    graph.replay()
    assert_array_equal(result, ~data[1] * (np.arange(5) == 3)[:, None, None])
    assert_array_equal(whole, ~data[1, ..., None])
    assert mean.item() == round((~data[1]).mean())


def test_copies_of_aligned_and_strided_views(dev):
    data = np.arange(3 * 64, dtype="f4").reshape(3, 4, 4, 4)
    tensor, texture = dev.tensor(data), dev.empty_texture((4, 4), "rgba32f")
    texture.copy_from(tensor[1])
    tensor[2].copy_from(texture)
    assert_array_equal(tensor, data[[0, 1, 1]])
    (turned := dev.zeros((4, 4, 4), layout="channels_last")).copy_from(texture)
    assert_array_equal(turned, data[1])
    with dev.capture():
        texture.copy_from(tensor[0, ::-1])
        tensor[1, :, ::-1].copy_from(texture)
    assert_array_equal(tensor[1], data[0, ::-1, ::-1])


def test_a_copy_takes_the_levels_that_there_are_and_makes_the_rest(dev):
    source, result = dev.texture(PHOTO, levels=2), dev.empty_texture((4, 4), "r32f", levels="all")
    source.level(1).copy_from([[1, 2], [3, 6]])
    result.copy_from(source)
    assert levels_of(result) == [PHOTO.tolist(), [[1, 2], [3, 6]], [[3]]]
    for data in (-PHOTO, dev.tensor(-PHOTO, "f16")):
        result.copy_from(result.level(0))
        assert levels_of(result)[2] == [[7.5]]
        result.copy_from(data)
        assert levels_of(result)[2] == [[-7.5]]
        result.copy_from(source)


def test_an_operator_makes_textures_and_copies_them(dev):
    traces = []

    @hostrt.operator
    def halved(x):
        traces.append(x.shape)
        texture = x.device.empty_texture(x.shape, "r32f", kind="2d", levels=2)
        texture.copy_from(x)
        result = x.device.empty(texture.level(1).shape)
        result.copy_from(texture.level(1))
        return result, texture

    for size in (4, 4, 4, 6, 8, 10):
        data = np.random.default_rng(len(traces)).random((size, 8, 1), np.float32)
        result, texture = halved(dev.tensor(data))
        assert_allclose(result, area_means(data, (size // 2, 4)), rtol=1e-6)
        assert_array_equal(texture, data, strict=True)
        assert size > 4 or len(traces) == 1


def test_integers_have_a_border_of_zeros(dev, kernels):
    arguments = {"labels": dev.texture([[7]], "r8ui"), "how": dev.sampler("nearest", "border")}
    assert [outputs(dev, kernels.find("sample_labels"), 1, **arguments, at=(x, 0.5)) for x in (0.5, 2)] == [[7], [0]]
    plan = dev.plans.for_dispatch(kernels.find("sample_labels"), 1, {**arguments, "at": (0, 0), "result": dev.zeros(1)})
    assert [each.has_integer_border for each in plan[1].steps[0].program.images if each.sampler] == [True]
    with pytest.raises(hostrt.ArgumentError, match="how samples both floats and integers"):
        outputs(dev, kernels.find("sample_both"), 1, **arguments, photo=dev.texture(PHOTO))


def test_float_atomics(dev, kernels):
    target, totals = dev.empty_texture((1, 4), "r32f"), dev.zeros(2)
    dev.dispatch(kernel := kernels.find("add_atomically"), 1024, target=target, totals=totals, bins=4)
    assert (target.numpy().tolist(), totals.numpy().tolist()) == ([[64] * 4], [256] * 2)
    with pytest.raises(hostrt.ArgumentError, match="target must be r32f, since it is updated atomically"):
        dev.dispatch(kernel, 32, target=dev.empty_texture((1, 4), "r16f"), totals=totals, bins=4)


def test_texel_buffers_take_their_format_from_the_dtype(dev, kernels):
    kernel, expected = kernels.find("gather_texels"), [[1, 5], [0.2, 5], [0.4, 5]]
    assert_allclose(dev.call(kernel, colors=COLORS, order=[2, 0, 1, 0, 0]), expected, rtol=1e-6)
    assert dev.call(kernel, colors=COLORS[:0], order=[0]).shape == (0, 2)
    order, pairs = dev.tensor([9, 2, 0, 1, 0, 0], "u16")[1:], dev.zeros((2, 3, 2), "f16")
    colors = dev.tensor(np.concatenate([np.zeros((32, 2)), COLORS[:, :2] / 255]), "f32")[32:]
    with dev.capture() as graph:
        dev.dispatch(kernel, colors=colors, order=order, pairs=pairs[1])
    pairs.copy_from(np.zeros((2, 3, 2), "f2"))
    graph.replay()
    assert_allclose(pairs, [np.zeros((3, 2)), expected], rtol=1e-3)


def test_glsl_texel_buffers_and_cubes(dev):
    text = """#version 450
        layout(binding = 0) uniform samplerBuffer weights;
        layout(binding = 1, r32f) uniform imageCube sky;
        void main() { imageStore(sky, ivec3(0, 0, gl_WorkGroupID.x), texelFetch(weights, int(gl_WorkGroupID.x))); }"""
    kernel, sky = hostrt.kernel(text, language="glsl"), dev.empty_texture((6, 1, 1), "r32f", kind="cube")
    dev.dispatch(kernel, 6, weights=dev.tensor(np.arange(6), "f32"), sky=sky)
    assert sky.numpy().ravel().tolist() == list(range(6))


@pytest.fixture(scope="module")
def strict(backend):
    with hostrt.Device(backend, checked="strict") as device:
        yield device


@pytest.mark.parametrize(
    ("change", "message", "line"),
    [
        ({"at": (0, 0, 0, 3)}, "reads level 3 of layers, out of bounds: layers has 3 levels", "layers.Load"),
        ({"at": (0, 0, 0, -1)}, "reads level -1 of layers", "layers.Load"),
        ({"at": (2, 0, 0, 1)}, r"layers\[2, 0, 0\], out of bounds: level 1 of layers has 2 x 1 x 3", "layers.Load"),
        ({"at": (0, 0, 3, 0)}, r"layers\[0, 0, 3\], out of bounds: layers has 4 x 2 x 3 texels", "layers.Load"),
        ({"measured": 2}, "measures level 2 of photo, out of bounds: photo has 2 levels", "photo.GetDimensions"),
        ({"sampled": 2.5}, "samples level 2 of photo", "0.125, sampled"),
    ],
)
def test_a_level_or_texel_that_does_not_exist(strict, kernels, change, message, line):
    with pytest.raises(hostrt.OutOfBoundsError, match=message) as caught:
        outputs(strict, kernels.find("use_levels"), 3, **with_levels(strict, **change))
    assert caught.value.place == line_of(line)


def test_only_strict_mode_reports_a_level_that_the_sampler_clamps(kernels):
    with hostrt.Device("vulkan", checked=True) as device:
        assert outputs(device, kernels.find("use_levels"), 3, **with_levels(device, sampled=9))[1] == 2.5
        with pytest.raises(hostrt.OutOfBoundsError, match="reads level 3 of layers"):
            outputs(device, kernels.find("use_levels"), 3, **with_levels(device, at=(0, 0, 0, 3)))


def test_texel_buffers_and_atomics_are_guarded(strict, kernels):
    with pytest.raises(hostrt.OutOfBoundsError, match=r"reads colors\[3\], out of bounds: colors has 3 texels"):
        strict.call(kernels.find("gather_texels"), colors=COLORS, order=[0, 3, 1])
    with pytest.raises(hostrt.OutOfBoundsError, match=r"updates target\[2, 0\]"):
        strict.call(kernels.find("add_atomically"), 32, target=np.zeros((1, 2)), totals=np.zeros(2), bins=3)


def test_what_a_copy_wrote_counts_as_written(strict, kernels):
    (colors := strict.empty((4, 4))).copy_from(strict.texture(PHOTO, levels="all"))
    assert kernels.find("gather_texels")(colors=colors, order=np.arange(4)).numpy()[:, 0].tolist() == [1, 5, 9, 13]
    assert hostrt.nn.max_pool1d(colors, 4).numpy().ravel().tolist() == [3, 7, 11, 15]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda dev: dev.texture(PHOTO, kind="2D"), "kind must be one of '1d', '2d'"),
        (lambda dev: dev.texture(PHOTO, kind="3d"), r"must have shape \(D, H, W\[, C\]\)"),
        (lambda dev: dev.texture(np.zeros((6, 2, 3)), kind="cube"), r"must have sizes \(6, W, W\), got \(6, 2, 3\)"),
        (lambda dev: dev.texture(np.zeros((12, 2, 2)), kind="cube"), r"must have sizes \(6, W, W\)"),
        (lambda dev: dev.empty_texture((8, 2, 2), "r8", kind="cube_array"), r"6 \* cubes"),
        (lambda dev: dev.empty_texture((2, 2), "r8", kind="2d_array"), r"shape must be \(layers, H, W\)"),
        (lambda dev: dev.empty_texture((10**6, 2), "r8", kind="1d_array"), "from 1 to [0-9,]+ layers"),
        (lambda dev: dev.texture(PHOTO, levels=4), r"levels must be 'all', or from 1 to 3 for sizes \(4, 4\), got 4"),
        (lambda dev: dev.texture(PHOTO, levels=True), "levels must be"),
        (lambda dev: dev.texture(PHOTO, levels=2).level(2), "2 is out of range for a texture with levels=2"),
        (lambda dev: dev.texture(PHOTO).level(0.0), "must be an integer"),
        (lambda dev: dev.texture(PHOTO).copy_from(dev.zeros(16)), r"must have shape \(4, 4\), got \(16,\)"),
        (lambda dev: dev.zeros((4, 4), "u32").copy_from(dev.texture(PHOTO)), "must be uint32 of shape"),
    ],
)
def test_a_bad_kind_level_or_copy(dev, make, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        make(dev)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dev: {"order": dev.zeros(3)}, "order is a texel buffer, and must have dtype u8 or u16 or u32"),
        (lambda dev: {"order": dev.zeros(0, "u32")}, "cannot bind empty"),
        (lambda dev: {"colors": dev.zeros(12)}, r"colors must have shape \(count, channels\)"),
        (lambda dev: {"colors": dev.texture(PHOTO)}, "colors must be a Tensor, got a Texture"),
        (lambda dev: {"pairs": dev.zeros((3, 3))}, "cannot write one of 3 float32 channels"),
    ],
)
def test_a_wrong_texel_buffer(dev, kernels, change, message):
    arguments = {"colors": dev.tensor(COLORS), "order": dev.zeros(3, "u32")}
    with pytest.raises(hostrt.Error, match=message):
        dev.call(kernels.find("gather_texels"), **arguments | change(dev))


def under_the_layer(backend):
    """The tests above that run kernels and copies, and what only the newer driver has."""
    kernels = hostrt.compile(SOURCE)
    with hostrt.Device(backend, checked=False) as dev:
        for test in (
            *(test_each_kind_is_sampled, test_a_kernel_loads_measures_and_samples_levels, test_float_atomics),
            *(test_a_kernel_writes_one_level_from_another, test_texel_buffers_take_their_format_from_the_dtype),
            *(test_layers_and_faces_are_written, test_integers_have_a_border_of_zeros),
        ):
            test(dev, kernels)
        test_copies_stay_on_the_device(dev)
        test_copies_of_aligned_and_strided_views(dev)
        test_a_copy_takes_the_levels_that_there_are_and_makes_the_rest(dev)
        dev.dispatch(kernels.find("keep_highest"), 64, keys=(keys := dev.empty_texture((1, 2), "r64ui", levels=2)))
        keys.make_levels()
        assert levels_of(keys) == [[[62 << 40, 63 << 40]], [[62 << 40]]]
        photo, how = dev.texture(PHOTO, levels="all"), dev.sampler("nearest")
        print(outputs(dev, kernels.find("keep_derivatives"), 4, photo=photo, how=how))


def test_the_validation_layer_reports_nothing(backend, tmp_path):
    code = f"from {__name__} import under_the_layer; under_the_layer({backend!r})"
    output = run_script(code, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert output == "[2.5, 4.5, 10.5, 12.5]\n"

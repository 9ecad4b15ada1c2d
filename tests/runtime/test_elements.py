"""A tensor is read as its buffer's elements are laid out, or else refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from tests.snippets import outputs, snippet

RESULT = "RWStructuredBuffer<float> result;"
PARTICLE = "struct Particle { float3 position; uint8_t tag; float2 speed; bool alive; };"
POINTS = np.arange(1, 13, dtype="float32").reshape(4, 3)


def first_of(element, value="source[0]", declarations=""):
    return snippet(f"{declarations} StructuredBuffer<{element}> source; {RESULT}", f"result[0] = float({value});")


def summing(buffer):
    return snippet(f"{buffer} points; {RESULT}", "result[id.x] = dot(points[id.x], float3(1));")


def test_rows_of_three_are_refused_with_the_way_to_lay_them_out(dev):
    kernel = summing("StructuredBuffer<float3>")
    with pytest.raises(hostrt.ArgumentError, match=r"points has elements of 16 bytes.*dtype_of\('points'\)"):
        outputs(dev, kernel, 4, "f32", 4, points=dev.tensor(POINTS))
    assert outputs(dev, kernel, 4, "f32", 4, points=dev.tensor(POINTS, kernel.dtype_of("points"))) == [6, 15, 24, 33]


def test_scalar_layout_takes_rows_of_three(dev):
    kernel = summing("StructuredBuffer<float3, ScalarDataLayout>")
    assert outputs(dev, kernel, 4, "f32", 4, points=dev.tensor(POINTS)) == [6, 15, 24, 33]
    assert "ScalarBlockLayout" in kernel.capabilities


@pytest.mark.parametrize("element", ["float3", "half3", "float3x3", "float2x3"])
def test_with_a_shape_padded_elements_are_repacked(dev, element):
    kernel = snippet(
        f'[shape("n")] StructuredBuffer<{element}> source; [shape("n")] RWStructuredBuffer<{element}> result;',
        "result[id.x] = source[n - 1 - id.x] * 2;",
        "uniform uint n",
        '[grid("n")]',
    )
    shape = (5, *(int(letter) for letter in element if letter.isdecimal()))
    source = np.arange(np.prod(shape), dtype="f2" if "half" in element else "f4").reshape(shape)
    assert_array_equal(dev.call(kernel, source=dev.tensor(source)).numpy(), source[::-1] * 2, strict=True)


def test_a_struct_has_a_dtype(dev):
    kernel = snippet(
        PARTICLE + "RWStructuredBuffer<Particle> particles;",
        "if (particles[id.x].alive) particles[id.x].position.xy += particles[id.x].speed * particles[id.x].tag;",
    )
    dtype = kernel.dtype_of("particles")
    offsets = {name: field[1] for name, field in dtype.fields.items()}
    assert (offsets, dtype.itemsize) == ({"position": 0, "tag": 12, "speed": 16, "alive": 24}, 32)
    particles = dev.tensor([((1, 2, 3), 2, (10, 20), 1), ((4, 5, 6), 2, (10, 20), 0)], dtype)
    dev.dispatch(kernel, 2, particles=particles)
    assert particles.numpy()["position"].tolist() == [[21, 42, 3], [4, 5, 6]]

    packed = np.ones(2, [("alive", "?"), ("speed", ">f8", 2), ("tag", "u1"), ("position", "f4", 3)])
    with pytest.raises(hostrt.ArgumentError, match="elements of 32 bytes, but its dtype has 30"):
        dev.dispatch(kernel, 2, particles=dev.tensor(packed))
    dev.call(kernel, 2, particles=packed)  # which converts arrays, by the names of their fields
    assert packed["position"].tolist() == [[2, 2, 1]] * 2


@pytest.mark.parametrize(
    ("fields", "flaw"),
    [
        ([("b", "f4"), ("a", "i4")], "a is at byte 4 of its dtype, and not at 0"),
        ([("a", "i4"), ("b", "i4")], "b is f32 at byte 4, where its dtype has int32"),
    ],
)
def test_a_struct_of_the_right_size_and_the_wrong_fields(dev, fields, flaw):
    kernel = first_of("Pair", "source[0].b", "struct Pair { int a; float b; };")
    with pytest.raises(hostrt.ArgumentError, match=flaw):
        outputs(dev, kernel, 1, source=dev.zeros(1, fields))


def test_bools_of_one_byte_are_refused(dev):
    kernel, flags = first_of("bool", "source[1]"), np.array([False, True, False, False])
    with pytest.raises(hostrt.ArgumentError, match="bools of 4 bytes, got bools of 1 byte"):
        outputs(dev, kernel, 1, source=dev.tensor(flags))
    assert outputs(dev, kernel, 1, source=dev.tensor(flags, kernel.dtype_of("source"))) == [1]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "float32", "bool", "uint8", "int16"])
def test_a_tensor_of_another_type_is_refused_with_both_readings(dev, dtype):
    message = rf"source holds uint32, got {dtype}. For its values, pass dev.tensor.*for its bits, pass tensor.view"
    with pytest.raises(hostrt.ArgumentError, match=message):
        outputs(dev, first_of("uint"), 1, source=dev.zeros(4, dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "uint8"])
def test_plain_numbers_are_refused_for_a_struct_of_several_types(dev, dtype):
    kernel = first_of("Pair", "source[0].b", "struct Pair { int a; float b; };")
    for source in (dev.zeros(8, dtype), np.zeros(8, dtype)):
        with pytest.raises(hostrt.ArgumentError, match=f"holds float32 and int32, so it would misread {dtype}"):
            dev.call(kernel, 1, source=source, result=dev.zeros(1))


def test_int_and_uint_are_different_types(dev):
    with pytest.raises(hostrt.ArgumentError, match=r"must have dtype int32 \(i32\), got uint32"):
        outputs(dev, first_of("int"), 1, source=dev.tensor(np.uint32([2**31])))


@pytest.mark.parametrize(
    ("element", "value", "data", "dtype"),
    [
        ("uint", "source[0] >> 8", np.uint8([0, 7, 0, 0]), "u32"),
        ("uint", "asfloat(source[0])", np.float32([7]), "u32"),
        ("Pair", "source[0].b", np.float32([0, 7]), [("a", "i4"), ("b", "f4")]),
    ],
)
def test_bits_are_taken_after_a_view(dev, element, value, data, dtype):
    kernel = first_of(element, value, "struct Pair { int a; float b; };")
    assert outputs(dev, kernel, 1, source=dev.tensor(data).view(1, dtype)) == [7]


def test_bits_are_taken_where_the_shader_says_so(dev):
    kernel = first_of("uint", "source[0] >> 8", '[buffer("u8", "2")]')
    assert outputs(dev, kernel, 1, source=dev.tensor(np.uint8([0, 7, 0, 0, 0]))) == [7]


@pytest.mark.parametrize(
    ("element", "data"), [("float4", np.float32([0, 0, 0, 0, 7, 0, 0, 0])), ("float3", np.float32([[0] * 4, [7] * 4]))]
)
def test_flat_numbers_for_vectors(dev, element, data):
    assert outputs(dev, first_of(element, "source[1].x"), 1, source=dev.tensor(data)) == [7]


def test_rows_of_column_major_matrices_are_repacked_and_flat_numbers_are_the_stored_ones(dev):
    kernel = glsl_first("binding = 0) buffer A { mat2 m[]; }", "source.m[0][0].y")
    assert outputs(dev, kernel, 1, source=dev.tensor(np.float32([[[1, 2], [3, 4]]]))) == [3]
    assert outputs(dev, kernel, 1, source=dev.tensor(np.float32([1, 2, 3, 4]))) == [2]


@pytest.mark.parametrize(("element", "dtype"), [("half", "f16"), ("uint8_t", "u8"), ("float", "f32")])
def test_the_length_counts_no_neighbour(dev, element, dtype):
    body = "uint n, stride; source.GetDimensions(n, stride); result[0] = n;"
    kernel, whole = snippet(f"StructuredBuffer<{element}> source; {RESULT}", body), dev.zeros(301, dtype)
    for source in (whole, whole[:5], whole[1:4], whole[256:259]):
        assert outputs(dev, kernel, 1, source=source) == [len(source)]


def test_a_length_that_words_cannot_give_is_refused(dev):
    kernel = snippet(f"ByteAddressBuffer source; {RESULT}", "uint n; source.GetDimensions(n); result[0] = n;")
    assert [outputs(dev, kernel, 1, source=dev.zeros(size, "u8")) for size in (0, 8)] == [[0], [8]]
    with pytest.raises(hostrt.ArgumentError, match="source has 5 bytes, which GetDimensions cannot count"):
        outputs(dev, kernel, 1, source=dev.zeros(8, "u8")[:5])


def test_column_major_matrices_in_a_struct(dev):
    kernel = first_of("Body", "source[1].turn[0][2]", "struct Body { column_major float2x3 turn; };")
    bodies = np.zeros(2, [("turn", "f4", (2, 3))])
    bodies["turn"][1] = [[1, 2, 3], [4, 5, 6]]
    assert outputs(dev, kernel, 1, source=dev.tensor(bodies, kernel.dtype_of("source"))) == [3]


def test_dtype_of_names_what_it_cannot_describe():
    kernel = snippet(f"ByteAddressBuffer source; {RESULT}", "result[0] = source.Load(0);")
    with pytest.raises(hostrt.ArgumentError, match="source has no element type: it is addressed by bytes"):
        kernel.dtype_of("source")
    with pytest.raises(hostrt.ArgumentError, match="Did you mean 'result'"):
        kernel.dtype_of("results")


def glsl_first(block, value):
    text = f"""#version 450
        layout({block} source; layout(binding = 1) buffer result {{ float first; }};
        void main() {{ first = {value}; }}"""
    return hostrt.kernel(text, language="glsl")


@pytest.mark.parametrize(
    ("kernel", "data", "message"),
    [
        (
            lambda: first_of("Two", "source[0].y", "struct Two { float x, y; };"),
            np.int32([[1, 2]]),
            "holds float32, got int32",
        ),
        (lambda: first_of("Four", "source[0].p.x", "struct Four { float4 p; };"), POINTS, "with rows of 3"),
        (lambda: first_of("float3, ScalarDataLayout", "source[0].x"), POINTS.reshape(3, 4), "with rows of 4"),
        (lambda: glsl_first("binding = 0) buffer A { bool m[]; }", "float(source.m[0])"), np.ones(4, "?"), "got bool"),
        (
            lambda: first_of("Body", "source[0].turn[0][1]", "struct Body { column_major float2x2 turn; };"),
            np.eye(2, dtype="f4"),
            "transposed",
        ),
        (lambda: first_of("Pair", "source[0].b", "struct Pair { uint a, b; };"), np.zeros(1, "u4,i4"), "b is u32"),
    ],
)
def test_more_that_would_be_misread(dev, kernel, data, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        outputs(dev, kernel(), 1, source=dev.tensor(data))


def test_numbers_that_std140_pads(dev):
    kernel = glsl_first("std140, binding = 0) buffer A { float values[]; }", "source.values[1]")
    assert outputs(dev, kernel, 1, source=dev.tensor([1, 2, 3, 4], kernel.dtype_of("source"))) == [2]
    with pytest.raises(hostrt.ArgumentError, match="has 16 bytes between its numbers"):
        outputs(dev, kernel, 1, source=dev.zeros(8))


@pytest.mark.parametrize(
    ("members", "value", "size", "place"),
    [
        ("mat3 turn;", "turn[2][1]", 48, 9),
        ("float gain; layout(row_major) mat3 turn;", "turn[1][2]", 64, 13),
        ("float gain; float values[2];", "values[1]", 48, 8),
    ],
)
def test_a_block_that_ends_in_padding(dev, members, value, size, place):
    kernel = glsl_first(f"std140, binding = 0) buffer A {{ {members} }}", f"source.{value}")
    dtype, numbers = kernel.dtype_of("source"), np.arange(size // 4, dtype="f4")
    assert dtype.itemsize == size
    for source in (numbers, numbers.view(dtype)):
        assert outputs(dev, kernel, 1, source=dev.tensor(source)) == [place]


def test_a_header_before_an_array(dev):
    kernel = glsl_first("binding = 0) buffer A { uint last; vec3 points[]; }", "source.points[source.last].z")
    assert outputs(dev, kernel, 1, source=dev.tensor((3, POINTS), kernel.dtype_of("source", 4))) == [12]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": np.float32([1]).tobytes()}, "source holds float32, got bytes"),
        ({"source": [1j]}, "source must hold real numbers .* complex128"),
        ({"source": [1, None]}, "source must hold real numbers .* object"),
        ({"gain": np.ma.masked}, "gain must have no masked values"),
    ],
)
def test_what_is_not_plainly_numbers_is_refused(dev, change, message):
    kernel = snippet(f"StructuredBuffer<float> source; {RESULT}", "result[0] = gain * source[0];", "uniform float gain")
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.call(kernel, 1, **{"source": [1], "result": np.zeros(1), "gain": 1} | change)


def test_a_tensor_of_torch_is_not_mistaken_for_ours(dev):
    torch = pytest.importorskip("torch")
    kernel, result = snippet(RESULT, "result[0] = 1;"), torch.zeros(1)
    with pytest.raises(hostrt.ArgumentError, match=r"got torch\.Tensor; its \.numpy\(\)"):
        kernel(1, result=result)
    with pytest.raises(hostrt.ArgumentError, match=r"got torch\.Tensor; dev\.tensor"):
        dev.dispatch(kernel, 1, result=result)
    dev.call(kernel, 1, result=result.numpy())
    assert result.item() == 1

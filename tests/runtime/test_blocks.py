"""Values that are not plain push constants: constant buffers, structs, matrices and bit fields."""

from dataclasses import replace

import numpy as np
import pytest

import hostrt
from tests.snippets import outputs, snippet

RESULT = "RWStructuredBuffer<float> result;"
PARAMS = "struct Params { float gain; float3 tint; int steps[2]; };"
SUM = "result[0] = params.gain + params.tint.z + params.steps[1];"


@pytest.mark.parametrize(
    ("declaration", "parameter"),
    [
        ("ConstantBuffer<Params> params;", ""),
        ("ParameterBlock<Params> params;", ""),
        ("uniform Params params;", ""),
        ("[[vk::push_constant]] ConstantBuffer<Params> params;", ""),
        ("", "uniform Params params"),
        ("", "ConstantBuffer<Params> params"),
        ("", "ParameterBlock<Params> params"),
    ],
)
def test_a_struct_takes_a_dict_or_its_members(dev, declaration, parameter):
    kernel = snippet(PARAMS + RESULT + declaration, SUM, parameter)
    assert outputs(dev, kernel, 1, params={"gain": 1, "tint": (0, 0, 20), "steps": [0, 300]}) == [321]
    assert outputs(dev, kernel, 1, params_gain=2, params_tint=np.float32([0, 0, 20]), params_steps=(0, -300)) == [-278]
    with pytest.raises(hostrt.ArgumentError, match=r"missing argument .*tint"):
        outputs(dev, kernel, 1, params={"gain": 1, "steps": [0, 300]})
    with pytest.raises(hostrt.ArgumentError, match=r"unknown argument 'params_gian'"):
        outputs(dev, kernel, 1, params={"gian": 1})


def test_global_uniforms_and_cbuffers(dev):
    kernel = snippet(
        RESULT + "uniform float gain; uniform uint unused; cbuffer More { float bias; bool twice; }",
        "result[0] = (twice ? 2 : 1) * gain + bias;",
    )
    assert outputs(dev, kernel, 1, gain=3, bias=0.5, twice=True) == [6.5]


def test_queued_dispatches_keep_their_own_constants(dev):
    kernel = snippet(RESULT + "uniform uint at; uniform float value;", "result[at] = value;")
    result = dev.zeros(100)
    for at in range(100):
        dev.dispatch(kernel, 1, result=result, at=at, value=at + 0.5)
    assert result.numpy().tolist() == [at + 0.5 for at in range(100)]


@pytest.mark.parametrize("order", ["", "row_major", "column_major"])
@pytest.mark.parametrize("place", ["ConstantBuffer<Params> params;", "[[vk::push_constant]] Params params;"])
def test_a_matrix_is_given_rows_first(dev, order, place):
    kernel = snippet(
        f"struct Params {{ float pad; {order} float2x3 turn; }}; {RESULT} {place}",
        "float2 moved = mul(params.turn, float3(1, 10, 100));"
        "result[0] = moved.x; result[1] = moved.y; result[2] = params.turn[1][0] + params.pad;",
    )
    assert outputs(dev, kernel, 3, params={"pad": 0, "turn": [[1, 2, 3], [4, 5, 6]]}) == [321, 654, 4]
    with pytest.raises(hostrt.ArgumentError, match="turn must be a matrix of 2 rows and 3 columns"):
        outputs(dev, kernel, 3, params={"pad": 0, "turn": np.ones((3, 2))})


def test_nested_structs_and_arrays_of_them(dev):
    kernel = snippet(
        RESULT + "struct Light { float3 colour; float power; }; struct Scene { Light lights[2]; Light sun; };"
        "ConstantBuffer<Scene> scene;",
        "result[id.x] = scene.lights[id.x].colour.y * scene.lights[id.x].power + scene.sun.power;",
    )
    lights = [{"colour": (0, 2, 0), "power": 3}, {"colour": (0, 4, 0), "power": 5}]
    assert outputs(dev, kernel, 2, "f32", 2, scene={"lights": lights, "sun": {"power": 100}}) == [106, 120]


def test_bit_fields(dev):
    kernel = snippet(
        RESULT + "struct Flags { uint low : 3; int middle : 6; uint high : 23; };",
        "result[0] = flags.low; result[1] = flags.middle; result[2] = flags.high;",
        "uniform Flags flags",
    )
    assert outputs(dev, kernel, 3, flags={"low": 5, "middle": -32, "high": 70_000}) == [5, -32, 70_000]
    with pytest.raises(hostrt.ArgumentError, match="low must be an integer of 3 bits, 0 to 7, got 8"):
        outputs(dev, kernel, 3, flags={"low": 8, "middle": 0, "high": 0})


@pytest.mark.parametrize("kind", ["uniform Rows {}", "ParameterBlock<Rows> {}"])
def test_structs_of_one_type_that_hold_buffers(dev, kind):
    kernel = snippet(
        "struct Rows { RWStructuredBuffer<float> data; uint width; };",
        "a.data[a.width] = b.data[b.width];",
        f"{kind.format('a')}, {kind.format('b')}",
    )
    first, second = dev.zeros(3), dev.tensor([4, 5, 6], "f32")
    dev.dispatch(kernel, 1, a={"data": first, "width": 1}, b_data=second, b_width=2)
    assert first.numpy().tolist() == [0, 6, 0]
    assert {each.name for each in kernel.buffers} == {"a_data", "b_data"}


def test_parameters_too_large_for_push_constants(dev):
    kernel = snippet(RESULT, "result[id.x] = table[id.x] * gain;", "uniform float table[2000], uniform float gain")
    assert kernel.push_size > dev.info.max_push_bytes
    assert outputs(dev, kernel, 2000, "f32", 2000, table=np.arange(2000), gain=2) == list(range(0, 4000, 2))


def test_a_constant_buffer_counts_as_a_binding(fresh):
    fresh.info = replace(fresh.info, max_bindings=1)
    with pytest.raises(hostrt.DeviceError, match="it needs 2 buffers, and the device's limit is 1"):
        outputs(fresh, snippet(RESULT + "uniform float gain;", "result[0] = gain;"), 1, gain=1)


def test_bounds_on_parameters_and_members(dev):
    kernel = snippet(
        RESULT + 'struct Params { [bounds("1", "4")] uint level; }; ConstantBuffer<Params> params;',
        "result[0] = share * params.level;",
        '[bounds("0", "1")] uniform float share',
    )
    assert outputs(dev, kernel, 1, share=0.5, params_level=4) == [2]
    with pytest.raises(hostrt.ArgumentError, match=r"share must be from 0.* to 1.*, got 1.5"):
        outputs(dev, kernel, 1, share=1.5, params_level=4)
    with pytest.raises(hostrt.ArgumentError, match="level must be from 1 to 4, got 0"):
        outputs(dev, kernel, 1, share=1, params_level=0)


def test_a_graph_keeps_its_constant_buffers(dev):
    kernel, result = snippet(RESULT + "uniform float gain;", "result[0] += gain;"), dev.zeros(1)
    with dev.capture() as graph:
        dev.dispatch(kernel, 1, result=result, gain=1)
    dev.dispatch(kernel, 1, result=result, gain=10)
    graph.replay()
    assert result.item() == 12


def test_members_that_packoffset_reorders(dev):
    kernel = snippet(RESULT + "cbuffer More { float a; float b : packoffset(c1.x); }", "result[0] = 10 * a + b;")
    assert outputs(dev, kernel, 1, a=1, b=2) == [12]

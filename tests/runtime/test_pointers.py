from dataclasses import replace

import numpy as np
import pytest

import hostrt
from tests.snippets import snippet

pytestmark = pytest.mark.contract


def doubling():
    return snippet("", "result[id.x] = 2 * source[id.x];", "uniform float* source, uniform float* result")


def test_a_pointer_takes_a_tensor_or_a_view(dev):
    values = dev.tensor(np.arange(200), "f32")
    dev.dispatch(doubling(), 2, source=values[1:3], result=values[64:66])
    dev.dispatch(doubling(), 3, source=values[64:], result=values[:3])
    assert values.numpy()[[0, 1, 2, 3, 64, 65, 66]].tolist() == [4, 8, 132, 3, 2, 4, 66]
    assert [(each.reads, each.writes) for each in doubling().buffers] == [(True, False), (False, True)]


def test_pointers_in_a_constant_buffer_and_a_graph(dev):
    kernel = snippet(
        "struct Body { float3 place; float mass; }; struct Params { Body* bodies; float* total; };"
        "ConstantBuffer<Params> params;",
        "Body* body = params.bodies; for (int step = 0; step < 2; step++, body++) {"
        "*params.total += body.mass * body.place.z; }",
    )
    bodies, total = dev.tensor([((0, 0, 2), 3), ((0, 0, 4), 5)], kernel.dtype_of("params_bodies")), dev.zeros(1)
    with dev.capture() as graph:
        dev.dispatch(kernel, 1, params={"bodies": bodies, "total": total})
    graph.replay()
    assert total.item() == 52


def test_a_pointer_with_a_shape(dev):
    parameters = '[shape("n")] uniform int* source, [shape("n")] uniform int* result, uniform uint n'
    kernel = snippet("", "result[id.x] = -source[id.x];", parameters, '[grid("n")]')
    assert dev.call(kernel, source=[1, 2, 3]).tolist() == [-1, -2, -3]


def test_a_pointer_checks_its_type_and_the_device(fresh):
    with pytest.raises(hostrt.ArgumentError, match="source must have dtype float32"):
        fresh.dispatch(doubling(), 1, source=fresh.zeros(1, "i32"), result=fresh.zeros(1))
    fresh.info = replace(fresh.info, capabilities=fresh.info.capabilities - {"PhysicalStorageBufferAddresses"})
    with pytest.raises(hostrt.DeviceError, match="needs the SPIR-V capability PhysicalStorageBufferAddresses"):
        fresh.dispatch(doubling(), 1, source=fresh.zeros(1), result=fresh.zeros(1))

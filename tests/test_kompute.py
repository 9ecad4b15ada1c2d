"""`hostrt.kompute.algorithm`, on a Manager that hostrt did not open."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt.backends.kompute.extension import import_kp
from hostrt.kompute import algorithm
from tests.environments import ROOT, run_script, validation, validation_messages
from tests.operators.samples import axpy
from tests.snippets import snippet

kp = import_kp()
WORDS = "RWStructuredBuffer<uint> result;"


@pytest.fixture(scope="module")
def manager():
    yield (manager := kp.Manager())
    manager.destroy()


def run(manager, kernel, threads=None, /, **arguments):
    """The values of each array afterwards."""
    tensors = {name: manager.tensor_t(each) for name, each in arguments.items() if isinstance(each, np.ndarray)}
    made, own = algorithm(manager, kernel, threads, **arguments | tensors), list(tensors.values())
    gc.collect()
    manager.sequence().eval(kp.OpTensorSyncDevice(own)).eval(kp.OpAlgoDispatch(made)).eval(kp.OpTensorSyncLocal(own))
    return {name: each.data().tolist() for name, each in tensors.items()}


def floats(count):
    return np.arange(count, dtype=np.float32)


def row_sums():
    return snippet(
        '[shape("rows, columns")] StructuredBuffer<float> source; [shape("rows")] RWStructuredBuffer<float> totals;',
        "for (uint at = 0; at < columns; at++) totals[id.x] += source[id.x * columns + at];",
        "uniform uint rows, uniform uint columns",
        '[grid("rows")]',
    )


def test_the_example_and_an_empty_launch_are_valid_and_need_no_device_or_extension(tmp_path):
    script = f"""
        import runpy, sys, hostrt
        assert "hostrt.kompute" not in sys.modules
        hostrt.Device.__init__ = None
        runpy.run_path({str(ROOT / "examples" / "kompute_program.py")!r}, run_name="__main__")
        assert not [name for name in sys.modules if name.startswith("hostrt_kp")]
        import kp, numpy as np
        manager = kp.Manager()
        x, y = manager.tensor(np.ones(4)), manager.tensor(np.ones(4))
        nothing = hostrt.kompute.algorithm(manager, "add_scaled", 0, x=x, y=y, gain=1)
        manager.sequence().eval(kp.OpAlgoDispatch(nothing))
    """
    output = run_script(script, validation(tmp_path))
    assert "maxima [5.0, 7.0, 13.0, 15.0] at [5, 7, 13, 15]" in output
    assert not validation_messages(output)


def test_sizes_come_from_lengths_where_those_decide(manager):
    assert run(manager, axpy(), x=floats(100), y=floats(100), gain=2)["y"] == (3 * floats(100)).tolist()
    assert run(manager, row_sums(), source=floats(6), totals=floats(2))["totals"] == [3, 13]
    square = snippet('[shape("n, n")] RWStructuredBuffer<float> x;', "x[id.x * n + id.x] = n;", "uniform uint n")
    assert run(manager, square, 2, x=floats(4))["x"] == [2, 1, 2, 2]


def test_sizes_that_lengths_do_not_decide_are_passed(manager):
    kernel = snippet('[shape("h, w")] RWStructuredBuffer<float> x;', "x[0] = h;", "uniform uint h, uniform uint w")
    assert run(manager, kernel, 1, x=floats(6), w=2)["x"][0] == 3
    with pytest.raises(hostrt.ArgumentError, match=r"a kp\.Tensor is flat, so pass h and w"):
        run(manager, kernel, 1, x=floats(6))
    for width in (4, 0):
        with pytest.raises(hostrt.ArgumentError, match=rf"x must have shape \(h, w\) with {{'w': {width}}}, got 6"):
            run(manager, kernel, 1, x=floats(6), w=width)


def test_scalars_and_constants_keep_their_bits(manager):
    kernel = snippet(
        f"{WORDS} [SpecializationConstant] const uint fixed = 1; [SpecializationConstant] const float part = 1;",
        "result[0] = word; result[1] = asuint(negative); result[2] = asuint(pair.y); result[3] = flag;"
        "result[4] = fixed; result[5] = asuint(part);",
        "uniform uint word, uniform int negative, uniform float2 pair, uniform bool flag",
    )
    values = {"word": 0x7F800001, "negative": -2, "pair": (0, -0.0), "flag": True, "fixed": 0xFFA00001, "part": 0.5}
    result = run(manager, kernel, 1, result=np.zeros(6, np.uint32), **values)["result"]
    assert result == [0x7F800001, 2**32 - 2, 2**31, 1, 0xFFA00001, 0x3F000000]


def test_constant_buffers_and_push_constants_past_the_limit(manager):
    kernel = snippet(
        f"{WORDS} struct Settings {{ uint first; }}; ConstantBuffer<Settings> settings;",
        "result[0] = settings.first + table[99];",
        "uniform uint table[100]",
    )
    given = {"settings": {"first": 7}, "table": list(range(100))}
    assert run(manager, kernel, 1, result=np.zeros(1, np.uint32), **given)["result"] == [106]


def test_vectors_and_structs_are_laid_out_as_the_shader_stores_them(manager):
    kernel = snippet(
        'struct Item { float mass; int age; }; [shape("n")] StructuredBuffer<Item> items;'
        '[shape("n")] RWStructuredBuffer<float3> points;',
        "points[id.x] += items[id.x].mass * items[id.x].age;",
        "uniform uint n",
        '[grid("n")]',
    )
    items = np.array([(0.5, 2), (2, -3)], kernel.dtype_of("items")).view(np.uint32)
    points = run(manager, kernel, items=items, points=floats(8))["points"]
    assert_array_equal(np.reshape(points, (2, 4))[:, :3], [[1, 2, 3], [-2, -1, 0]])
    with pytest.raises(hostrt.ArgumentError, match="points has elements of 16 bytes, padding included, got 24"):
        run(manager, kernel, items=items, points=floats(6))


def test_an_empty_launch_does_nothing(manager):
    for threads in (0, (3, 0), hostrt.Variable("count", 0)):
        assert run(manager, axpy(), threads, x=floats(3), y=floats(3), gain=1)["y"] == [0, 1, 2]
    manager.sequence().eval(kp.OpAlgoDispatch(algorithm(manager, snippet("", ""), 1)))


def test_a_storage_tensor(manager):
    x, y = manager.tensor(floats(3)), manager.tensor(floats(3), kp.TensorTypes.storage)
    assert algorithm(manager, axpy(), y=y, x=x, gain=1).get_tensors() == [x, y]


@pytest.mark.parametrize(
    ("declarations", "body", "feature"),
    [
        ("RWStructuredBuffer<half> x;", "x[0] *= x[1];", "capability Float16"),
        ("RWStructuredBuffer<double> x;", "x[0] *= x[1];", "capability Float64"),
        ("RWTexture2D<float4> x;", "x[id.xy] = 1;", "a texture, x"),
        ("uniform float* x;", "x[0] = 1;", "a pointer, x"),
    ],
)
def test_what_a_manager_does_not_enable_is_refused(manager, declarations, body, feature):
    with pytest.raises(hostrt.DeviceError, match=f"needs more than a kp.Manager enables: .*{feature}"):
        run(manager, snippet(declarations, body), 1, x=floats(4))


def test_bad_arguments(manager):
    x, y, gone = (manager.tensor(floats(4)) for _ in range(3))
    gone.destroy()
    most = manager.get_device_properties()["max_work_group_count"][1]
    for threads, changes, cause in (
        (None, {"y": x}, "x and y are the same tensor"),
        (None, {"y": gone}, "y was destroyed"),
        (None, {"y": floats(4)}, "y must be a kp.Tensor, got ndarray"),
        (None, {"y": manager.tensor(floats(5))}, "y must have shape"),
        (None, {"y": manager.tensor_t(np.zeros(4, np.int32))}, "y .* int32"),
        (None, {"y": manager.tensor_t(np.zeros(3, bool))}, "whole number of 32-bit words"),
        (None, {"y": hostrt.default_device().zeros(4)}, "y belongs to a hostrt Device"),
        (None, {"gain": "1"}, "gain must be a number"),
        (None, {"gain": x}, "gain must be a number"),
        (None, {"gian": 1}, "unknown argument 'gian'"),
        (x, {}, "no indirect dispatch"),
        (-1, {}, "none negative"),
        ((1, most + 1), {}, f"the device's limit is {most}"),
    ):
        with pytest.raises(hostrt.ArgumentError, match=cause):
            algorithm(manager, axpy(), threads, **{"x": x, "y": y, "gain": 1} | changes)
    (destroyed := kp.Manager()).destroy()
    for own, kernel, cause in (
        (destroyed, axpy(), "the manager was destroyed"),
        (None, axpy(), "must be a kp.Manager"),
        (manager, 3, "must be a name or a Kernel"),
        (manager, "max_pool2d", "Did you mean .*'max_pool_2d'"),
        (manager, axpy(), "missing argument gain"),
    ):
        with pytest.raises(hostrt.ArgumentError, match=cause):
            algorithm(own, kernel, x=x, y=y)

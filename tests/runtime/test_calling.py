"""The `shape` attribute, `dev.call`, and giving a device another registry."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from tests.snippets import snippet

MATRIX = np.arange(6, dtype="f4").reshape(2, 3)


def row_sums():
    return snippet(
        '[shape("rows, columns")] StructuredBuffer<float> source; [shape("rows")] RWStructuredBuffer<float> totals;',
        "for (uint column = 0; column < columns; column++) totals[id.x] += gain * source[id.x * columns + column];",
        "uniform uint rows, uniform uint columns, uniform float gain",
        '[grid("rows")]',
    )


def test_sizes_are_inferred_and_outputs_start_as_zeros(dev):
    totals = dev.call(row_sums(), source=dev.tensor(MATRIX), gain=2)
    assert isinstance(totals, hostrt.Tensor)
    assert totals.numpy().tolist() == [6, 24]
    dev.dispatch(row_sums(), source=dev.tensor(MATRIX), totals=totals, gain=1)
    assert totals.numpy().tolist() == [9, 36]


@pytest.mark.parametrize("source", [MATRIX, MATRIX.astype(">f8"), np.asfortranarray(MATRIX), [[0, 1, 2], [3, 4, 5]]])
def test_arrays_give_arrays(dev, source):
    assert_array_equal(dev.call(row_sums(), source=source, gain=1), np.float32([3, 12]), strict=True)


def test_an_array_that_is_written_changes_in_place(dev):
    totals = np.ones(2)
    assert dev.call(row_sums(), source=MATRIX, totals=totals, gain=1) == ()
    assert totals.tolist() == [4, 13]
    with pytest.raises(hostrt.ArgumentError, match=r"totals is written.*got list"):
        dev.call(row_sums(), source=MATRIX, totals=[1, 1], gain=1)


def test_empty_input(dev):
    assert dev.call(row_sums(), source=np.zeros((0, 3)), gain=1).shape == (0,)
    assert dev.call(row_sums(), source=np.zeros((2, 0)), gain=1).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 3}, r"source must have shape \(rows, columns\), which is \(3, 3\) by the other arguments"),
        ({"totals": np.zeros(3)}, r"totals must have shape \(rows\), which is \(2,\) by the other arguments, got \(3,"),
        ({"source": np.zeros(6)}, r"source must have shape \(rows, columns\), got float32 of shape \(6,\)"),
        ({"source": None}, "source must be a Tensor"),
    ],
)
def test_sizes_must_agree(dev, change, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.call(row_sums(), **{"source": MATRIX, "gain": 1} | change)


def test_outputs_come_in_the_order_of_their_declarations(dev):
    kernel = snippet(
        '[shape("2 * n + 1")] RWStructuredBuffer<int> second; [shape("")] RWStructuredBuffer<uint2> first;',
        "first[0] = uint2(n, 1); for (uint at = 0; at <= 2 * n; at++) second[at] = -at;",
        "uniform uint n",
        '[grid("1")]',
    )
    assert [each.numpy().tolist() for each in dev.call(kernel, n=1)] == [[0, -1, -2], [1, 1]]


def test_slots_have_shapes_too(dev):
    kernel = snippet(
        'import storage; struct Push { [buffer("i32", "n")] [shape("n")] uint source_index;'
        '[buffer("f32", "n")] uint result_index; uint n; };'
        "[[vk::push_constant]] Push push; RWByteAddressBuffer buffers[];",
        "store_f32(buffers[push.result_index], id.x, load_i32(buffers[push.source_index], id.x) / 2.0);",
        attributes='[grid("n")]',
    )
    assert dev.call(kernel, source=[1, 2, 3]).tolist() == [0.5, 1, 1.5]
    with pytest.raises(hostrt.ArgumentError, match="source has float64 values that do not fit int32"):
        dev.call(kernel, source=[1.5])


def test_an_output_with_no_shape_must_be_passed(dev):
    with pytest.raises(hostrt.ArgumentError, match="missing argument result, which has no shape attribute"):
        dev.call(snippet("RWStructuredBuffer<float> result;", "result[0] = 1;"), 1)


def test_a_built_in_kernel_by_name(dev):
    assert dev.call("copy_words", source=np.uint32([1, 2, 3]), count=2).tolist() == [1, 2]


def test_a_running_device_takes_a_recompiled_registry(fresh, tmp_path):
    def compile_adding(term):
        (tmp_path / "bump.slang").write_text(
            f"RWStructuredBuffer<int> total;"
            f'[shader("compute")] [numthreads(1, 1, 1)] void main() {{ total[0] += {term}; }}'
        )
        return hostrt.compile(tmp_path)

    total, fresh.registry = fresh.zeros(1, "i32"), compile_adding(1)
    with fresh.capture() as graph:
        fresh.dispatch("bump", 1, total=total)
    fresh.registry = compile_adding(10)
    fresh.dispatch("bump", 1, total=total)
    graph.replay()
    assert total.item() == 12
    with pytest.raises(hostrt.ArgumentError, match="registry must be a Registry"):
        fresh.registry = str(tmp_path)


def copying(element, declarations=""):
    buffers = f'[shape("n")] StructuredBuffer<{element}> source; [shape("n")] RWStructuredBuffer<{element}> result;'
    return snippet(declarations + buffers, "result[id.x] = source[id.x];", "uniform uint n", '[grid("n")]')


@pytest.mark.parametrize(
    ("element", "source"),
    [
        ("uint8_t", [1, 2, 3]),
        ("int16_t", [-1, 2]),
        ("uint", [1.0, 2.0]),
        ("uint", [True, False]),
        ("uint", np.int32([1, 2])),
        ("int64_t", np.int32([1, 2])),
        ("Pair", [(1, 2)]),
    ],
)
def test_host_data_keeps_its_values(dev, element, source):
    assert dev.call(copying(element, "struct Pair { float x; int y; };"), source=source).tolist() == list(source)


def test_an_array_is_changed_in_place_only_if_nothing_is_lost(dev):
    result = np.zeros(2, "u1")
    with pytest.raises(hostrt.ArgumentError, match="wrote to result do not fit its uint8, so it is left as it was"):
        dev.call(copying("int"), source=[1, 300], result=result)
    assert not result.any()
    with pytest.raises(hostrt.ArgumentError, match="result and source overlap"):
        dev.call(copying("int"), source=result[::-1], result=result)
    source, bodies = np.zeros((2, 1), [("turn", "f8", (3, 3))])
    source["turn"] = np.arange(9).reshape(3, 3)
    dev.call(copying("Body", "struct Body { column_major float3x3 turn; };"), source=source, result=bodies)
    assert_array_equal(bodies, source)


def test_pointers_and_buffers_come_back_in_the_order_of_their_declarations(dev):
    parameters = '[shape("")] uniform int* second, [shape("")] RWStructuredBuffer<int> third'
    kernel = snippet(
        '[shape("")] RWStructuredBuffer<int> first;', "first[0] = 1; *second = 2; third[0] = 3;", parameters
    )
    assert [each.item() for each in dev.call(kernel, 1)] == [1, 2, 3]


def relu(mark=""):
    buffers = f'[shape("n")] StructuredBuffer<float> x; {mark} [shape("n")] RWStructuredBuffer<float> y;'
    body = "y[id.x] = max(x[id.x], 0);" if mark else "if (x[id.x] > 0) y[id.x] = x[id.x];"
    return snippet(buffers, body, "uniform uint n", '[grid("n")]')


def test_an_output_holds_nothing_of_an_earlier_call(dev):
    dev.call(relu(), x=[1, 2, 3, 4])
    assert dev.call(relu(), x=[-1, -2, -3, 5]).tolist() == [0, 0, 0, 5]


def test_overwrites_saves_the_clear_only_for_the_kernel_s_own_grid(dev):
    x = dev.tensor(np.float32([1, -2, 3, 4]))
    for kernel, threads, dispatches, expected in [
        (relu(), None, 2, [1, 0, 3, 4]),
        (relu("[overwrites]"), None, 1, [1, 0, 3, 4]),
        (relu("[overwrites]"), 1, 2, [1, 0, 0, 0]),
    ]:
        with dev.capture() as graph:
            y = dev.call(kernel, threads, x=x)
        assert (len(graph), y.numpy().tolist()) == (dispatches, expected)


def test_an_unused_input_still_gives_its_shape(dev):
    kernel = snippet(
        '[shape("n")] StructuredBuffer<float> x; [shape("n")] RWStructuredBuffer<float> y; uniform uint m;'
        '[shape("m + 1")] StructuredBuffer<float> other; [shape("absent")] StructuredBuffer<float> foreign;',
        "y[id.x] = 1;",
        "uniform uint n",
        '[grid("n")]',
    )
    assert dev.call(kernel, x=np.ones(2), other=np.ones(5), foreign=np.ones(7)).tolist() == [1, 1]
    assert dev.call(kernel, n=3).numpy().tolist() == [1, 1, 1]
    with pytest.raises(hostrt.ArgumentError, match=r"x must have shape \(n\), which is \(3,\)"):
        dev.call(kernel, x=np.ones(2), n=3)


@pytest.mark.parametrize(
    ("element", "source", "message"),
    [
        *(("uint", np.ones(4, each), "For its values, pass array.astype.*for its bits") for each in ("f4", "?", "u1")),
        ("uint", [-1], "int64 values that do not fit uint32"),
        ("uint", np.int32([-1]), "int32 values that do not fit uint32"),
        ("int", np.uint32([2**31]), "uint32 values that do not fit int32"),
        ("float", [1e300], "float64 values that do not fit float32"),
        ("float", [2**24 + 1], "int64 values that do not fit float32"),
        ("double", [2**53 + 1], "int64 values that do not fit float64"),
        ("Pair", [(1, 2.5)], "float64 values that do not fit int32"),
        ("Pair", np.array([(1, 2**40)], [("x", "f4"), ("y", "i8")]), "int64 values that do not fit int32"),
    ],
)
def test_host_data_that_would_change_is_refused(dev, element, source, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.call(copying(element, "struct Pair { float x; int y; };"), source=source)


def test_a_byte_buffer_gets_no_narrowed_array(dev):
    kernel = snippet('ByteAddressBuffer x; [shape("")] RWStructuredBuffer<double> y;', "y[0] = x.Load<double>(0);")
    with pytest.raises(hostrt.ArgumentError, match=r"dev.tensor\(array\); for the second, array.astype\('float32'"):
        dev.call(kernel, 1, x=np.float64([1.5]))
    assert dev.call(kernel, 1, x=dev.tensor(np.float64([1.5]))).item() == 1.5


@pytest.mark.parametrize("body", ["y[0] = 1;", "y[0] = y[3] - 1;"])
def test_what_a_kernel_does_not_write_keeps_its_digits(dev, body):
    is_read = "y[3]" in body
    y = np.array([5 if is_read else 1 + 1e-12, 0.1, 1700000001, 2])
    dev.call(snippet("RWStructuredBuffer<float> y;", body), 1, y=y)
    assert y.tolist() == [1, 0.1, 1700000001, 2]


def test_an_array_that_is_too_large_is_refused_before_it_is_converted(dev):
    vast = np.broadcast_to(1.0, (2**40, 3))
    for attempt in (lambda: dev.call(row_sums(), source=vast, gain=1), lambda: dev.tensor(vast, ("f4", 4))):
        with pytest.raises(hostrt.OutOfMemoryError, match="too large"):
            attempt()

"""An operator takes arrays of any size, lazy rows and Dask arrays, and gives results of their kind."""

import collections
import dataclasses
import types

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import vq
from tests.operators.samples import axpy, counted, expected, lowered, row_max, shift, whole_numbers
from tests.snippets import snippet

X = whole_numbers(5)


@hostrt.operator(rows=("x", "peaks"))
def both(x, peaks):
    return shift(source=x, peaks=peaks, scale=1), row_max(source=x)


@pytest.fixture
def small(fresh):
    """A device whose buffers hold 4 KiB."""
    fresh.info = dataclasses.replace(fresh.info, max_buffer_bytes=4096)
    with fresh.as_default():
        yield fresh


@pytest.mark.parametrize("x", [X, X.astype(">f8"), X.astype("i8"), np.asfortranarray(X), X.tolist(), X[:0]])
def test_an_array_is_converted_as_a_kernel_s_is(dev, x):
    assert_array_equal(lowered(x), expected(X)[: len(x)], strict=True)


def test_values_that_do_not_fit_are_refused(dev):
    with pytest.raises(hostrt.ArgumentError, match="lowered: x has float64 values that do not fit float32"):
        lowered([[1e300]])


def test_the_kind_of_the_results(dev):
    plain = hostrt.operator(lambda x, peaks: shift(source=x, peaks=peaks, scale=1))
    by_rows = hostrt.operator(rows="x")(lambda x, peaks: shift(source=x, peaks=peaks, scale=1))
    peaks = dev.zeros(5)
    results = plain(X, peaks), plain(X, peaks.numpy()), by_rows(X, peaks), by_rows(dev.tensor(X), peaks.numpy())
    assert [type(each) for each in results] == [hostrt.Tensor, np.ndarray, np.ndarray, hostrt.Tensor]
    for each in results:
        assert_array_equal(each, X)


def test_an_array_that_is_written_changes_in_place(dev):
    add, y = hostrt.operator(lambda x, y: axpy()(x=x[:2], y=y[:2], gain=2)), np.array([1, 2, 0.1])
    add(np.ones(3), y)
    assert y.tolist() == [3, 4, 0.1]
    with pytest.raises(hostrt.ArgumentError, match="y and x overlap"):
        add(y[::-1], y)
    with pytest.raises(hostrt.ArgumentError, match="y is written, so it must be"):
        add(y, np.broadcast_to(1.0, 3))


def test_rows_stream(small, tmp_path):
    x = whole_numbers(1000)
    np.save(tmp_path / "x.npy", x)
    for given in (x, x.astype("f8"), vq.open(tmp_path / "x.npy")):
        results = both(given, x[:, 0])
        assert_array_equal(results[0], x - x[:, :1], strict=True)
        assert_array_equal(results[1], x.max(axis=1), strict=True)


def test_parts_shrink_until_scratch_and_launches_fit(small):
    def wasteful(x):
        x.device.zeros((len(x), 64))
        return lowered(x)

    assert_array_equal(counted(wasteful, rows="x")[0](whole_numbers(100)), expected(whole_numbers(100)))
    small.info = dataclasses.replace(small.info, max_groups=(40, 40, 40))
    assert_array_equal(lowered(whole_numbers(100)), expected(whole_numbers(100)))


def test_several_axes_of_rows(small):
    operator = hostrt.operator(rows="x", row_ndim=1)(lambda x: lowered(x.view((x.size // 3, 3))).view(x.shape))
    x = whole_numbers(1000)
    for given in (x.reshape(2, 500, 3), dask.array.from_array(x.reshape(2, 500, 3), (1, 400, 2))):
        assert_array_equal(operator(given), expected(x).reshape(2, 500, 3))


def test_what_cannot_stream_is_refused(small):
    x, total = whole_numbers(1000), small.zeros(3)
    with pytest.raises(hostrt.ArgumentError, match="each result must have a row for each"):
        hostrt.operator(rows="x")(lambda x: row_max(source=x.view((1, x.size))))(X)
    with pytest.raises(hostrt.ArgumentError, match=r"peaks must have the shape \(1000, ...\), which starts as that of"):
        both(x, x[:9, 0])
    with pytest.raises(hostrt.ArgumentError, match="each part would write the same argument"):
        hostrt.operator(rows="x")(lambda x, y: axpy()(x=x[0], y=y, gain=1))(x, total)
    with pytest.raises(hostrt.OutOfMemoryError, match="too large"):
        hostrt.operator(lambda x: lowered(x))(x)
    assert not total.numpy().any()


def test_a_dask_array_gives_lazy_ones(dev):
    x = whole_numbers(50)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        shifted, peaks = both(dask.array.from_array(x.astype("f8"), (20, 2)), x[:, 0])
    assert (shifted.chunks, shifted.dtype, peaks.shape) == (((20, 20, 10), (3,)), np.float32, (50,))
    assert_array_equal(shifted.compute(), x - x[:, :1])
    assert_array_equal(peaks.compute(), x.max(axis=1))


@pytest.mark.cuda
def test_cuda_tensors():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    x, y = torch.tensor(X, device="cuda"), torch.ones(3, device="cuda")
    result = lowered(x, scale=2.0)
    assert (result.is_cuda, result.tolist()) == (True, expected(X, 2).tolist())
    axpy()(x=x[1], y=y, gain=1)
    assert y.tolist() == (X[1] + 1).tolist()


@pytest.mark.parametrize("result", [len, lambda x: types.SimpleNamespace(peaks=row_max(source=x))])
def test_results_that_cannot_be_joined_are_refused(small, result):
    for x in (X, whole_numbers(1000), dask.array.from_array(X, chunks=2)):
        with pytest.raises(hostrt.ArgumentError, match=r"must return Tensors.* got (int|SimpleNamespace)"):
            hostrt.operator(rows="x")(lambda x: result(x))(x)


def test_arrays_serve_as_textures(dev):
    kernel = snippet(
        '[shape("h, w")] Texture2D<float> photo; [shape("h, w")] RWTexture2D<float> result;',
        "result[id.xy] = photo[id.xy] + 1;",
        "uniform uint h, uniform uint w",
        '[grid("w, h")]',
    )
    raised = hostrt.operator(lambda photo, result=None: kernel(photo=kernel(photo=photo), result=result))
    assert_array_equal(raised(X), X + 2, strict=True)
    raised(X, result := np.zeros(X.shape))
    assert_array_equal(result, X + 2)


def test_an_array_serves_as_a_struct_of_scalars(dev):
    kernel = snippet(
        'struct Line { float slope; int start; }; ConstantBuffer<Line> line; [shape("1")] RWStructuredBuffer<float> y;',
        "y[0] = line.slope + line.start;",
    )
    line = np.array((0.5, 2), [("slope", "f4"), ("start", "i4")])
    assert hostrt.operator(lambda line: kernel(1, line=line))(line).item() == 2.5


def test_a_shape_follows_the_rows_of_each_part(dev):
    @hostrt.operator(rows="x", shapes="shape")
    def blank(x, shape: tuple[int, ...]):
        return x.device.zeros(shape)

    x = dask.array.ones((10, 3), chunks=4)
    assert blank(x, (10, 5)).compute(scheduler="synchronous").tolist() == [[0] * 5] * 10
    with pytest.raises(
        hostrt.ArgumentError, match=r"blank: x must have the shape \(4, ...\), which starts as shape does"
    ):
        blank(x, (4, 5))


def test_no_tensor_hides_in_the_results_for_arrays(dev):
    ordered = hostrt.operator(lambda given: collections.OrderedDict(y=lowered(given["x"])))
    for x in (X, dev.tensor(X), dev.tensor(X)):
        result = ordered(collections.OrderedDict(x=x))
        assert (type(result), type(result["y"])) == (collections.OrderedDict, type(x))
        assert_array_equal(result["y"], expected(X))
    boxed = hostrt.operator(lambda x: dataclasses.make_dataclass("Box", ["y"])(lowered(x)))
    assert_array_equal(boxed(dev.tensor(X)).y, expected(X))
    with pytest.raises(hostrt.ArgumentError, match="Tensors in a Box"):
        boxed(X)


def test_a_write_to_a_file_or_a_dask_array_is_refused(dev, tmp_path):
    def accumulate(x, y):
        y += x

    np.save(tmp_path / "zeros.npy", np.zeros((50, 3), "f4"))
    for options, y in (
        ({"rows": ("x", "y"), "part_bytes": 100}, hostrt.vq.open(tmp_path / "zeros.npy")),
        ({}, dask.array.zeros((50, 3), dtype="f4")),
    ):
        with pytest.raises(hostrt.ArgumentError, match="y is written, so it must be"):
            hostrt.operator(**options)(accumulate)(whole_numbers(50), y)


def test_a_lazy_result_keeps_the_other_arguments_as_they_were(dev):
    gains = np.float32([1, 2, 3])
    lazy = hostrt.operator(rows="x")(lambda x, gains: x * gains)(dask.array.ones((2, 3), dtype="f4"), gains)
    gains *= 5
    assert lazy.compute().tolist() == [[1, 2, 3]] * 2


def test_arrays_in_a_named_tuple_are_data_and_none_is_not(dev):
    pair = collections.namedtuple("pair", "x y")

    def total(both: pair):
        return both.x + both.y

    assert hostrt.operator(total)(pair(np.ones(2, "f4"), np.ones(2, "f4"))).dtype == np.float32
    with pytest.raises(hostrt.ArgumentError, match="sort: x must be a Tensor or an array, got None"):
        hostrt.ops.sort(None)

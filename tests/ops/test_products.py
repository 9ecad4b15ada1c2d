"""`matmul` against NumPy. test_cooperative_products.py runs TestFloat16 again, with cooperative matrices."""

import dataclasses
import os

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hostrt
from hostrt import ops
from hostrt.testing.references.products import assert_product, random_operand
from tests.operators.samples import counted
from tools.portability import FLOOR

DTYPES = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "bf16", "f32", "f64"]


def sampled(values, *quick):
    return [each if each in quick else pytest.param(each, marks=pytest.mark.exhaustive) for each in values]


def operands(*shapes, dtype="f32"):
    random = np.random.default_rng(0)
    return [random_operand(random, shape, dtype) for shape in shapes]


def assert_multiplies(dev, *shapes, dtype="f32"):
    x, y = operands(*shapes, dtype=dtype)
    found = dev.tensor(x) @ dev.tensor(y)
    assert found.dtype == x.dtype
    assert_product(found.numpy(), x, y)


def variants(dev):
    return {each.variant if each.name == "array_matmul" else each.name for each in dev.reached} - {"fill_words"}


def embedded(dev, random, array):
    """A view with the array's values, in a larger tensor with another order of axes and NaN or ones around them."""
    order, is_aligned = random.permutation(array.ndim).tolist(), random.random() < 0.5
    steps = [1 if is_aligned else int(random.choice([1, 1, 1, 2, -1])) for _ in order]
    starts = [8 if is_aligned else int(random.integers(1, 4)) for _ in order]
    sizes = [array.shape[axis] for axis in order]
    keys = [slice(at, at + size * abs(step), abs(step)) for at, size, step in zip(starts, sizes, steps, strict=True)]
    whole = np.full([key.stop + key.start for key in keys], np.nan if array.dtype.kind in "fV" else 1, array.dtype)
    turned = tuple(slice(None, None, min(step, 1)) for step in steps)
    whole[tuple(keys)][turned] = array.transpose(order)
    return dev.tensor(whole, layout="contiguous")[tuple(keys)][turned].transpose(np.argsort(order).tolist())


def assert_random_views(dev, dtype, count, lengths):
    random = np.random.default_rng(1)
    for _ in range(count):
        rows, steps, columns = (int(each) for each in random.choice(lengths, 3))
        batches = [(2, 1), (3,), (2, 3), (), ()]
        x, y = (
            random_operand(random, (*batches[random.integers(5)], *shape), dtype)
            for shape in ((rows, steps), (steps, columns))
        )
        assert_product((embedded(dev, random, x) @ embedded(dev, random, y)).numpy(), x, y)


@pytest.mark.parametrize(
    "shapes",
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((5, 7), (7,)),
        ((7,), (2, 3, 7, 5)),
        ((2, 3, 5, 7), (7,)),
        ((2, 1, 7), (7, 5)),
        ((2, 1, 3, 7), (5, 7, 5)),
        ((2, 1, 2, 1, 2, 3, 7), (3, 1, 3, 1, 7, 5)),  # more batch axes than the kernels walk
        ((1, 1), (1, 1)),
        ((5, 1), (1, 7)),
        ((1001, 3, 3), (1001, 3, 3)),
        ((3, 65, 9), (9, 67)),
        ((2, 65, 1001), (2, 1001, 67)),  # in parts
        ((3, 0), (0, 4)),
        ((0,), (0,)),
        ((0, 3), (3, 4)),
        ((0, 2, 3), (3, 4)),
    ],
    ids=str,
)
def test_shapes_are_numpys(dev, shapes):
    assert_multiplies(dev, *shapes)


@pytest.mark.parametrize("dtype", sampled(DTYPES, "bool", "bf16"))
def test_few_rows_of_every_dtype(dev, dtype):
    assert_multiplies(dev, (3, 37), (37, 9), dtype=dtype)


@pytest.mark.parametrize("dtype", sampled(DTYPES, "i8"))
def test_tiles_of_every_dtype(dev, dtype):
    assert_multiplies(dev, (33, 301), (301, 70), dtype=dtype)


@pytest.mark.parametrize("case", sampled([("f32", 4), ("f32", 60), ("u8", 30), ("f64", 20)], ("f32", 4)), ids=str)
def test_random_views(dev, case):
    assert_random_views(dev, *case, [1, 3, 4, 8, 21, 68])


@pytest.mark.parametrize("case", sampled(["f16 f32 f4", "i8 u8 i2", "i32 f32 f4"], "f16 f32 f4", "i32 f32 f4"))
def test_dtypes_are_promoted(dev, case):
    left, right, wanted = case.split()
    (x,), (y,) = operands((3, 37), dtype=left), operands((37, 9), dtype=right)
    found = ops.matmul(x, y)
    assert found.dtype == wanted
    assert_product(found, x, y)


def test_transposed_operands_are_not_copied(dev):
    q, k = operands((21, 3, 9), (23, 3, 9))
    tensors = dev.tensor(q), dev.tensor(k)
    found = tensors[0].transpose(1, 0, 2) @ tensors[1].transpose(1, 2, 0), tensors[0][:, 1] @ tensors[0][:, 1].T
    assert variants(dev) == {"tiled_64"}
    assert_product(found[0].numpy(), q.transpose(1, 0, 2), k.transpose(1, 2, 0))
    assert_product(found[1].numpy(), q[:, 1], q[:, 1].T)


def test_a_field_of_packed_structs(dev):
    records = np.zeros(5, [("tag", "u1"), ("position", "f4", 7)])
    records["position"], y = operands((5, 7), (7, 5))
    assert_product((dev.tensor(records)["position"] @ y).numpy(), records["position"], y)


@pytest.mark.parametrize("shape", [(2**24 + 3,), (3, 1_000_001), (17, 40_001)], ids=str)
def test_long_sums_are_accurate(dev, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    tensor = dev.tensor(x)
    assert_allclose(first := (tensor @ tensor.T).numpy(), x.astype("f8") @ x.T.astype("f8"), rtol=1e-6)
    assert_array_equal((tensor @ tensor.T).numpy(), first)


def assert_sums_whole_parts(dev, dtype, monkeypatch):
    """As a large product has them. They must stay within lavapipe's limit on loops."""
    monkeypatch.setattr("hostrt.ops.product_methods.BUSY_GROUPS", 1)
    x = np.random.default_rng(0).integers(-1, 2, (33, 2**16 - 1)).astype(dtype)
    assert_product((dev.tensor(x) @ dev.tensor(x[::-1].copy()).T).numpy(), x, x[::-1].T)


@pytest.mark.exhaustive
def test_the_longest_parts(dev, replanned, monkeypatch):
    assert_sums_whole_parts(dev, "f4", monkeypatch)


def test_a_long_product_takes_several_dispatches(dev, replanned, monkeypatch):
    monkeypatch.setattr("hostrt.backends.protocol.SMALL_DEVICE_WORK", 2**17)
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, kind="integrated"))
    for shapes in (((2, 577, 9), (2, 9, 67)), ((2001, 3, 3), (2001, 3, 3))):
        with dev.profile() as profile:
            assert_multiplies(dev, *shapes)
        assert sum(each.kernel.name == "array_matmul" for each in profile.events) > 1


def test_more_workgroups_than_a_row_of_the_grid(dev):
    assert_multiplies(dev, (70_001, 3, 3), (70_001, 3, 3))


def test_on_the_floor(dev, monkeypatch):
    monkeypatch.setattr(
        dev, "info", dataclasses.replace(dev.info, **FLOOR, kind="discrete", capabilities=frozenset({"Shader"}))
    )
    assert_multiplies(dev, (256, 65, 9), (256, 9, 67))
    assert_multiplies(dev, (37,), (37, 9))
    assert variants(dev) == {"tiled_128", "thin"}
    with pytest.raises(hostrt.DeviceError, match=r"matmul: .* has no arithmetic on uint64"):
        dev.zeros(3, "u64") @ dev.zeros(3, "u64")


def test_reflected_and_in_place(dev):
    x, y = operands((5, 7), (7, 7))
    tensor, square = dev.tensor(x), dev.tensor(y)
    for found in (x @ square, x.tolist() @ square, tensor @ y, tensor @ y.tolist(), np.matmul(x, square)):
        assert (type(found), found.dtype) == (hostrt.Tensor, np.float32)
        assert_product(found.numpy(), x, y)
    view = tensor[1:]
    view @= square
    square @= square
    assert_array_equal(tensor[0].numpy(), x[0])
    assert_product(tensor[1:].numpy(), x[1:], y)
    assert_product(square.numpy(), y, y)


def test_rows_and_batches_stream(dev, monkeypatch):
    x, y, batch = operands((301, 7), (7, 5), (301, 7, 5))
    assert_product(ops.matmul(dask.array.from_array(x, 200), y).compute(), x, y)
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=4096))
    for left, right in ((x, y), (x, y[:, 0]), (x[:5], batch), (x[:, None], batch), (x[0], y)):
        assert_product(ops.matmul(left, right), left, right)


def test_a_graph_replays_it(dev):
    x, y = operands((3, 9001), (9001, 5))
    left, right = dev.zeros(x.shape), dev.tensor(y)
    with dev.capture() as graph:
        found = left @ right
    left.copy_from(x)
    graph.replay()
    assert_product(found.numpy(), x, y)


def test_a_new_size_needs_no_trace(dev):
    query, keys = operands((2, 1, 7), (200, 2, 7))
    operator, runs = counted(lambda query, keys: query @ keys.transpose(1, 2, 0))
    for length in range(5, 200, 2):
        found = operator(dev.tensor(query), dev.tensor(keys[:length]))
        assert_product(found.numpy(), query, keys[:length].transpose(1, 2, 0))
    assert len(runs) <= 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x, r"the inner sizes of the shapes \(3, 4\) and \(3, 4\) differ: 4 and 3"),
        (lambda x: x @ 2, "y must be a tensor or an array with at least one axis, got int"),
        (lambda x: x[0, 0] @ x, "x must be .* at least one axis, got one with none"),
        (lambda x: x[:2, None] @ x[:, :, None], r"before the last two axes: the shapes \(2,\) and \(3,\)"),
        (lambda x: x.view(3, [("a", "i4", 4)]) @ x, "it takes numbers, got structs"),
        (lambda x: x[:0].__imatmul__(x.T), r"shape \(0, 3\), which cannot be stored in place"),
        (lambda x: x[:0].__imatmul__(np.eye(4, dtype="f4")), "float32 .* cannot be stored in place in int32"),
    ],
)
def test_mistakes(dev, call, message):
    with pytest.raises(hostrt.ArgumentError, match="matmul: .*" + message):
        call(dev.zeros((3, 4), "i32"))


class TestFloat16:
    def test_the_edges_of_its_range(self, dev):
        x, y = operands((45, 37), (37, 40), dtype="f16")
        x[0] *= 2.0**-18
        x[1], x[2, 3], x[3, -1] = 2.0**15, np.inf, np.nan
        assert_product(ops.matmul(x, y), x, y)
        assert os.environ.get("EXPECTED_VARIANT", "") in "".join(variants(dev))

    def test_sums_are_float32(self, dev):
        x = np.ones((2, 35, 4099), "f2")
        assert_array_equal(ops.matmul(x, x[0].T[None].repeat(2, 0)[..., :33] / 2), np.full((2, 35, 33), 2050, "f2"))

    @pytest.mark.exhaustive
    def test_the_longest_parts(self, dev, replanned, monkeypatch):
        assert_sums_whole_parts(dev, "f2", monkeypatch)

    @pytest.mark.exhaustive
    def test_random_views(self, dev):
        assert_random_views(dev, "f16", 12, [1, 8, 40, 45, 264])

"""The functions on float64 and integer arrays."""

import dask.array as da
import numpy as np
import pytest
from ml_dtypes import bfloat16

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.vq.nearest import float64
from tests.vq.samples import WIDE, squared_distances

pytestmark = pytest.mark.usefixtures("dev")


def brute_force(queries, base, metric):
    """Distances over the square of the unit that comes second."""
    unit = 2.0 ** np.frexp(np.median(np.abs(base)))[1]
    queries, base = queries / unit, base / unit
    if metric == "cosine":
        return squared_distances(
            *(each / np.linalg.norm(each, axis=1, keepdims=True) for each in (queries, base))
        ) / 2, 1
    return squared_distances(queries, base) if metric == "l2" else -queries @ base.T, unit


@pytest.mark.parametrize("kind", WIDE)
def test_assign_and_search_agree_with_float64(kind):
    queries, base = np.split(WIDE[kind][0], [100])
    squares, unit = brute_force(queries, base, "l2")
    assert_matches(vq.assign(queries, base), squares.argmin(axis=1))
    distances, indices = vq.search(queries, base, 3)
    assert_matches(indices, squares.argsort(axis=1, kind="stable")[:, :3])
    with np.errstate(over="ignore"):
        expected = (np.sort(squares, axis=1)[:, :3] * unit * unit).astype(np.float32)
    assert_matches(distances, expected, rtol=1e-6, atol=0)
    assert_matches(vq.assign(queries, base, return_distances=True)[1], expected[:, 0], rtol=1e-6, atol=0)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-200), (0, 1e200)])
def test_the_other_metrics(metric, offset, scale):
    queries, base = np.split((np.random.default_rng(0).standard_normal((200, 2)) + offset) * scale, [20])
    expected = brute_force(queries, base, metric)[0].argsort(axis=1)[:, :3]
    assert_matches(vq.search(queries, base, 3, metric=metric)[1], expected)


def test_zero_vectors_have_a_cosine_of_zero():
    base = np.array([[np.nan, 0], [-0.1, 0], [0, 0], [0, 0.1], [0.1, 0]])
    distances, indices = vq.search([[0.3, 0], [0, 0], [np.inf, 0]], base, 5, metric="cosine")
    assert indices.tolist() == [[4, 2, 3, 1, -1], [1, 2, 3, 4, -1], [-1] * 5]
    assert_matches(distances[:2], [[0, 1, 1, 2, np.nan], [1, 1, 1, 1, np.nan]])


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 1), (bfloat16, 1), ("int32", 2**28), ("uint32", 2**28)])
def test_float64_rows_with_narrower_codes(dtype, scale):
    x, codes = np.split(scale * np.random.default_rng(0).random((59, 4)), [50])
    codes = codes.astype(dtype)[[0, *range(9)]]
    assert_matches(vq.assign(x, codes), squared_distances(x, codes.astype(np.float64)).argmin(axis=1))


def test_near_ties_and_copies():
    assert vq.assign([[0.5 + 1e-12], [0.5], [0.5 - 1e-12], [np.nan]], [[0], [1], [1]]).tolist() == [1, 0, 0, -1]
    base = np.r_[np.full(1100, 0.1), 0.1 + 1e-4, np.inf][:, None]
    assert vq.search([[0.1], [0.2], [0.0]], base, 2)[1].tolist() == [[0, 1], [1100, 0], [0, 1]]


def test_products_that_float32_cannot_order_are_refused(monkeypatch):
    monkeypatch.setattr(float64, "MAX_K", 8)
    with pytest.raises(hostrt.ArgumentError, match="search: float32 cannot resolve the products"):
        vq.search(np.ones(2), WIDE["two far groups"][0], 3, metric="dot")


def test_every_kind_of_array(dev, tmp_path):
    x = WIDE["two far groups"][0]
    queries, expected = x[:9], squared_distances(x[:9], x).argsort(axis=1)[:, :3]
    np.save(tmp_path / "x.npy", x.astype(">f8"))
    for base in (vq.open(tmp_path / "x.npy"), da.from_array(x, chunks=(150, -1))):
        assert_matches(vq.search(queries, base, 3)[1], expected)
        assert_matches(vq.search(da.from_array(queries, chunks=(5, -1)), base, 3)[1].compute(), expected)
        assert_matches(np.asarray(vq.assign(base, queries)), squared_distances(x, queries).argmin(axis=1))
    tensor = dev.tensor([[1.7e9], [1.7e9 + 128]], "f32")
    assert vq.search([[1.7e9 + 65]], tensor, 1)[1].tolist() == [[1]]
    assert vq.search(tensor, [[1.7e9 + 9], [1.7e9 + 8]], 1)[1].numpy().tolist() == [[1], [0]]
    with pytest.raises(hostrt.ArgumentError, match="on a device, got float64; pass it as a NumPy array"):
        vq.assign(dev.tensor([[0.5]], "f64"), tensor)
    pixels = np.uint8([[0], [200], [90]])
    assert vq.assign(pixels, pixels[:2]).tolist() == vq.search(pixels, pixels[:2], 1)[1][:, 0].tolist() == [0, 1, 0]


def test_lookup_keeps_every_digit(dev):
    codes = np.array([[1.7e12 + 0.5, 1e-200], [1, 2]])
    assert vq.lookup(codes, [1, -1, 0]).tolist() == [[1, 2], [0, 0], codes[0].tolist()]
    assert vq.lookup(codes, dev.tensor([0], "i32")).numpy().tolist() == codes[:1].tolist()
    assert vq.lookup([[2**40 + 1]], [0]).tolist() == [[2**40 + 1]]


@pytest.mark.parametrize("kind", ["ordinary", "pixels"])
def test_the_moving_average_takes_ordinary_data(kind):
    x, groups = WIDE[kind]
    sums = np.array([x[groups == group].sum(axis=0) for group in range(4)])
    assert_matches(vq.gather_statistics(x, groups, 4, weights=np.ones(len(x))).sums, sums)
    state, means = (np.zeros((4, 2)), np.zeros(4, int)), sums / np.bincount(groups)[:, None]
    assert_matches(vq.ema_update(x, groups, *state, decay=0.5)[0], means)
    assert_matches(vq.apply_statistics((np.bincount(groups), sums), *state, decay=0.5, latent=x)[0], means)


@pytest.mark.parametrize("kind", ["times", "nanoseconds", "two far groups", "tiny", "huge"])
def test_the_moving_average_refuses_what_float32_cannot_hold(kind):
    with pytest.raises(hostrt.ArgumentError, match=r"gather_statistics: float32 cannot resolve latent.*vq.Codebook"):
        vq.gather_statistics(*WIDE[kind], 4)
    with pytest.raises(hostrt.ArgumentError, match="ema_update: float32 cannot resolve latent"):
        vq.ema_update(*WIDE[kind], np.zeros((4, 2)), np.zeros(4), decay=0.5)

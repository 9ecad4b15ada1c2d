"""`vq.ScalarQuantizer`."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.testing.references import vq_search as reference
from hostrt.testing.references.vq_quantizers import scalar_rows
from hostrt.vq.nearest import search_methods
from tests.environments import ROOT
from tests.vq.samples import WIDE, error_of, noise

pytestmark = pytest.mark.usefixtures("dev")
X, QUERIES = noise(301, 12) + np.float32(3), noise(9, 12, seed=1) + np.float32(3)
SPOILED = np.where(np.arange(301)[:, None] == 5, np.float32(np.nan), X)
# The least mean squared error with which so many bits of evenly spaced levels round a unit normal (Max, 1960).
NORMAL_ERRORS = {1: 0.3634, 2: 0.1188, 3: 0.03744, 4: 0.01154, 5: 0.00349, 6: 0.00104, 7: 0.000304, 8: 0.0000877}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def fitted(bits=5, x=X, **options):
    return vq.ScalarQuantizer(bits, random_state=0).fit(x, **options)


@pytest.mark.parametrize("bits", NORMAL_ERRORS)
def test_uneven_rows_and_columns_get_the_error_of_normal_ones(bits):
    random = np.random.default_rng(0)
    x = np.float32(random.laplace(size=(200, 101)) * np.geomspace(1, 9, 101) * random.lognormal(size=(200, 1)) + 50)
    model = fitted(bits, x)
    codes = model.encode(x)
    assert (codes.dtype, codes.shape) == (np.uint8, (200, 4 + -(-101 * bits // 8)))
    rows = model.decode(codes)
    assert_matches(rows, scalar_rows(codes, model.mean_, model.rotation_, bits), atol=2e-4)
    shares = np.square(rows - x).sum(axis=1) / np.square(x - model.mean_).sum(axis=1)
    assert shares.mean() < 1.01 * NORMAL_ERRORS[bits]


def test_one_bit_ranks_as_well_as_the_estimator_of_rabitq():
    x = noise(1100, 20) @ noise(20, 128, seed=1) * np.linspace(0.7, 1.4, 1100, dtype=np.float32)[:, None]
    queries, base, model = x[::11], np.delete(x, np.s_[::11], axis=0), fitted(1, x)
    rotated, asked = ((each - model.mean_) @ model.rotation_.T for each in (base, queries))
    squares = np.square(rotated).sum(axis=1)
    estimates = squares - 2 * asked @ np.sign(rotated).T * squares / np.abs(rotated).sum(axis=1)
    nearest = reference.search(queries, base, 10)[1]
    found = (model.search(queries, model.encode(base), 10)[1], estimates.argsort(axis=1)[:, :10])
    ours, theirs = ((each[:, None] == nearest[:, :, None]).sum() / nearest.size for each in found)
    assert ours > theirs - 0.02 > 0.5


def test_every_kind_of_input_gives_the_same_bits(dev, tmp_path, monkeypatch, replanned):
    model, halves = fitted(), X.astype(np.float16)
    codes = model.encode(X)
    rows = model.decode(codes)
    assert_matches(model.encode(dev.tensor(halves)).numpy(), model.encode(halves))
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 48 * 70)
    for x in (X.astype(np.float64), dev.tensor(X), da.from_array(X, 200), vq.open(tmp_path / "x.npy")):
        other = fitted(x=x)
        assert (other.mean_.tobytes(), other.rotation_.tobytes()) == (model.mean_.tobytes(), model.rotation_.tobytes())
        assert_matches(np.asarray(own := other.encode(x)), codes)
        assert_matches(np.asarray(other.decode(own)), rows, rtol=0, atol=0)
    assert_matches(model.decode(model.encode(X.reshape(7, 43, 12))), rows.reshape(7, 43, 12), rtol=0, atol=0)
    assert [model.decode(model.encode(x[:0])).shape for x in (X, dev.tensor(X))] == [(0, 12)] * 2


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_search_is_exact_and_never_finds_a_row_with_nan(dev, metric, monkeypatch, replanned):
    model = fitted()
    codes = model.encode(SPOILED)
    rows = model.decode(codes)
    assert np.flatnonzero(~rows.any(axis=1)).tolist() == [5]
    rows[5] = np.nan
    monkeypatch.setattr(search_methods, "SECTION_ROWS", 333)
    codes, rows = np.tile(codes, (2, 1)), np.tile(rows, (2, 1))
    for stored in (codes, dev.tensor(codes), da.from_array(codes, (400, -1))):
        reference.assert_neighbours(QUERIES, rows, 40, metric, *model.search(QUERIES, stored, 40, metric=metric))


def test_a_graph_encodes_decodes_and_searches(dev):
    model, x = fitted(), dev.tensor(X)
    with dev.capture() as graph:
        codes = model.encode(x)
        rows, nearest = model.decode(codes), model.search(x[:9], codes, 40)[1]
    x.copy_from(SPOILED[::-1])
    graph.replay()
    assert_matches(rows, model.decode(model.encode(SPOILED[::-1])), rtol=0, atol=0)
    assert nearest.numpy()[:, 0].tolist() == list(range(9))


@pytest.mark.parametrize("kind", [*WIDE, 1e-42, 1e-30, 1e30, 1e36])
def test_any_offset_and_scale(kind, tmp_path):
    x = WIDE[kind][0] if kind in WIDE else np.float32(WIDE["ordinary"][0] * kind)
    fitted(8, x).save(tmp_path / "model")
    model, wide = vq.load(tmp_path / "model"), x.astype(np.float64)
    codes = model.encode(np.r_[x, x[:1]] if x.dtype.kind == "i" else np.r_[x, x[:1] * np.nan])[::-1]
    rows, unit = model.decode(codes), np.ptp(wide[:, 0])
    assert np.abs(rows[:0:-1] - wide).max() < 0.003 * unit
    assert x.dtype.kind == "i" or not rows[0].any()
    nearest = model.search(x[:9], codes, 1)[1][:, 0]
    assert np.abs(rows[nearest] - wide[:9]).max() < 0.005 * unit


def test_outliers_and_rows_without_weight_do_not_move_the_mean():
    x = np.r_[X, np.full((1, 12), 1e12, np.float32)]
    assert error_of(fitted(8, x), X) < 1e-4
    weights = np.r_[np.arange(301) % 3, 0]
    assert_matches(fitted(8, x, sample_weight=weights).mean_, np.average(x, axis=0, weights=weights))
    assert fitted(1, X[:1]).decode(fitted(1, X[:1]).encode(X[:1])).tolist() == X[:1].tolist()


def test_it_is_an_estimator_that_is_saved_and_pickled(tmp_path):
    model = fitted(3)
    codes = model.encode(X)
    assert (repr(clone(model)), model.n_features_in_) == ("ScalarQuantizer(bits=3, random_state=0)", 12)
    model.set_params(bits=7).save(tmp_path / "model")
    for each in (model, vq.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_matches(each.encode(X), codes)
    assert model.fit(X).encode(X).shape == (301, 15)
    assert not np.allclose(vq.ScalarQuantizer(random_state=1).fit(X).rotation_, model.rotation_)
    before = model.decode(codes := model.encode(X))
    model.mean_ += 1
    assert_matches(model.decode(codes), before + 1)


def test_a_stored_model_and_its_codes_still_open():
    folder = ROOT / "tests" / "stored" / "vq_version_3"
    model = vq.load(folder / "scalar.safetensors")
    assert repr(model) == "ScalarQuantizer(bits=7, random_state=0)"
    assert_matches(model.decode(vq.open(folder / "scalar_codes.npz")), np.arange(12).reshape(4, 3) ** 2, atol=0.5)


def test_bad_input_is_named():
    model, codes = fitted(), np.zeros((4, 12), np.uint8)
    for call, words in [
        (lambda: vq.ScalarQuantizer(0), "bits must be an integer from 1 to 8, got 0"),
        (lambda: vq.ScalarQuantizer().set_params(bits=9).fit(X), "bits must be an integer from 1 to 8, got 9"),
        (lambda: vq.ScalarQuantizer().encode(X), "call fit first"),
        (lambda: fitted(x=SPOILED), "row 5 holds NaN or inf"),
        (lambda: model.encode(X[:, :5]), r"x must have shape \(rows, 12\)"),
        (lambda: model.encode(X, dtype="int32"), "dtype must be uint8"),
        (lambda: model.encode(X.astype(np.float64) * 1e300), "float32 cannot resolve x"),
        (lambda: model.decode(codes[:, :11]), r"indices must have shape \(rows, 12\), got \(4, 11\)"),
        (lambda: model.search(QUERIES, codes.astype(np.int32), 1), "codes must be the uint8 that encode gives"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"ScalarQuantizer: .*{words}"):
            call()

"""The quantizers' compact codes, searching them, and their codebooks on the device."""

import copy
import gc
import pickle
import weakref

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.testing.references import vq_search as reference
from hostrt.vq.nearest import search_methods
from tests.scratch import watched
from tests.vq.samples import noise

KINDS = [vq.ProductQuantizer, vq.ResidualQuantizer]
X, QUERIES = noise(301, 12), noise(9, 12, seed=1)
SPOILED = np.where(np.arange(301)[:, None] == 5, np.float32(np.nan), X)


def made(kind=vq.ProductQuantizer, num_codes=256, offset=None):
    """With three random codebooks, which no fit has to find."""
    model, width = kind(3, num_codes), 4 if kind is vq.ProductQuantizer else 12
    model.codebooks_ = noise(3 * num_codes, width, seed=2).reshape(3, num_codes, width)
    if offset:
        model.codebooks_ = model.codebooks_.astype(np.float64)
        model.codebooks_[: 12 // width] += offset
    return model


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("dtype", ["uint8", np.int16, np.dtype(">u2"), "uint32", int, "uint64"])
def test_every_integer_dtype_holds_the_same_codes(dev, dtype):
    model = made()
    expected = model.encode(X)
    assert (expected.dtype, expected.max()) == (np.int32, 255)
    for x in (X, dev.tensor(X), da.from_array(X, 200)):
        codes = model.encode(x, dtype=dtype)
        assert (type(codes), codes.dtype.name) == (type(x), np.dtype(dtype).name)
        assert_matches(np.asarray(codes), expected)
        assert_matches(np.asarray(model.decode(codes)), reference.decode(model.codebooks_, expected, True), atol=0)
    assert model.encode(dev.tensor(X[:0]), dtype=dtype).shape == (0, 3)


@pytest.mark.parametrize(("parts", "num_codes"), [(3, 16), (4, 15), (3, 9), (1, 16)])
def test_two_indices_of_four_bits_share_a_byte(dev, parts, num_codes, tmp_path):
    model = vq.ProductQuantizer.from_codebooks(noise(num_codes, 12, seed=2).reshape(parts, num_codes, -1))
    indices = model.encode(X)
    padded, rows = np.pad(indices, ((0, 0), (0, parts % 2))), model.decode(indices)
    np.save(tmp_path / "codes.npy", model.encode(X, dtype="uint4"))
    packed = [model.encode(x, dtype="uint4") for x in (X, dev.tensor(X), da.from_array(X, 200))]
    for codes in (*packed, vq.open(tmp_path / "codes.npy")):
        assert codes.dtype == np.uint8
        assert_matches(np.asarray(codes), padded[:, ::2] + 16 * padded[:, 1::2])
        assert_matches(np.asarray(model.decode(codes)), rows, rtol=0, atol=0)
        reference.assert_neighbours(QUERIES, rows, 4, "l2", *model.search(QUERIES, codes, 4))
    assert model.encode(X, dtype="uint8").shape == (301, parts)
    assert model.decode(model.encode(X[:0], dtype="uint4")).shape == (0, 12)


def test_indices_of_four_bits_and_rows_with_nan(dev):
    for model, x in ((made(num_codes=16), dev.tensor(SPOILED)), (made(num_codes=15), SPOILED)):
        with pytest.raises(hostrt.ArgumentError, match="NaN or inf, and uint4 cannot hold their index"):
            model.encode(x, dtype="uint4")
    for model in (made(num_codes=15), made(num_codes=9, offset=1.7e9)):
        codes = model.encode(dev.tensor(SPOILED), dtype="uint4").numpy()
        assert (codes[5].tolist(), model.decode(codes)[5].any()) == ([255, 15], False)
        assert model.search(QUERIES, codes[4:6], 2)[1].tolist() == [[0, -1]] * 9


@pytest.mark.parametrize("kind", KINDS)
def test_rows_with_nan_never_silently_get_a_code(dev, kind):
    full, roomy, spoiled = made(kind), made(kind, 100), dev.tensor(SPOILED)
    for call in (
        lambda: full.encode(SPOILED, dtype="uint8"),
        lambda: full.encode(spoiled, dtype="uint8"),
        lambda: full.encode(da.from_array(SPOILED, 200), dtype="uint8").compute(),
        lambda: roomy.encode(SPOILED, dtype="uint8"),
    ):
        with pytest.raises(hostrt.ArgumentError, match="NaN or inf, and uint8 cannot hold their index"):
            call()
    for codes, absent in ((roomy.encode(spoiled, dtype="uint8"), 255), (roomy.encode(spoiled, dtype="int8"), -1)):
        assert codes.numpy()[5].tolist() == [absent] * 3
        for rows in (roomy.decode(codes).numpy(), roomy.decode(codes.numpy())):
            assert np.flatnonzero(~rows.any(axis=1)).tolist() == [5]
    assert not full.decode(dev.tensor(np.int8([[-1, -1, -1]]))).numpy().any()
    assert full.encode(SPOILED, dtype="uint8", check_finite=False)[5].tolist() == [255] * 3
    with dev.capture(), pytest.raises(hostrt.ArgumentError, match="a graph cannot refuse rows that hold NaN"):
        full.encode(spoiled, dtype="uint8")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_search_is_exact_over_the_decoded_rows(dev, kind, metric):
    model = made(kind, 5)
    codes = model.encode(SPOILED, dtype="int8")
    results = model.search(QUERIES.astype(np.float64), codes, 40, metric=metric)
    rows = np.where(np.isnan(SPOILED), np.nan, model.decode(codes))
    reference.assert_neighbours(QUERIES, rows, 40, metric, *results)


def test_search_for_more_than_1024_neighbours(dev):
    model, codes = made(vq.ProductQuantizer), np.random.default_rng(0).integers(256, size=(1500, 3), dtype=np.uint8)
    reference.assert_neighbours(QUERIES[:2], model.decode(codes), 1200, "l2", *model.search(QUERIES[:2], codes, 1200))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_row_with_an_absent_index_is_never_found(dev, kind, dtype, tmp_path):
    model = made(kind, 100)
    codes = model.encode(X)
    rows, absent = model.decode(codes), np.random.default_rng(0).random(codes.shape) < 0.5
    queries = model.decode(np.where(absent, -1, codes))[:9]
    rows[absent.any(axis=1)], codes = np.nan, np.where(absent, -1, codes).astype(dtype)
    np.save(tmp_path / "codes.npy", codes)
    for stored in (codes, dev.tensor(codes), vq.open(tmp_path / "codes.npy"), da.from_array(codes, (200, 3))):
        reference.assert_neighbours(queries, rows, 40, "l2", *model.search(queries, stored, 40))
    arguments = dev.tensor(queries), dev.tensor(codes)
    with dev.capture() as graph:
        results = model.search(*arguments, 40)
    graph.replay()
    reference.assert_neighbours(queries, rows, 40, "l2", *results)


@pytest.mark.parametrize("kind", KINDS)
def test_search_decodes_a_piece_at_a_time_from_anywhere(dev, kind, monkeypatch, replanned, tmp_path):
    model = made(kind)
    codes = np.random.default_rng(0).integers(256, size=(1001, 3), dtype=np.uint8)
    rows = reference.decode(model.codebooks_, codes, kind is vq.ProductQuantizer)
    np.save(tmp_path / "codes.npy", codes)
    monkeypatch.setattr(search_methods, "SECTION_ROWS", 333)
    # This also takes the codebooks a few at a time.
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 2 * model.codebooks_[0].nbytes)
    for stored in (np.asfortranarray(codes), dev.tensor(codes), vq.open(tmp_path / "codes.npy"), da.from_array(codes)):
        for queries in (QUERIES, dev.tensor(QUERIES)):
            results = model.search(queries, stored, 4)
            assert {type(each) for each in results} == {type(queries)}
            reference.assert_neighbours(QUERIES, rows, 4, "l2", *results)
    with watched(dev) as capture:
        model.search(dev.tensor(QUERIES), dev.tensor(codes), 4)
    assert max(spec.nbytes for step in capture.steps for spec in step.origin.specs.values()) < rows.nbytes


@pytest.mark.parametrize("kind", KINDS)
def test_search_at_a_large_offset(dev, kind):
    model, queries = made(kind, 100, offset=1.7e9), QUERIES.astype(np.float64) + 1.7e9
    codes = model.encode(SPOILED.astype(np.float64) + 1.7e9, dtype="uint8", check_finite=False)
    rows = model.decode(codes)
    assert np.flatnonzero(~rows.any(axis=1)).tolist() == [5]
    rows[5] = np.nan
    distances, indices = model.search(queries, codes, 301)
    expected = reference.search(queries, rows, 301)
    assert_matches(distances, expected[0], rtol=1e-4)
    assert_matches(indices[:, [0, 1, 2, -1]], expected[1][:, [0, 1, 2, -1]])
    one = queries[0].astype(np.float32)
    assert_matches(model.search(dev.tensor(one), dev.tensor(codes), 3)[1], reference.search([one], rows, 3)[1][0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("offset", [None, 3000.1])
def test_tensors_never_wait_or_upload_again(dev, kind, offset, monkeypatch):
    model, x = made(kind, offset=offset), dev.tensor(X + np.float32(offset or 0))

    def job():
        codes = model.encode(x, dtype="uint8", check_finite=False)
        return model.encode(x, dtype="uint16"), model.decode(codes), *model.search(x, codes, 3)

    expected = [each.numpy()[::-1] for each in job()]
    with monkeypatch.context() as patch, dev.capture() as graph:
        patch.setattr(dev.queue, "upload", None)
        results = job()
    x.copy_from(x.numpy()[::-1])
    graph.replay()
    for result, wanted in zip(results[:3], expected, strict=False):
        assert_matches(result, wanted)


def test_changed_codebooks_are_noticed(dev):
    model, codes = made(), dev.tensor(np.uint8([[0, 1, 2]]))
    before = model.decode(codes).numpy()
    lazy = model.decode(da.from_array(codes.numpy()))
    model.codebooks_[1, 1] += 1
    assert_matches(model.decode(codes).numpy() - before, [[0] * 4 + [1] * 4 + [0] * 4])
    model.codebooks_ = -model.codebooks_[:, :7]
    assert model.encode(X).max() == 6
    assert_matches(model.decode(codes).numpy()[:, :4], -before[:, :4])
    assert_matches(lazy.compute(), before)


def test_what_is_on_a_device_stays_out_of_copies_and_keeps_nothing_alive(backend):
    model, device = made(), hostrt.Device(backend)
    pickled = pickle.dumps(model)
    with device.as_default():
        codes = model.encode(X)
        lazy = model.encode(da.from_array(X))
        assert pickle.dumps(model) == pickled
        assert not hasattr(clone(model), "codebooks_")
        assert_matches(copy.deepcopy(model).encode(X), codes)
        assert_matches(pickle.loads(pickle.dumps(lazy)).compute(), codes)
    device = weakref.ref(device)
    gc.collect()
    assert device() is None
    with hostrt.Device(backend) as other:
        assert_matches(model.encode(other.tensor(X)), codes)


def test_bad_input_is_named(dev):
    model, codes, named = made(num_codes=200), np.zeros((4, 3), np.uint8), made()
    named.feature_names_in_ = np.array(list("abcdefghijkl"), object)
    for call, words in [
        (lambda: model.encode(X, dtype="int8"), "the indices of 200 codes, but int8 ends at 127; use uint8"),
        (lambda: made(num_codes=257).encode(X, dtype="uint8"), "uint8 ends at 255; use uint16"),
        (lambda: model.encode(X, dtype="uint4"), "'uint4' is for a ProductQuantizer of at most 16 codes; use uint8"),
        (lambda: made(num_codes=9).decode(np.uint8([[0xC0, 0]])), "indices must be from -1 to 8, got 12"),
        (lambda: made(num_codes=9).decode([[1, 0]]), r"indices must have shape \(rows, 3\)"),
        (lambda: model.encode(X, dtype="float32"), "dtype must be an integer type"),
        (lambda: model.encode(X, dtype="byte-sized"), "dtype must be an integer type"),
        (lambda: model.encode(X, check_finite="no"), "check_finite must be True or False"),
        (lambda: model.decode(codes + 200), "indices must be from -1 to 199, got 200"),
        (lambda: model.search(QUERIES, codes + 254, 1), "codes must be from -1 to 199, got 254"),
        (lambda: model.search(QUERIES, da.from_array(codes + 254), 1), "codes must be from -1 to 199, got 254"),
        (lambda: model.search(QUERIES, X[:, :3], 1), "codes must have dtype int32 or another integer type"),
        (lambda: model.search(QUERIES, codes[:, :2], 1), r"codes must have shape \(rows, 3\), got \(4, 2\)"),
        (lambda: model.search(QUERIES[:, :5], codes, 1), r"queries must have shape \(..., 12\)"),
        (lambda: model.search(QUERIES, codes, 0), "k must be an integer from 1 to 2,147,483,647"),
        (lambda: model.search(QUERIES, codes, 1, metric="ip"), "metric must be"),
        (lambda: named.search(pd.DataFrame(QUERIES, columns=list("bacdefghijkl")), codes, 1), "feature names"),
        (lambda: vq.ProductQuantizer(3).search(QUERIES, codes, 1), "call fit first"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"ProductQuantizer: .*{words}"):
            call()

"""`vq.ResidualQuantizer` and `vq.ProductQuantizer`."""

import pickle

import dask.array as da
import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.testing.references import vq_search as reference
from hostrt.testing.references.vq_quantizers import beam_errors
from hostrt.vq.quantizers import axes, subspaces
from tests.vq.samples import awkward, blobs, error_of, noise, squared_distances

SETTINGS = {"num_codes": 8, "max_iter": 4, "random_state": 0}


def test_each_residual_stage_quantizes_what_is_left(dev):
    x = noise(300, 4)
    model = vq.ResidualQuantizer(3, **SETTINGS).fit(x)
    indices, left, errors = model.encode(x), x, [x.var()]
    for stage, codes in enumerate(model.codebooks_):
        assert_matches(indices[:, stage], squared_distances(left, codes).argmin(axis=1))
        left = left - codes[indices[:, stage]]
        errors.append(np.mean(left**2))
    assert_matches(model.decode(indices), x - left)
    assert (np.divide(errors[1:], errors[:-1]) < 0.6).all()


def test_each_subspace_has_its_own_codebook(dev):
    x = noise(300, 6) + np.float32([0, 0, 50, 50, -9, 9])
    model = vq.ProductQuantizer(3, **SETTINGS).fit(x)
    indices = model.encode(x)
    for part, codes in enumerate(model.codebooks_):
        assert_matches(indices[:, part], squared_distances(x[:, 2 * part : 2 * part + 2], codes).argmin(axis=1))
    assert_matches(model.decode(indices), model.codebooks_[np.arange(3), indices].reshape(300, 6), rtol=0, atol=0)
    assert error_of(model, x) < 0.25


@pytest.mark.parametrize("kind", [vq.ResidualQuantizer, vq.ProductQuantizer])
def test_tensors_leading_axes_pieces_and_nan(dev, kind, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 60 * 32)
    x = noise(120, 4)
    model = kind(2, **SETTINGS).fit(x)
    assert error_of(model, x) < 0.3
    x[5] = np.nan
    indices = model.encode(x.reshape(10, 12, 4))
    assert indices[0, 5].tolist() == [-1, -1]
    assert not model.decode(indices)[0, 5].any()
    on_device = model.encode(dev.tensor(x.reshape(10, 12, 4)))
    assert_matches(on_device.numpy(), indices)
    assert_matches(model.decode(on_device).numpy(), model.decode(indices.astype(np.int8)))
    assert model.decode(model.encode(x[:0])).shape == (0, 4)


def long_residuals(rows, seed):
    """Rows of many dimensions and uneven lengths, as the later stages of embeddings are."""
    lengths = np.random.default_rng([1, seed]).lognormal(0, 0.3, (rows, 1))
    return np.float32(noise(rows, 64, seed) * np.linspace(1.3, 0.7, 64) * lengths)


@pytest.mark.parametrize(
    ("beam_size", "faiss_error"), [(1, 0.9880), pytest.param(5, 0.9757, marks=pytest.mark.exhaustive)]
)
def test_residual_codes_serve_new_rows_as_well_as_those_of_faiss(dev, beam_size, faiss_error):
    """The errors are those of faiss 1.16.1. k-means++ on all the columns leaves 1.12, and 163 codes on single rows."""
    x = long_residuals(600, 0)
    model = vq.ResidualQuantizer(3, 64, beam_size=beam_size, random_state=0).fit(x)
    assert error_of(model, long_residuals(2000, 1)) < 1.01 * faiss_error
    assert sum(np.count_nonzero(np.bincount(own, minlength=64) <= 1) for own in model.encode(x).T) < 50


def test_the_first_stage_finds_clusters_that_the_principal_axes_hide(dev):
    x, _, centers = blobs(600, 60, 8)
    model = vq.ResidualQuantizer(1, 61, random_state=0).fit(np.r_[x, np.full((1, 8), 50, np.float32)])
    assert squared_distances(centers, model.codebooks_[0]).min(axis=1).max() < 0.1


@pytest.mark.parametrize("scale", [np.float32(1), np.float32(1e-30), np.float32(1e30), np.float64(1e200)], ids=str)
def test_a_beam_keeps_the_best_sums(dev, scale, monkeypatch):
    x, codebooks = noise(90, 4), noise(24, 4, seed=1).reshape(3, 8, 4) * np.float32([1, 0.6, 0.4])[:, None, None]
    model = vq.ResidualQuantizer.from_codebooks(codebooks * scale)
    greedy = model.encode(x * scale)
    indices = model.set_params(beam_size=5).encode(np.r_[x, x[:1] * np.nan] * scale)
    errors = [np.square(reference.decode(codebooks, each, False) - x).sum(axis=1) for each in (greedy, indices[:90])]
    assert_matches(errors, [beam_errors(x, codebooks, size) for size in (1, 5)], atol=1e-5)
    assert (errors[1].sum() < 0.9 * errors[0].sum(), indices[90].tolist()) == (True, [-1] * 3)
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 4000)
    assert_matches(pickle.loads(pickle.dumps(model)).encode(x * scale), indices[:90])
    assert model.encode(dev.tensor(x[:0])).shape == (0, 3)


def test_the_first_stages_decode_and_are_searched_alone(dev):
    x, codebooks = noise(90, 4), noise(24, 4, seed=1).reshape(3, 8, 4)
    model = vq.ResidualQuantizer.from_codebooks(dev.tensor(codebooks))
    indices = model.encode(x, dtype="uint8")
    for stages in (1, 2):
        rows = reference.decode(codebooks[:stages], indices[:, :stages], False)
        for first in (indices[:, :stages], dev.tensor(indices)[:, :stages]):
            assert_matches(np.asarray(model.decode(first)), rows, rtol=0, atol=0)
            reference.assert_neighbours(x[:5], rows, 3, "l2", *model.search(x[:5], first, 3))


@pytest.mark.parametrize("sample", [256, 8], ids=["whole", "sampled"])
@pytest.mark.parametrize(
    "model", [vq.ProductQuantizer(2, **SETTINGS), vq.ResidualQuantizer(2, beam_size=3, **SETTINGS)], ids=repr
)
def test_a_fit_has_the_same_bits_however_the_rows_are_split(dev, model, sample, monkeypatch):
    monkeypatch.setattr(axes, "SAMPLE_ROWS_PER_CODE", sample)
    x, weights = noise(300, 8), np.arange(300) % 3
    x[::3] += 1e6  # which have no weight
    expected = model.fit(dev.tensor(x), sample_weight=weights).codebooks_
    assert error_of(model, x[1::3]) < 0.6
    for split in ([x[:77], x[77:]], da.from_array(x, (170, -1)), x.astype(np.float64)):
        assert_matches(model.fit(split, sample_weight=weights).codebooks_, expected, rtol=0, atol=0)


def test_subspaces_are_fitted_as_well_together_as_in_turn(dev, monkeypatch):
    """One has far fewer distinct rows than codes, one is constant, and one is tiny."""
    x = np.hstack([noise(1500, 4), 1e4 * (noise(1500, 4, 1) > 2), np.ones((1500, 4)), 1e-6 * noise(1500, 4, 2)])
    x, errors = x.astype(np.float32), []
    for width in (subspaces.MAX_WIDTH, 0):
        monkeypatch.setattr(subspaces, "MAX_WIDTH", width)
        model = vq.ProductQuantizer(4, 32, random_state=0).fit(x)
        errors.append(np.square(model.decode(model.encode(x)) - x).reshape(-1, 4, 4).mean(axis=(0, 2)))
    assert_matches(*errors, rtol=0.05, atol=0)
    assert not errors[0][1:3].any()


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e-25), (0, 1e-41), (0, 1e22)])
def test_product_codes_are_the_nearest_among_ties_and_extremes(dev, offset, scale):
    trouble = {"lattice", "duplicates", "twins", "zeros", "non-finite"}
    x, codes = zip(*(awkward(seed, (70, 4, 141), offset, scale, 1, 1e-7, trouble) for seed in range(3)), strict=True)
    model = vq.ProductQuantizer(3)
    model.codebooks_ = np.stack(codes)
    for own, codebook, indices in zip(x, codes, model.encode(np.hstack(x)).T, strict=True):
        reference.assert_nearest(own, codebook, "l2", indices)


@pytest.mark.parametrize("kind", [vq.ResidualQuantizer, vq.ProductQuantizer])
def test_a_model_from_codebooks_has_its_own_copy(kind, tmp_path):
    codebooks = noise(6, 4).reshape(2, 3, 4)
    rows = reference.decode(codebooks, [[2, 1]], kind is vq.ProductQuantizer)
    model = kind.from_codebooks(codebooks, max_iter=7)
    codebooks[0, 0] = np.nan
    model.save(tmp_path / "model")
    loaded = vq.load(tmp_path / "model")
    assert repr(loaded) == repr(kind(2, 3, max_iter=7))
    assert_matches(loaded.decode([[2, 1]]), rows)
    for bad, words in ((codebooks, "be finite"), (codebooks[0], r"have shape \(num_s.*, num_codes, width\)")):
        with pytest.raises(hostrt.ArgumentError, match=f"Quantizer: codebooks must {words}"):
            kind.from_codebooks(bad)


def test_bad_input_is_named():
    model = vq.ProductQuantizer(2, **SETTINGS).fit(noise(20, 4))
    for call, words in [
        (lambda: vq.ProductQuantizer(3).fit(noise(300, 4)), "num_subspaces must divide the 4 columns, got 3"),
        (lambda: vq.ResidualQuantizer(2).fit(noise(20, 4)), "num_codes must be at most the number of rows"),
        (lambda: vq.ResidualQuantizer(0), "num_stages must be an integer from 1"),
        (lambda: vq.ResidualQuantizer(2, beam_size=0), "beam_size must be an integer from 1 to 64"),
        (lambda: vq.ResidualQuantizer.from_codebooks(np.ones((2, 3, 4))).decode([[0] * 3]), "or fewer columns"),
        (lambda: vq.ProductQuantizer(2, 2, max_iter=0).fit(noise(20, 4)), "max_iter must be an integer"),
        (lambda: vq.ProductQuantizer(2, 2).fit(np.r_[noise(20, 4), np.full((1, 4), np.inf, "f4")]), "row 20 holds NaN"),
        (lambda: vq.ResidualQuantizer(2).encode(noise()), "call fit first"),
        (lambda: model.encode(noise(20, 5)), r"x must have shape \(rows, 4\)"),
        (lambda: model.decode([[1, 2, 3]]), r"indices must have shape \(rows, 2\)"),
        (lambda: model.decode([[1, 8]]), "indices must be from -1 to 7, got 8"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"Quantizer: .*{words}"):
            call()

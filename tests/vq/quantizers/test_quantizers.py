"""`vq.ResidualQuantizer` and `vq.ProductQuantizer`."""

import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from tests.vq.samples import error_of, noise, squared_distances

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


def test_bad_input_is_named():
    model = vq.ProductQuantizer(2, **SETTINGS).fit(noise(20, 4))
    for call, words in [
        (lambda: vq.ProductQuantizer(3).fit(noise(300, 4)), "num_subspaces must divide the 4 columns, got 3"),
        (lambda: vq.ResidualQuantizer(2).fit(noise(20, 4)), "num_codes must be at most the number of rows"),
        (lambda: vq.ResidualQuantizer(0), "num_stages must be an integer from 1"),
        (lambda: vq.ResidualQuantizer(2).encode(noise()), "call fit first"),
        (lambda: model.encode(noise(20, 5)), r"x must have shape \(rows, 4\)"),
        (lambda: model.decode([[1, 2, 3]]), r"indices must have shape \(rows, 2\)"),
        (lambda: model.decode([[1, 8]]), "indices must be from -1 to 7, got 8"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"Quantizer: .*{words}"):
            call()

"""Columns that lie far from zero."""

import dask.array as da
import numpy as np
import pytest

from hostrt import vq
from hostrt.compare import assert_matches
from tests.vq.samples import blobs, noise

GROUPS = np.repeat([0.0, 10.0, 20.0], (100, 50, 30)) + np.resize([-0.5, 0.5], 180)
FORMS = {
    "float32": lambda _, x: x.astype(np.float32),
    "float64": lambda _, x: x,
    "shards": lambda _, x: [x[:0], x[:70], x[70:]],
    "tensor": lambda dev, x: dev.tensor(x, np.float32),
    "dask": lambda _, x: da.from_array(x, chunks=(70, -1)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_large_constant_column_changes_nothing(dev, form):
    model = vq.KMeans(3, random_state=0).fit(form(dev, np.column_stack([np.full(180, 1.7e9), GROUPS])))
    assert sorted(np.bincount(np.asarray(model.labels_))) == [30, 50, 100]
    assert model.inertia_ == pytest.approx(45)
    assert model.cluster_centers_.dtype == np.float32
    assert sorted(model.cluster_centers_.tolist()) == [[1.7e9, 0], [1.7e9, 10], [1.7e9, 20]]


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (-(10**14), np.int64)])
def test_differences_below_float32_at_the_offset_are_kept(dev, tmp_path, offset, dtype):
    x = (2 * GROUPS[:, None] + offset).astype(dtype)
    vq.KMeans(3, init=x[[0, 100, 150]]).fit(x).save(tmp_path / "model")
    model = vq.load(tmp_path / "model")
    assert (model.cluster_centers_ - offset).tolist() == [[0], [20], [40]]
    assert_matches(model.predict(x), np.repeat([0, 1, 2], (100, 50, 30)))
    assert model.inertia_ == 180 == -model.score(x)
    assert model.transform(x[:1]).tolist() == [[1, 21, 41]]
    for indices in ([2, -1], da.from_array([2, -1])):
        assert np.asarray(model.decode(indices)).tolist() == [[offset + 40], [0]]


def test_a_tensor_is_compared_with_float64_centers_exactly(dev):
    model = vq.KMeans(2, init=[[1.7e9 - 20], [1.7e9 + 5]]).fit([[1.7e9 - 20], [1.7e9 + 5]])
    assert model.predict(dev.tensor([[1.7e9], [1.7e9 - 128]], "f32")).numpy().tolist() == [1, 0]


@pytest.mark.parametrize("quantizer", [vq.ProductQuantizer, vq.ResidualQuantizer])
def test_quantizers_are_as_good_at_any_offset(dev, quantizer):
    x, errors = noise(200, 4).astype(np.float64), []
    for offset in (0, np.array([1.7e9, 0, -3e11, 5e6])):
        model = quantizer(2, 8, max_iter=4, random_state=0).fit(x + offset)
        errors.append(np.square(model.decode(model.encode(x + offset)) - offset - x).mean())
        assert not model.decode([[-1, -1]]).any()
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_far_rows_at_the_start_do_not_coarsen_the_others(dev):
    x, _, centers = blobs()
    model = vq.KMeans(7, init=[*centers, [1e9] * 5]).fit(np.concatenate([np.full((128, 5), 1e9), x]))
    assert_matches(model.cluster_centers_[:6], centers, atol=0.1)


@pytest.mark.parametrize("constant", [1.7e9, -3.3e12])
def test_a_large_constant_column_changes_nothing_for_a_codebook(dev, constant):
    plain, far = vq.Codebook(6, 6), vq.Codebook(6, 6)
    for batch in np.split(blobs(3000)[0], 10):
        expected = plain.update(np.column_stack([batch, np.zeros(300)]))
        assert_matches(far.update(np.column_stack([batch, np.full(300, constant)])), expected)
    assert (far.codes[:, 5] == constant).all()
    assert_matches(far.codes[:, :5], plain.codes[:, :5], atol=1e-4)

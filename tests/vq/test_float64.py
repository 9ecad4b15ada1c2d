"""The models on float64 and integer data: the result of float64 arithmetic, or a refusal."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from tests.vq.samples import WIDE, squared_distances

pytestmark = pytest.mark.usefixtures("dev")
RESOLVABLE = [kind for kind in WIDE if kind != "two far groups"]
TIMES, GROUPS = WIDE["times"]
FAR_GROUPS = WIDE["two far groups"][0]
FORMS = {
    "array": lambda x: x,
    "shards": lambda x: [x[:70], x[70:]],
    "dask": lambda x: da.from_array(x, chunks=(250, -1)),
}


def spread_of(x):
    """That of the first column within a group."""
    return np.ptp(x[GROUPS == 0, 0]) / 5


@pytest.mark.parametrize("kind", RESOLVABLE)
def test_kmeans(kind):
    x, unit = WIDE[kind][0], spread_of(WIDE[kind][0])
    model = vq.KMeans(4, random_state=0).fit(x)
    assert adjusted_rand_score(GROUPS, model.labels_) == 1
    assert model.cluster_centers_.dtype == (np.float32 if kind in ("ordinary", "pixels") else np.float64)
    for labels in (model.predict(x), vq.assign(x, model.cluster_centers_)):
        assert_matches(labels, model.labels_)
    distances = np.linalg.norm((x[:, None] - model.cluster_centers_) / unit, axis=2)
    assert_matches(model.transform(x) / unit, distances, rtol=2e-5, atol=0)
    assert model.decode(model.labels_).tolist() == model.cluster_centers_[model.labels_].tolist()
    inertia = float(np.square(distances.min(axis=1)).sum()) * float(unit) * float(unit)
    assert [model.inertia_, -model.score(x)] == pytest.approx([inertia] * 2, rel=1e-4, abs=0)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("outlier", "weight"), [(0, 1), (-12345.6, 1), (9.1e16, 1), (0, 0), (1e300, 0)])
def test_an_outlier_spoils_nothing(form, outlier, weight):
    x, weights = np.r_[[[outlier, 0]] * 3, TIMES], np.r_[[weight] * 3, np.ones(400)]
    model = vq.KMeans(4 + weight, random_state=0).fit(form(x), sample_weight=weights)
    labels = np.asarray(model.labels_)
    assert adjusted_rand_score(GROUPS, labels[3:]) == 1
    assert model.inertia_ == pytest.approx(
        np.square(x - model.decode(labels), where=weights[:, None] > 0, out=0 * x).sum()
    )
    assert model.inertia_ == pytest.approx(400 * 3000**2, rel=0.2)


def test_a_missing_time_among_integers():
    x = np.r_[WIDE["nanoseconds"][0], [[np.iinfo(np.int64).min, 0]]]
    assert adjusted_rand_score(GROUPS, vq.KMeans(5, random_state=0).fit(x).labels_[:-1]) == 1


def test_rows_without_weight_do_not_choose_the_offset():
    model = vq.KMeans(4, random_state=0).fit(np.r_[np.zeros((900, 2)), TIMES], sample_weight=np.arange(1300) >= 900)
    assert adjusted_rand_score(GROUPS, model.labels_[900:]) == 1


def test_a_few_rows_near_zero_beside_a_far_constant():
    x = np.r_[np.full((999, 2), 1e12), [[0.1, 0], [0.2, 0], [7.1, 0], [7.2, 0]]]
    assert sorted(vq.KMeans(3, random_state=0).fit(x).cluster_centers_[:, 0]) == pytest.approx([0.15, 7.15, 1e12])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_far_groups_are_refused_unless_each_is_one_cluster(form):
    for model in (vq.KMeans(4, random_state=0), vq.ProductQuantizer(2, 4, random_state=0)):
        with pytest.raises(hostrt.ArgumentError, match="float32 cannot resolve X: it has groups of rows"):
            model.fit(form(FAR_GROUPS))
    centers = np.sort(vq.KMeans(2, random_state=0).fit(form(FAR_GROUPS)).cluster_centers_, axis=0)
    assert_matches(centers, [FAR_GROUPS[own].mean(axis=0) for own in (GROUPS >= 2, GROUPS < 2)], rtol=0, atol=1e-2)


def test_weights_that_vanish_are_refused():
    with pytest.raises(hostrt.ArgumentError, match="float32 cannot resolve sample_weight"):
        vq.KMeans(4, random_state=0).fit(WIDE["ordinary"][0], sample_weight=np.r_[1e60, np.ones(399)])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_only_directions_count_for_cosine(scale):
    x = WIDE["ordinary"][0] - [30, 10]
    for make in (
        lambda: vq.KMeans(4, random_state=0, metric="cosine").fit_predict,
        lambda: vq.Codebook(4, 2, metric="cosine").update,
    ):
        assert_matches(make()(x * scale), make()(x))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_data_of_any_scale(dev, scale):
    x = np.float32(WIDE["ordinary"][0] * scale)
    for rows in (x, dev.tensor(x)):
        model = vq.KMeans(4, random_state=0).fit(rows)
        assert adjusted_rand_score(GROUPS, model.labels_) == 1
        squares = squared_distances(x, model.cluster_centers_)
        assert_matches(np.asarray(model.transform(rows)), np.sqrt(squares), rtol=1e-5, atol=0)
        assert [model.inertia_, -model.score(rows)] == pytest.approx([squares.min(axis=1).sum()] * 2, rel=1e-5, abs=0)
    assert adjusted_rand_score(GROUPS, vq.Codebook(4, 2).update(x)) == 1
    assert adjusted_rand_score(GROUPS, vq.ResidualQuantizer(2, 4, random_state=0).fit(x).encode(x)[:, 0]) == 1


def test_tiny_rows_start_the_codes_that_wait():
    codebook = vq.Codebook(2, 2)
    for batch in np.float32([[[1, 1]] * 2, [[1, 1], [5, 5]]]) * np.float32(1e-30):
        codebook.update(batch)
    assert codebook.codes[1].tolist() == batch[1].tolist()


@pytest.mark.parametrize("kind", RESOLVABLE)
@pytest.mark.parametrize("quantizer", [vq.ProductQuantizer, vq.ResidualQuantizer])
def test_quantizers(quantizer, kind):
    x, unit = WIDE[kind][0], spread_of(WIDE[kind][0])
    model = quantizer(2, 4, random_state=0).fit(x)
    codes = model.encode(x)
    assert adjusted_rand_score(GROUPS, codes[:, 0]) == 1
    assert np.square((model.decode(codes) - x)[:, 0] / unit).mean() < 1.5
    squares = np.square((x[:9, None] - model.decode(codes)) / unit).sum(axis=2)
    assert_matches(squares[range(9), model.search(x[:9], codes, 1)[1][:, 0]], squares.min(axis=1), rtol=1e-9)


@pytest.mark.parametrize("other", [1.7e9 + 99, -5e13])
def test_tensors_meet_float64_codes(dev, other):
    kmeans, quantizer, codes = vq.KMeans(), vq.ResidualQuantizer(1), np.array([[1.7e9 - 20], [1.7e9 + 5], [other]])
    kmeans.cluster_centers_, quantizer.codebooks_ = codes, codes[None]
    x = dev.tensor([[1.7e9], [1.7e9 - 128]], "f32")
    assert_matches(kmeans.transform(x).numpy(), np.abs(x.numpy() - codes.T))
    for model in (kmeans, quantizer):
        assert model.decode(model.encode(x)).numpy().tolist() == codes[[1, 0]].tolist()
    assert quantizer.search(x, [[0], [1]], 1)[1].numpy().tolist() == [[1], [0]]


def test_later_stages_resolve_far_groups(dev):
    model = vq.ResidualQuantizer(3, 2, random_state=0).fit(FAR_GROUPS)
    codes = model.encode(FAR_GROUPS)
    assert np.square(model.decode(codes) - FAR_GROUPS).mean() < 1
    assert model.decode(dev.tensor(codes)).numpy().tolist() == model.decode(codes).tolist()
    assert model.search(FAR_GROUPS[:1], [[-1, -1, -1], codes[0]], 2)[1].tolist() == [[1, -1]]


@pytest.mark.filterwarnings("ignore:KMeans. only")
def test_ordinary_data_is_never_refused():
    random = np.random.default_rng(0)
    decimals = random.integers(30, size=(60, 2)) * 0.1 + random.integers(3, size=(60, 2)) * 0.1
    for x in (decimals, random.standard_normal((32, 2)), np.outer(random.random(60), [1, 2.3]), np.full((40, 2), 0.1)):
        for model in (vq.KMeans(32, random_state=0), vq.ResidualQuantizer(4, 32, random_state=0)):
            assert np.square(model.fit(x).decode(model.encode(x)) - x).mean() < 0.02
        assert vq.KMeans(32, metric="cosine", random_state=0).fit(x).inertia_ < 0.01
        for options in ({}, {"metric": "cosine"}, {"normalize": True}):
            codebook = vq.Codebook(32, 2, **options)
            assert min(codebook.update(batch).min() for batch in (x, x[:1], x)) >= 0


@pytest.mark.parametrize("kind", RESOLVABLE)
def test_a_codebook_resumes_bit_for_bit(kind, tmp_path):
    x, codebook = WIDE[kind][0], vq.Codebook(4, 2)
    for batch in np.split(x, 4):
        codebook.update(batch)
    assert adjusted_rand_score(GROUPS, codebook.encode(x)) == 1
    assert np.abs(codebook.decode(codebook.encode(x)) - x)[:, 0].max() < 5 * spread_of(x)
    codebook.save(tmp_path / "codebook")
    loaded, unpickled = vq.load(tmp_path / "codebook"), pickle.loads(pickle.dumps(codebook))
    assert_matches(loaded.update(x), codebook.update(x))
    unpickled.apply(unpickled.gather(x)[1])
    assert loaded.codes.tobytes() == unpickled.codes.tobytes() == codebook.codes.tobytes()


def test_a_codebook_takes_missing_times_and_tensors(dev):
    codebook, x = vq.Codebook(5, 2), np.r_[TIMES[:199], [[0, 0]], TIMES[199:], [[0, 0]]]
    for batch in np.split(x, 2):
        codebook.update(batch)
    assert adjusted_rand_score(GROUPS, codebook.encode(TIMES)) == 1
    assert codebook.decode(codebook.encode([0, 0])).tolist() == [0, 0]
    rounded = np.float32(x[:9])
    expected, tensor = codebook.encode(rounded), dev.tensor(rounded)
    for indices in (codebook.encode(tensor, [True] * 9), codebook.gather(tensor)[0], codebook.update(tensor)):
        assert_matches(indices.numpy(), expected)


def test_a_codebook_refuses_what_it_cannot_resolve_and_stays_as_it_was():
    with pytest.raises(hostrt.ArgumentError, match="Codebook: float32 cannot resolve the batch"):
        vq.Codebook(4, 2).update(FAR_GROUPS)
    codebook = vq.Codebook(8, 2)
    codebook.update(WIDE["ordinary"][0][:2])
    codebook.update(TIMES)  # which starts the other codes
    for batch in (TIMES, WIDE["huge"][0]):
        for method in (codebook.update, codebook.gather):
            with pytest.raises(hostrt.ArgumentError, match="Codebook: float32 cannot resolve the batch"):
                method(batch)
    assert codebook.steps == 2


def test_a_codebook_refuses_directions_that_its_steps_take_for_ties():
    codebook, x = vq.Codebook(4, 2, metric="cosine"), WIDE["ordinary"][0] + 1e6
    codebook.update(x)
    with pytest.raises(hostrt.ArgumentError, match="Codebook: float32 cannot resolve the batch"):
        codebook.update(x)

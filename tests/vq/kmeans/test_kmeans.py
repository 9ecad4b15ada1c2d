"""`vq.KMeans`."""

import dataclasses

import numpy as np
import pytest
import sklearn.cluster

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.vq.kmeans import merging, seeding, shards
from hostrt.vq.nearest import distances as distance_plans
from tests.vq.samples import blobs, noise, squared_distances


def assert_finds(model, centers, within=0.1):
    assert np.sqrt(squared_distances(centers, model.cluster_centers_).min(axis=1)).max() < within


@pytest.mark.parametrize("offset", [0, 1000])
def test_fit_finds_the_clusters_and_its_attributes_agree(dev, offset):
    x, _, centers = blobs()
    x += offset
    model = vq.KMeans(6, random_state=0).fit(x)
    assert_finds(model, centers + offset)
    distances = squared_distances(x, model.cluster_centers_)
    assert_matches(model.labels_, distances.argmin(axis=1))
    assert_matches(model.predict(x), model.labels_)
    assert_matches(model.transform(x), np.sqrt(distances))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-5) == -model.score(x)
    assert (model.n_features_in_, model.cluster_centers_.dtype) == (5, np.float32)
    assert model.n_iter_ < 5


@pytest.mark.parametrize("weighted", [False, True])
def test_iterations_match_scikit_learn_from_the_same_start(dev, weighted):
    x, weights = noise(), np.arange(500) % 4 * 7.5 if weighted else None
    ours, theirs = (
        kind(9, init=x[1:36:4], n_init=1, tol=0).fit(x, sample_weight=weights)
        for kind in (vq.KMeans, sklearn.cluster.KMeans)
    )
    assert_matches(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    assert_matches(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)


def test_seeding_finds_a_tiny_far_cluster_unless_it_weighs_nothing(dev):
    x = np.concatenate([noise(3000, 2), np.float32([[1e4, 1e4]])])
    assert vq.KMeans(3, max_iter=1, random_state=0).fit(x).cluster_centers_.max() == 1e4
    for init in ("k-means++", "random"):
        model = vq.KMeans(3, init=init, max_iter=3, random_state=0).fit(x, sample_weight=np.arange(3001) < 3000)
        assert model.cluster_centers_.max() < 5


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_same_random_state_gives_the_same_bits(dev, init):
    states = (1, 1, 2, np.random.RandomState(3), np.random.RandomState(3))
    fits = [vq.KMeans(12, init=init, max_iter=4, random_state=state).fit(noise()) for state in states]
    bits = [fit.cluster_centers_.tobytes() for fit in fits]
    assert bits[0] == bits[1] != bits[2] != bits[3] == bits[4]


def test_more_starts_keep_the_best(dev):
    one, many = (vq.KMeans(6, init="random", n_init=n, random_state=0).fit(blobs()[0]) for n in (1, 8))
    assert many.inertia_ < one.inertia_


def test_empty_clusters_are_refilled(dev):
    model = vq.KMeans(6, init=np.full((6, 5), 1e3)).fit(np.repeat(blobs()[0], 3, axis=0))
    assert len(np.unique(model.labels_)) == len(np.unique(model.cluster_centers_, axis=0)) == 6


def test_too_few_distinct_rows_warn_and_end_soon(dev):
    x = np.repeat(noise(3, 4), 70, axis=0)
    with pytest.warns(UserWarning, match="only 3 of the 5 clusters have rows"):
        model = vq.KMeans(5, random_state=0).fit(x)
    assert_matches(model.decode(model.labels_), x)
    assert model.n_iter_ < 4


def test_every_form_of_the_same_rows_gives_the_same_fit(dev, tmp_path):
    x = np.rint(8 * noise(200, 3))
    np.save(tmp_path / "x.npy", np.asfortranarray(x).astype(">f8"))
    forms = [x, x.tolist(), x.astype(np.int16), np.load(tmp_path / "x.npy", "r"), dev.tensor(x, np.float16), [x]]
    forms.append(x.astype(object))
    fits = {vq.KMeans(4, max_iter=3, random_state=0).fit(form).cluster_centers_.tobytes() for form in forms}
    assert len(fits) == 1


def test_tensors_give_tensors(dev, replanned, monkeypatch):
    monkeypatch.setattr(distance_plans, "submission_work", lambda _: 1000)
    x = noise(90, 3)
    model = vq.KMeans(20, max_iter=2, random_state=0).fit(x)
    assert_matches(model.predict(dev.tensor(x)).numpy(), model.labels_)
    assert_matches(model.transform(dev.tensor(x)).numpy(), np.sqrt(squared_distances(x, model.cluster_centers_)))


@pytest.mark.parametrize("resident_share", [1, 0])
def test_sorted_data_in_many_shards(dev, monkeypatch, resident_share):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 250 * 32)
    monkeypatch.setattr(shards, "FAN_IN", 3)
    monkeypatch.setattr(batches, "RESIDENT_SHARE", resident_share)
    x, owners, centers = blobs(1000)
    x = x[np.argsort(owners)]
    x = np.concatenate([x[:250] + 99, x])
    weights = np.arange(1250) >= 250  # the first shard weighs nothing
    model = vq.KMeans(6, random_state=0).fit([x[:500], x[:0], x[500:]], sample_weight=weights)
    assert_finds(model, centers)
    assert_matches(model.labels_, model.predict(x))
    assert model.inertia_ == pytest.approx(
        squared_distances(x[250:], model.cluster_centers_).min(axis=1).sum(), rel=1e-5
    )


def with_value(value):
    x = noise(20, 2).astype(np.float64)
    x[7, 1] = value
    return x


@pytest.mark.parametrize(
    ("settings", "x", "weights", "words"),
    [
        ({}, with_value(np.nan), None, "row 7 holds NaN or inf"),
        ({}, with_value(1e300), None, "rows so far from the others"),
        ({}, with_value(1e30), None, "rows so far from the others"),
        ({"tol": 0}, with_value(np.nan), None, "row 7 holds NaN or inf"),
        ({"tol": 0}, with_value(-1e30), None, "rows so far from the others"),
        ({}, np.zeros(20), None, r"X must have shape \(rows, D\)"),
        ({}, np.zeros((0, 2)), None, "one or more rows"),
        ({}, np.zeros((20, 4097)), None, "D from 1 to 4,096"),
        ({}, np.zeros((20, 2), complex), None, "real numbers, got dtype complex128"),
        ({}, np.full((20, 2), "a", object), None, "real numbers, got dtype object"),
        ({}, [noise(9, 2), noise(9, 3)], None, "2 columns throughout"),
        ({}, noise(2, 2), None, "n_clusters must be at most the number of rows, n_samples=2, got 3"),
        ({}, noise(20, 2), np.ones(19), r"sample_weight must have shape \(20,\)"),
        ({}, noise(20, 2), np.zeros(20), "not all zero"),
        ({}, noise(20, 2), np.arange(20) - 1, "not negative"),
        ({"n_clusters": 2.5}, noise(20, 2), None, "n_clusters must be an integer"),
        ({"init": "best"}, noise(20, 2), None, "init must be 'k-means"),
        ({"init": np.zeros((3, 3))}, noise(20, 2), None, r"init must have shape \(3, 2\)"),
        ({"init": np.full((3, 2), np.nan)}, noise(20, 2), None, "init must be finite"),
        ({"n_init": 10**12}, noise(20, 2), None, "n_init must be an integer from 1 to 65,536"),
        ({"max_iter": 0}, noise(20, 2), None, "max_iter must be"),
        ({"tol": -1}, noise(20, 2), None, "tol must be"),
        ({"random_state": "x"}, noise(20, 2), None, "random_state must be"),
        ({"cluster": 1}, noise(20, 2), None, "unknown parameter 'cluster'.*Did you mean 'n_clusters'"),
    ],
)
def test_bad_input_is_named(settings, x, weights, words):
    with pytest.raises(hostrt.ArgumentError, match=f"KMeans: .*{words}"):
        vq.KMeans(3).set_params(**settings).fit(x, sample_weight=weights)


def test_predict_checks_its_input():
    with pytest.raises(vq.NotFittedError, match="call fit first"):
        vq.KMeans(2).predict(noise())
    model = vq.KMeans(2).fit(noise(20, 2))
    with pytest.raises(hostrt.ArgumentError, match=r"X must have shape \(rows, 2\)"):
        model.predict(noise(20, 3))
    for method in (model.predict, model.transform, model.score):
        for value in (np.nan, -np.inf):
            with pytest.raises(hostrt.ArgumentError, match=r"row 7 .*holds NaN or inf"):
                method(with_value(value))
    assert model.encode(with_value(np.nan))[7] == -1
    with pytest.raises(hostrt.ArgumentError, match="indices must be from -1 to 1, got 2"):
        model.decode([0, 2])


@pytest.mark.parametrize("weighted", [False, True])
def test_the_start_finds_every_cluster_however_unequal_their_sizes(dev, weighted):
    random, sizes = np.random.default_rng(0), 2000 // np.arange(1, 41) ** 2
    owners, centers = np.repeat(np.arange(40), 20 if weighted else sizes), 300 * random.standard_normal((40, 5))
    x = (centers[owners] + random.standard_normal((len(owners), 5))).astype(np.float32)
    for seed in range(3):
        model = vq.KMeans(40, max_iter=1, random_state=seed).fit(x, sample_weight=sizes[owners] if weighted else None)
        assert len(set(model.labels_)) == len(set(zip(owners, model.labels_, strict=True))) == 40


def test_the_start_finds_clusters_on_every_scale(dev):
    """Each hides all the nearer ones from a draw, so it takes many more rounds than usual."""
    x = np.repeat(8.0 ** np.arange(16), 40).astype(np.float32)[:, None]
    model = vq.KMeans(16, max_iter=1, random_state=0).fit(x)
    assert model.inertia_ == 0


def test_a_stretch_of_light_clusters_is_not_merged_into_one(dev):
    """On a ramp, each cluster's best partner is the next heavier one. Merged all at once, they would leave a gap."""
    means = merging.merged(dev.tensor(np.arange(90)[:, None], np.float32), 100 + np.arange(90), 45)
    assert means.shape == (45, 1)
    assert np.diff(np.sort(means[:, 0])).max() < 3.1


def test_merges_are_the_same_in_several_dispatches(dev, replanned, monkeypatch):
    means, weights = dev.tensor(noise(200, 5)), np.arange(200) % 7
    whole = merging.merged(means, weights, 60)
    monkeypatch.setattr(merging, "submission_work", lambda _: 1)
    dev.info = dev.info
    assert_matches(merging.merged(means, weights, 60), whole, rtol=0, atol=0)


def test_the_candidates_fit_one_buffer(dev, monkeypatch):
    """Each of the two shards fills one, and the candidates would take more."""
    x = noise(100, 64)
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=x[:50].nbytes))
    found = seeding.spread_centers(shards.LocalShards([x[:50], x[50:]]), (40, 64), 0, lambda: None)
    assert len(np.unique(found, axis=0)) == 40

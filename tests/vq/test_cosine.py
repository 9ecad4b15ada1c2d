"""`metric="cosine"`, in `KMeans` and `Codebook`."""

import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.testing.references.vq_training import unit_rows
from tests.vq.samples import noise

DIRECTIONS, OWNERS = unit_rows(noise(5, 12, seed=3)), np.arange(400) % 5
# Rows about five directions, at lengths that would swamp any Euclidean clustering.
X = np.float32((DIRECTIONS[OWNERS] + 0.02 * noise(400, 12)) * 10.0 ** np.linspace(-30, 30, 400)[:, None])


def assert_finds_the_directions(codes):
    assert_matches(np.linalg.norm(codes, axis=1), np.ones(len(codes)))
    assert (DIRECTIONS @ codes.T).max(axis=1).min() > 0.999


def test_k_means_clusters_directions(dev):
    x = np.concatenate([X, np.zeros((30, 12), np.float32)])
    model = vq.KMeans(5, metric="cosine", random_state=0).fit(x)
    assert_finds_the_directions(model.cluster_centers_)
    distances = 1 - unit_rows(x) @ model.cluster_centers_.T
    assert_matches(model.labels_, distances.argmin(axis=1))
    assert_matches(model.predict(dev.tensor(x)), model.labels_)
    assert_matches(model.transform(x), distances, atol=1e-5)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-4) == -model.score(x)


def test_iterations_are_those_of_spherical_k_means(dev):
    x, weights = noise(300, 6), np.arange(300) % 3
    unit, centers = unit_rows(x), unit_rows(x[:4])
    for _ in range(3):
        members = (unit @ centers.T).argmax(axis=1) == np.arange(4)[:, None]
        centers = unit_rows((members * weights) @ unit)
    model = vq.KMeans(4, init=x[:4], max_iter=3, tol=0, metric="cosine").fit(x, sample_weight=weights)
    assert_matches(model.cluster_centers_, centers, atol=1e-5)


def test_centers_have_length_one_whatever_the_rows(dev):
    with pytest.warns(UserWarning, match="only 1 of the 2 clusters"):
        nothing = vq.KMeans(2, metric="cosine").fit(np.zeros((4, 3)))
    opposed = vq.KMeans(1, metric="cosine").fit([[0.0, 2], [0, -3]])
    assert np.linalg.norm([*nothing.cluster_centers_], axis=1).tolist() == [1, 1]
    assert abs(opposed.cluster_centers_).tolist() == [[0, 1]]


def test_a_codebook_follows_directions_and_revives_with_them(dev, tmp_path):
    codebook = vq.Codebook(5, 12, metric="cosine", decay=0.5, dead_threshold=0.2, grace_steps=1, seed=3)
    codebook.update(np.concatenate([-X[:50], np.zeros((3, 12))]))
    for step in range(16):
        codebook.update(np.concatenate([X[step % 3 :: 3], np.zeros((3, 12))]))
        assert_matches(np.linalg.norm(codebook.codes, axis=1), np.ones(5))
    codebook.save(tmp_path / "codes")
    loaded = vq.load(tmp_path / "codes")
    assert_finds_the_directions(loaded.codes)
    assert (loaded.metric, loaded.revivals > 0) == ("cosine", True)
    assert_matches(loaded.encode(X), (unit_rows(X) @ loaded.codes.T).argmax(axis=1))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: vq.KMeans(2, metric="dot").fit(X), "KMeans: metric must be 'l2' or 'cosine', got 'dot'"),
        (lambda: vq.KMeans(1, metric="cosine").fit([[1.0], [np.inf]]), "row 1 holds NaN or inf"),
        (lambda: vq.Codebook(2, 2, metric=None), "Codebook: metric must be 'l2' or 'cosine', got None"),
        (lambda: vq.Codebook(2, 2, metric="cosine", normalize=True), "normalize must be False"),
    ],
)
def test_bad_input_is_named(make, words):
    with pytest.raises(hostrt.ArgumentError, match=words):
        make()

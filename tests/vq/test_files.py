"""Saving models, and `vq.load`."""

import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from tests.environments import ROOT
from tests.vq.samples import noise

X = noise(40, 4)
MODELS = {
    "KMeans": lambda: vq.KMeans(np.int64(3), max_iter=2, random_state=np.random.RandomState(0)).fit(X),
    "KMeans from centers": lambda: vq.KMeans(3, init=X[:3], max_iter=2).fit(X),
    "ResidualQuantizer": lambda: vq.ResidualQuantizer(2, 3, max_iter=2, random_state=0).fit(X),
    "ProductQuantizer": lambda: vq.ProductQuantizer(2, 3, max_iter=2, random_state=0).fit(X),
}
HEADER = {"version": 1, "kind": "ProductQuantizer", "parameters": {"num_subspaces": 2, "num_codes": 3}}
CODES = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
# Users have files like these, trained on these rows. Never write them again: a new version gets a new folder.
VERSION_1 = ROOT / "tests" / "stored" / "vq_version_1"
STORED_ROWS, MEANS = [[0, 0], [0, 2], [8, 16], [8, 18]], [[0, 1], [0, 1], [8, 17], [8, 17]]


def file_bytes(codes=CODES, **changes):
    return safetensors.numpy.save({"codes": codes}, {"hostrt.vq": json.dumps(HEADER | changes)})


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_as_it_was(tmp_path, name):
    model, first, second = MODELS[name](), tmp_path / "modèle 1.safetensors", tmp_path / "again"
    model.save(first)
    loaded = vq.load(str(first))
    assert type(loaded) is type(model)
    assert_matches(loaded.decode(loaded.encode(X)), model.decode(model.encode(X)), rtol=0, atol=0)
    loaded.save(second)
    assert first.read_bytes() == second.read_bytes()
    assert safetensors.numpy.load_file(first)["codes"].dtype == np.float32


@pytest.mark.parametrize(
    ("name", "text", "indices", "decoded"),
    [
        ("kmeans", "KMeans(n_clusters=2, init=array(...), max_iter=7", [0, 0, 1, 1], MEANS),
        ("codebook", "Codebook(num_codes=2, code_dim=2, seed=3, decay=0.5, dead_threshold=0.25", [0, 0, 1, 1], MEANS),
        ("residual", "ResidualQuantizer(num_stages=2, num_codes=2", [[0, 0], [0, 1], [1, 0], [1, 1]], STORED_ROWS),
        ("product", "ProductQuantizer(num_subspaces=2, num_codes=2, tol=0.5", [[0, 0], [0, 0], [1, 1], [1, 1]], MEANS),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_a_file_of_version_1_still_loads(name, text, indices, decoded):
    model = vq.load(VERSION_1 / f"{name}.safetensors")
    assert repr(model).startswith(text)
    assert model.encode(STORED_ROWS).tolist() == indices
    assert model.decode(indices).tolist() == decoded


def test_files_of_version_1_keep_the_state_of_their_training():
    kmeans, codebook = (vq.load(VERSION_1 / f"{name}.safetensors") for name in ("kmeans", "codebook"))
    assert (kmeans.inertia_, kmeans.n_iter_, kmeans.init.tolist()) == (4, 2, STORED_ROWS[::2])
    codebook.update([[5, 1]])  # against a running count of 1.5
    assert_matches(codebook.codes, [[2, 1], [8, 17]])
    assert (codebook.steps, codebook.revivals, codebook.grace_steps) == (3, 0, 9)


def test_files_of_version_2_keep_metric_columns_and_offsets():
    cosine, offset = (
        vq.load(VERSION_1.with_name("vq_version_2") / f"{name}.safetensors") for name in ("cosine", "offset")
    )
    assert (cosine.metric, cosine.feature_names_in_.tolist()) == ("cosine", ["a", "b"])
    assert cosine.cluster_centers_.tolist() == [[1, 0], [0, 1]]
    assert offset.decode(offset.encode([[1.7e9 + 7]])).tolist() == [[1.7e9 + 8.5]]


def test_files_of_version_3_keep_frames_labels_and_centers_that_were_set():
    folder = VERSION_1.with_name("vq_version_3")
    codebook, centers, labelled = (vq.load(folder / f"{name}.safetensors") for name in ("frame", "set", "labels"))
    assert codebook.codes.tolist() == [[1.7e12 + 8.5], [1.7e12 + 0.5]]
    codebook.update([[1.7e12 + 2]])  # against a running count of 1
    assert codebook.codes.tolist() == [[1.7e12 + 8.5], [1.7e12 + 1.25]]
    assert (centers.predict([[3], [9]]).tolist(), hasattr(centers, "inertia_")) == ([0, 1], False)
    assert labelled.column_labels_.tolist() == ["0", "a"]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, ">f4", list])
@pytest.mark.parametrize("kind", [vq.KMeans, vq.ProductQuantizer, vq.ResidualQuantizer])
def test_codes_that_a_user_set_are_saved(tmp_path, kind, dtype):
    model, codes = kind(5), np.rint(3 * X[:6]).reshape((6, 4) if kind is vq.KMeans else (2, 3, 4))
    name = "cluster_centers_" if kind is vq.KMeans else "codebooks_"
    setattr(model, name, codes.tolist() if dtype is list else codes.astype(dtype))
    model.save(tmp_path / "model")
    loaded, x = vq.load(tmp_path / "model"), np.tile(X, 1 + (kind is vq.ProductQuantizer))
    assert_matches(getattr(loaded, name), codes)
    assert_matches(loaded.encode(x), model.encode(x))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"codebooks_": CODES * np.nan}, "would not load: codes must be finite"),
        ({"tol": object()}, "would not load: .*not JSON serializable"),
        ({"codebooks_": CODES[0]}, r"codebooks_ must have shape \(num_subspaces, num_codes, width\)"),
        ({"codebooks_": CODES[:0]}, "none of them 0"),
        ({"codebooks_": CODES.astype(complex)}, "codebooks_ must hold real numbers"),
        ({"codebooks_": [CODES[0], CODES[1, :2]]}, "codebooks_"),
    ],
)
def test_what_would_not_load_is_not_saved(tmp_path, changes, words):
    vars(model := vq.ProductQuantizer(2)).update({"codebooks_": CODES} | changes)
    with pytest.raises(hostrt.ArgumentError, match=f"ProductQuantizer: .*{words}"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_model_from_centers(dev, tmp_path):
    centers = np.float32([[2, 0], [0, 9]])
    models = [vq.KMeans.from_centers(centers), vq.KMeans.from_centers(dev.tensor(centers), metric="cosine")]
    centers[:] = np.nan
    for model, nearest, distances in zip(models, (0, 1), ([17**0.5, 34**0.5], [0.4, 0.2]), strict=True):
        model.save(tmp_path / "model")
        for each in (model, vq.load(tmp_path / "model")):
            assert (each.n_clusters, each.n_features_in_, each.predict([[3, 4]]).tolist()) == (2, 2, [nearest])
            assert_matches(each.transform([[3, 4]]), [distances])
    for bad, words in ((centers, "be finite"), (X[0], r"have shape \(codes, D\)")):
        with pytest.raises(hostrt.ArgumentError, match=f"KMeans: centers must {words}"):
            vq.KMeans.from_centers(bad)


def test_misshapen_codes_and_sparse_rows_are_named():
    kmeans, quantizer, sparse = vq.KMeans(), vq.ResidualQuantizer(2), scipy.sparse.csr_array(X)
    kmeans.cluster_centers_, quantizer.codebooks_ = X[0], X
    for call in (kmeans.predict, kmeans.encode, kmeans.decode, kmeans.score, quantizer.encode, quantizer.decode):
        with pytest.raises(hostrt.ArgumentError, match=r"_ must have shape \(.*got \(4"):
            call(X)
    calls = [kmeans.fit, quantizer.fit, vq.Codebook(2, 4).update, lambda x: kmeans.fit([x, x])]
    calls += [lambda x: vq.assign(x, X), lambda x: vq.search(X, x, 1), lambda x: vq.gather_statistics(x, [0] * 40, 1)]
    for call in calls:
        with pytest.raises(hostrt.ArgumentError, match="must be dense, got a sparse matrix"):
            call(sparse)


def test_a_stored_checksum_still_holds():
    path = VERSION_1.with_name("vq_version_2") / "checksum.safetensors"
    assert b"checksum" in path.read_bytes()
    assert vq.load(path).cluster_centers_.tolist() == [[1], [11]]


def test_a_file_written_by_hand_to_the_format_loads(tmp_path):
    (tmp_path / "file").write_bytes(file_bytes())
    assert vq.load(tmp_path / "file").decode([[2, 0]]).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "header"),
        (pickle.dumps(CODES), "header"),
        (file_bytes()[:-4], "cut short.*header"),
        (safetensors.numpy.save({"codes": CODES}), "lacks 'hostrt.vq'"),
        (file_bytes(version=4), "version 4, newer than the version 3.*upgrade hostrt"),
        (file_bytes(kind="Tree"), "there is no 'Tree'"),
        (file_bytes(parameters={"num_subspaces": -1}), "num_subspaces must be"),
        (file_bytes(parameters={"colour": 1}), "colour"),
        (file_bytes(CODES[:1]), "codes must be float32 of shape"),
        (file_bytes(CODES.astype(np.float64)), "codes must be float32"),
        (file_bytes(CODES * np.nan), "codes must be finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, words):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(hostrt.ArgumentError, match=f"cannot read .*bad as a hostrt codebook or index: .*{words}"):
        vq.load(tmp_path / "bad")


def test_no_changed_bit_goes_unnoticed(tmp_path):
    vq.KMeans(2, random_state=0).fit([[1.0], [10.0]]).save(path := tmp_path / "model")
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 5]) + data[at + 1 :])
        with pytest.raises(hostrt.ArgumentError, match="cannot read"):
            vq.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    path = tmp_path / "codebook"
    vq.Codebook(2, 2).save(path)
    with pytest.raises(vq.NotFittedError):
        vq.KMeans(2).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        vq.Codebook(3, 3).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert vq.load(path).num_codes == 2

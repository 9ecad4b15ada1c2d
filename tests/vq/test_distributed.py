"""Training and assignment on Dask arrays, with clusters of worker processes on loopback."""

import os
import signal
import socket

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import hostrt
from hostrt import vq
from hostrt.cli import main
from hostrt.compare import assert_matches
from hostrt.vq import distributed as vq_cluster
from tests.data.files import WRITERS
from tests.vq.samples import blobs, noise

MEMORY_LIMIT = 500 * 2**20
SETTINGS = {"n_clusters": 16, "max_iter": 8, "random_state": 0}
# Sorted, so that no chunk is like the whole.
X = np.array(sorted(blobs(6000, clusters=10, dim=8, spread=1)[0].tolist()), np.float32)
CHUNKS = (600, 4)


@pytest.fixture(scope="module")
def cluster():
    # With no dashboard a scheduler still serves HTTP, so that is tied to loopback too.
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.scheduler.http.routes": []}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=MEMORY_LIMIT,
            env={"HOSTRT_BACKEND": "vulkan"},
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    cluster.scale(2)
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture(scope="module")
def in_one_thread():
    with dask.config.set(scheduler="synchronous"), hostrt.Device("vulkan") as device, device.as_default():
        return vq.KMeans(**SETTINGS).fit(da.from_array(X, CHUNKS))


def assert_same_fit(actual, expected):
    assert actual.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()
    assert (actual.inertia_, actual.n_iter_) == (expected.inertia_, expected.n_iter_)


def test_two_workers_give_the_bits_of_one_thread_and_the_client_needs_no_device(client, in_one_thread, monkeypatch):
    def has_device():
        return bool(hostrt.runtime.device._defaults)

    monkeypatch.setenv("HOSTRT_DEVICE", "no such device")
    model = vq.KMeans(**SETTINGS).fit(da.from_array(X, CHUNKS))
    assert_same_fit(model, in_one_thread)
    assert list(client.run(has_device).values()) == [True, True]
    assert isinstance(model.labels_, da.Array)
    labels, predicted = dask.compute(model.labels_, model.predict(da.from_array(X, 2500)))
    monkeypatch.undo()
    assert_matches(labels, model.predict(X))
    assert_matches(predicted, labels)


def test_quality_is_within_one_percent_of_a_single_process(client):
    x, settings = noise(6000, 8), {"n_clusters": 32, "max_iter": 25, "random_state": 0}
    x = x[np.argsort(x[:, 0])]
    distributed = vq.KMeans(**settings).fit(da.from_array(x, (1500, -1)))
    assert distributed.inertia_ == pytest.approx(-distributed.score(x), rel=1e-6)
    assert distributed.inertia_ < 1.01 * vq.KMeans(**settings).fit(x).inertia_


def test_a_worker_killed_mid_fit_changes_nothing(client, in_one_thread, tmp_path):
    def read(chunk):
        """Every pass reads the chunks. The worker that finds the fifth pass under way kills itself, once."""
        with (tmp_path / "reads").open("a") as file:
            file.write(".")
            if file.tell() < 45:
                return chunk
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            return chunk
        get_worker()  # raises anywhere but in one of the cluster's processes
        return os.kill(os.getpid(), signal.SIGKILL)

    before = set(client.run(os.getpid).values())
    x = da.from_array(X, (CHUNKS[0], -1)).map_blocks(read, meta=X[:0])
    assert_same_fit(vq.KMeans(**SETTINGS).fit(x), in_one_thread)
    assert len(before - set(client.run(os.getpid).values())) == 1


@pytest.mark.parametrize("times", [1, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_data_beyond_the_workers_memory(client, times):
    rows, width, centers = 4096, 1024, np.float32([[0], [10]])

    def make_chunk(block_id):
        return np.broadcast_to(centers[np.arange(rows) % 2] + block_id[0] % 2, (rows, width)).astype(np.float64)

    count = 2 * (times * MEMORY_LIMIT // (8 * rows * width) + 1)
    x = da.map_blocks(make_chunk, chunks=((rows,) * count, (width,)), meta=np.empty((0, 0)))
    assert x.nbytes > times * 2 * MEMORY_LIMIT
    workers = client.run(os.getpid)
    init = "k-means++" if times > 1 else np.repeat(centers, width, axis=1)  # the default start takes more passes
    model = vq.KMeans(2, init=init, max_iter=1, random_state=0).fit(x)
    assert_matches(np.sort(model.cluster_centers_, axis=0), np.broadcast_to(centers + 0.5, (2, width)))
    assert client.run(os.getpid) == workers


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_assign_is_lazy_and_matches_arrays(client, metric):
    x, codebook = noise(120, 8).reshape(6, 20, 8), noise(7, 8, seed=1)
    x[1, 2] = np.nan
    lazy, expected = da.from_array(x, (4, 20, 3)), vq.assign(x, codebook, metric=metric, return_distances=True)
    indices, distances = vq.assign(lazy, codebook, metric=metric, return_distances=True)
    assert (indices.shape, indices.dtype, distances.dtype) == ((6, 20), np.int32, np.float32)
    assert_matches(indices.compute(), expected[0])
    assert_matches(distances.compute(), expected[1])
    assert_matches(vq.assign(lazy, codebook, metric=metric).compute(), expected[0])


def test_weights_empty_chunks_and_the_other_methods(client):
    x, weights = da.from_array(X[::10], ((300, 0, 300), (8,))), np.arange(600) % 3
    settings = {"n_clusters": 4, "init": X[::1500], "max_iter": 2}
    local = vq.KMeans(**settings).fit(X[::10], sample_weight=weights)
    for given in (weights, da.from_array(weights, 70)):
        model = vq.KMeans(**settings).fit(x, sample_weight=given)
        assert_matches(model.cluster_centers_, local.cluster_centers_)
    assert_matches(model.labels_.compute(), local.labels_)
    assert_matches(model.transform(x).compute(), local.transform(X[::10]))
    quantizer = vq.ResidualQuantizer(2, 4, max_iter=1, random_state=0).fit(x)
    for each in (model, quantizer):
        indices = each.encode(X[::10])
        assert_matches(each.encode(x).compute(), indices)
        assert_matches(each.decode(each.encode(x)).compute(), each.decode(indices))


def test_bad_arrays_are_named(client, in_one_thread):
    x = da.from_array(X, CHUNKS)
    for call, words in [
        (lambda: vq.KMeans(2).fit(da.where(da.arange(6000)[:, None] == 4321, np.nan, x)), "row 4321 holds NaN"),
        (lambda: vq.KMeans(2).fit(x[x[:, 0] > 0]), "compute_chunk_sizes"),
        (lambda: vq.KMeans(2).fit(x[:, 0]), r"X must have shape \(rows, D\)"),
        (lambda: in_one_thread.encode(x[:, :7]), r"x must have shape \(rows, 8\), got \(6000, 7\)"),
        (lambda: in_one_thread.encode(x * 1j), "x must hold real numbers"),
        (lambda: in_one_thread.decode(x), "indices must have dtype int32"),
        (lambda: vq.assign(x, noise(3, 7)), "assign: x must"),
        (lambda: vq.assign(x, noise(3, 8), metric="l1"), "metric must be"),
        (lambda: vq.assign(x * 1j, noise(3, 8)), "x must hold real numbers"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=words):
            call()


def test_the_command_trains_on_a_folder_of_shards_and_one_worker_gives_the_same_bits(
    cluster, in_one_thread, tmp_path, monkeypatch
):
    cluster.scale(1)
    cluster.sync(cluster._correct_state)
    assert len(cluster.scheduler.workers) == 1
    monkeypatch.setattr(vq_cluster, "CHUNK_BYTES", X[: CHUNKS[0]].nbytes)
    monkeypatch.setenv("HOSTRT_DEVICE", "no such device")
    monkeypatch.chdir(tmp_path)
    os.mkdir("shards")
    np.save("shards/0.npy", np.asfortranarray(X[:1200], ">f8"))
    WRITERS["x.parquet"](tmp_path / "shards/1.parquet", X[1200:])
    line = f"vq train shards --key x -o model -k 16 --iterations 8 --scheduler {cluster.scheduler_address}"
    assert main(line.split()) == 0
    assert_same_fit(vq.load("model"), in_one_thread)


def test_a_scheduler_that_does_not_answer_is_an_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(vq_cluster, "CONNECT_TIMEOUT_S", 0.2)
    np.save(tmp_path / "x.npy", X)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main(["vq", "train", str(tmp_path / "x.npy"), "-o", str(tmp_path / "out"), "--scheduler", address]) == 1
    assert f"cannot reach a Dask scheduler at {address}" in capsys.readouterr().err

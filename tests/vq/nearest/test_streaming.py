"""What `vq.assign` takes and gives, and how it cuts up work that is too large for one dispatch."""

import dataclasses
import doctest
import itertools
import sys
import tracemalloc

import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.bench import vq_data
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.registry.needs import unsupported_reason
from hostrt.testing.checks.vq_assign import assign_methods
from hostrt.testing.references import vq_search as reference
from hostrt.vq.nearest import methods
from hostrt.vq.nearest.assign import assign_by
from tests.vq.samples import noise

launcher = sys.modules["hostrt.vq.nearest.assign"]
X, CODEBOOK = noise(600, 12), noise(700, 12, seed=1)
INDICES, DISTANCES = reference.assign(X, CODEBOOK)


@pytest.fixture
def small_parts(monkeypatch, replanned):
    """Bands of 256 rows and sections of 256 codes."""
    monkeypatch.setattr(methods, "SECTION_CODES", 256)
    monkeypatch.setattr(methods, "BAND_ROWS", 256)


@pytest.mark.parametrize(
    ("x_on_device", "codes_on_device"), [(False, False), (False, True), (True, False), (True, True)]
)
def test_bands_and_sections(dev, small_parts, monkeypatch, x_on_device, codes_on_device):
    monkeypatch.setattr(launcher, "UPLOAD_BYTES", CODEBOOK.nbytes - 1)  # so an array of codes goes in sections
    x, codebook = X.copy(), CODEBOOK.copy()
    x[300, 3], codebook[:256], codebook[600:] = np.nan, np.inf, codebook[300:400]
    arguments = dev.tensor(x) if x_on_device else x, dev.tensor(codebook) if codes_on_device else codebook
    for method in assign_methods(dev):
        results = assign_by(method, *arguments, "l2", True)
        assert all(isinstance(each, hostrt.Tensor if x_on_device else np.ndarray) for each in results)
        assert [each.dtype for each in results] == [np.int32, np.float32]
        reference.assert_nearest(x, codebook, "l2", *results)


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
    ],
    ids=["fortran", "big-endian", "strided", "reversed"],
)
def test_any_strides(dev, store):
    assert_matches(vq.assign(store(X), store(CODEBOOK)), INDICES)


def test_leading_axes(dev, small_parts):
    x = X.reshape(20, 30, 12)
    for given, expected in [
        (x, INDICES.reshape(20, 30)),
        (dev.tensor(x), INDICES.reshape(20, 30)),
        (x.swapaxes(0, 1), INDICES.reshape(20, 30).T),
        (dev.tensor(x[:, :0]), np.empty((20, 0))),
    ]:
        assert_matches(vq.assign(given, CODEBOOK), expected)


def test_new_row_counts_compile_no_pipelines(dev):
    x, codebook = dev.tensor(X), dev.tensor(CODEBOOK)

    def run(rows):
        indices = vq.assign(x[:rows], codebook)
        assert_matches(indices, INDICES[:rows])
        assert_matches(vq.search(x[:rows], codebook, 1)[1], INDICES[:rows, None])
        assert_matches(vq.lookup(codebook, indices), CODEBOOK[INDICES[:rows]])
        return dev.statistics()["pipelines_created"]

    assert len({run(rows) for rows in range(300, 600, 13)}) == 1


def test_a_graph_replays_it(dev):
    x, codebook = dev.tensor(X[::-1]), dev.tensor(CODEBOOK)
    with dev.capture() as graph:
        indices, distances = vq.assign(x, codebook, return_distances=True)
    x.copy_from(X)
    graph.replay()
    assert_matches(indices, INDICES)
    assert_matches(distances, DISTANCES)


def test_a_memory_map_larger_than_a_buffer_streams(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 2**22)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**25 // 256 + 77, 256))
    marked = [0, 4095, 4096, 70_000, len(x) - 1]
    x[marked] = 1
    with hostrt.Device(backend) as device, device.as_default():
        tracemalloc.start()
        indices = vq.assign(x, np.float32([[0.25] * 256, [0.75] * 256]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert max(peak, device.statistics()["reserved_bytes"]) < x.nbytes * 3 // 4
    assert np.flatnonzero(indices).tolist() == marked


def test_a_codebook_larger_than_a_buffer_streams(dev, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    codebook = np.lib.format.open_memmap(tmp_path / "codes.npy", "w+", np.float32, (2**20, 36))
    codebook[:, 0] = np.arange(2**20)
    x = codebook[[2**20 - 1, 500_000]] + np.float32(0.25)
    assert assign_by(methods.Configuration(methods.DIRECT), x, codebook, "l2", False).tolist() == [2**20 - 1, 500_000]


@pytest.mark.parametrize(
    ("kind", "gigabytes", "shared_bytes", "shapes"),
    [("discrete", 4, 49152, ("16x16x16",)), ("integrated", 32, 32768, ("16x16x16",)), ("integrated", 1, 16384, ())],
)
def test_plans_fit_other_devices(shared_device, kind, gigabytes, shared_bytes, shapes):
    needs = {need for screen in hostrt.Registry.builtin().variants("vq_assign_screen") for need in screen.capabilities}
    info = dataclasses.replace(
        shared_device.info,
        kind=kind,
        memory_bytes=gigabytes * 2**30,
        max_shared_bytes=shared_bytes,
        matrix_shapes=shapes,
        subgroup_sizes=(32,),
        capabilities=frozenset({*needs, "computeFullSubgroups"}),
    )
    sizes = itertools.product([1, 10**5, 10**10], [1, 8, 33, 128, 129, 256, 257, 4096], [1, 9, 5000, 2**20])
    for (rows, code_dim, num_codes), crowded in itertools.product(sizes, [False, True]):
        plan = methods.cut_up(info, size := methods.Sizes(rows, code_dim, num_codes), crowded=crowded)
        assert 1 <= plan.band_rows * plan.section_codes * code_dim <= (2**33 if kind == "discrete" else 2**31)
        assert 1 <= plan.rerank_arguments["rows_per_workgroup"] <= methods.MAX_RERANK_ROWS
        assert plan.rerank_arguments["teams_per_row"] <= plan.rerank_arguments["threads"] <= 256
        assert bool(plan.screen) == (num_codes > methods.DIRECT_CODES and not methods.is_small(info, size))
        if plan.screen:
            assert plan.screen.half_vectors == bool(shapes)
            constants = plan.screen.kernel.defaults | plan.screen.constants
            assert unsupported_reason(plan.screen.kernel, info, constants) is None
            assert plan.band_rows * plan.screen.padded_dim * 4 <= info.max_buffer_bytes


@pytest.mark.parametrize(
    ("x", "codebook", "options", "words"),
    [
        (X, CODEBOOK, {"metric": "euclid"}, "metric must be 'l2', 'cosine' or 'dot', got 'euclid'"),
        (X, CODEBOOK, {"metric": X}, "metric must be"),
        (X.astype(complex), CODEBOOK, {}, "x must hold real numbers, got dtype complex128"),
        (X, CODEBOOK.astype(str), {}, "codebook must hold real numbers"),
        (X[0], CODEBOOK, {}, r"x must have shape \(..., rows, 12\).*got \(12,\)"),
        (X[:, :5], CODEBOOK, {}, r"codebook has shape \(700, 12\), got \(600, 5\)"),
        (X, CODEBOOK[0], {}, r"codebook must have shape \(codes, D\).*got \(12,\)"),
        (X[:, :0], CODEBOOK[:, :0], {}, "D from 1 to 4,096"),
        (X, np.broadcast_to(np.float32(0), (3, 4097)), {}, "D from 1 to 4,096"),
        (X, np.broadcast_to(np.float32(0), (2**20 + 1, 12)), {}, "1 to 1,048,576 codes"),
        ([[1.0], [1.0, 2.0]], CODEBOOK, {}, "x must be an array"),
        (None, CODEBOOK, {}, "x must hold real numbers"),
    ],
)
def test_bad_arguments(x, codebook, options, words):
    with pytest.raises(hostrt.ArgumentError, match="assign: .*" + words):
        vq.assign(x, codebook, **options)


def test_bad_tensors(dev):
    with hostrt.Device(dev.backend) as other, pytest.raises(hostrt.ArgumentError, match="another device"):
        vq.assign(dev.tensor(X), other.tensor(CODEBOOK))


def test_the_docstrings_example(dev):
    results = doctest.DocTestRunner().run(
        doctest.DocTestFinder().find(vq.assign, globs={"np": np, "assign": vq.assign})[0]
    )
    assert (results.attempted, results.failed) == (1, 0)


def test_clustered_data_gives_one_code_a_third_of_the_rows():
    x, codebook = vq_data.make_data(vq_data.Shape(9000, 8, 64), "clustered")
    assert 0.32 < np.bincount(reference.assign(x, codebook)[0]).max() / len(x) < 0.37

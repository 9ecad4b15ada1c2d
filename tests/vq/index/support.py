"""Data for the tests of the index, and comparing it with brute force through its public methods."""

import dataclasses

import numpy as np

from hostrt.testing.references import vq_index as reference

DIM = 52


def clustered(rows, dim=DIM, seed=0):
    """Rows near a surface of few dimensions, so that they have neighbourhoods which no clustering separates."""
    mixing = np.random.default_rng(dim).standard_normal((6, dim))
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((rows, 6)) @ mixing + 0.1 * rng.standard_normal((rows, dim))).astype(np.float32)


def expected(index, queries, probes=None, allow=None):
    ids = index.ids
    may_find = np.ones((len(queries), len(ids)), bool)
    if index.lists:
        may_find = reference.reachable(queries, index.centers, index.list_of(ids), probes, index.metric)
    may_find &= True if allow is None else np.isin(ids, allow)
    return queries, index.reconstruct(ids), ids, may_find, index.metric


def assert_exact(index, queries, k, probes=None, allow=None):
    results = index.search(queries, k, probes=probes, allow=allow)
    assert results[0].shape == results[1].shape == (len(queries), k)
    reference.assert_found(*expected(index, queries, probes, allow), *results)
    return results


def assert_range(index, queries, radius, probes=None, allow=None):
    results = index.range_search(queries, radius, probes=probes, allow=allow)
    reference.assert_within(*expected(index, queries, probes, allow), radius, results)
    return results


def assert_same(results, others):
    for result, other in zip(results, others, strict=True):
        np.testing.assert_array_equal(np.asarray(result), np.asarray(other), strict=True)


def recall(found, true):
    return (found[:, :, None] == true[:, None]).any(axis=1).mean()


def shrink(monkeypatch, device, memory_bytes):
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, memory_bytes=memory_bytes))

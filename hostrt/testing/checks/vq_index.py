"""Checks of the kernels of vq.Index, with each scan that the device can run and with none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt import vq
from hostrt.runtime import Device
from hostrt.testing.checks.check import blaming, check
from hostrt.testing.references import vq_index as reference
from hostrt.vq.index.contents import Contents
from hostrt.vq.index.passes import scans
from hostrt.vq.index.searching import Searcher
from hostrt.vq.index.training import Settings, trained

# Rows of one slice and of several, aligned or not; lists shorter than a workgroup, and longer than its queue.
CASES = ((52, 7, "l2", "float32"), (261, 301, "cosine", "float16"), (52, 7, "dot", "product"))
PROBES = 3


def assert_exact(
    device: Device, queries: NDArray[Any], rows: NDArray[Any], settings: Settings, k: int, probes: int = PROBES
) -> None:
    """Add the rows as two segments and remove some. Then search by every method, and compare with brute force."""
    ids = np.random.default_rng(0).permutation(len(rows)) * 3**30 - 2**55
    contents = Contents.empty(trained(settings, device, rows, ids[:0], False)).moved(device)
    for span in (slice(len(rows) // 5, None), slice(len(rows) // 5)):
        contents = contents.added(device, rows[span], ids[span], True, True, False)
    contents, metric = contents.removed(device, ids[::23]), settings.metric
    ids, own = contents.all_ids(), device.tensor(queries)
    may_find = reference.reachable(queries, contents.coding.centers, contents.lists_of(ids), probes, metric)
    expected = queries, contents.rows_of(device, ids), ids, may_find, metric
    searcher = Searcher(contents, device, probes)
    for number, scan in enumerate([None, *scans(device.info, rows.shape[1])]):
        with blaming(scan):
            method = searcher.method(len(queries), k, scan)
            method = method._replace(
                scan=scan, shares=1 if number == 1 else 3, share_blocks=min(method.share_blocks, len(rows) // 70)
            )
            distances, found = searcher.nearest(own, k, method)
            reference.assert_found(*expected, distances, found)
    radius = float(np.nanmedian(distances.numpy()))
    counts, records = map(np.concatenate, zip(*searcher.within(own, radius), strict=True))
    reference.assert_within(*expected, radius, (np.r_[0, np.cumsum(counts)], records["distance"], records["id"]))


@check(*CASES)
def vq_index(device: Device, dim: int, k: int, metric: str, kind: str) -> None:
    """Offset rows, some of them equal or zero, and queries that lie almost midway between two."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((907, dim), np.float32) + 3
    rows[::9], rows[5] = rows[1::9], 0
    queries = rows[rng.integers(len(rows), size=(2, 141 if k < 100 else 9))].mean(axis=0)
    queries[0], queries[1, -1], queries[2, 0] = 0, np.nan, np.inf
    codebooks = rng.standard_normal((dim // 4, 16, 4), np.float32)
    quantizer = vq.ProductQuantizer.from_codebooks(codebooks) if kind == "product" else None
    centers, dtype = rows[10:45].reshape(5, 7, dim).mean(axis=1), None if quantizer else np.dtype(kind)
    assert_exact(device, queries, rows, Settings(len(centers), centers, quantizer, metric, 0, dtype), k)

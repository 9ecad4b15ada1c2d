"""`vq.search` beside PyTorch's `addmm` plus `topk` in blocks of queries, and beside FlashLib's `flash_knn`.

hostrt's time covers every pass from float32 input, and FlashLib's its casts to float16. PyTorch is given the rows'
norms for free.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hostrt import ops, vq
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.bench.vq_assign import scores
from hostrt.bench.vq_data import Shape, embeddings, make_data
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.runtime import Tensor
from hostrt.testing.references.vq_search import assert_neighbours

# Queries x values x rows of the base, and k.
SUITE = ((Shape(8192, 96, 1_048_576), 10), (Shape(8192, 384, 262_144), 64))
MIN_QUERIES, MIN_BASE_ROWS = 16, 2048
# The suite `few`: rows x values of each base, the numbers of queries, and k.
FEW_BASES, FEW_QUERIES, FEW_K = ((1_000_000, 768), (8_000_000, 96)), (1, 16), 10
# NumPy checks this many queries of each result. PyTorch, if it is there, checks them all.
SAMPLED_QUERIES = 2
# The scores that PyTorch holds at once.
BLOCK_SCORES = 2**28
# A peer that finds fewer of the right rows than this is not doing the same job.
MIN_PEER_RECALL = 0.9


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each shape. "wrong" has the share of queries for which a peer finds another set of rows."""
    for (rows, code_dim, base_rows), k in SUITE:
        shape = Shape(max(rows // bench.shrink, MIN_QUERIES), code_dim, max(base_rows // bench.shrink, MIN_BASE_ROWS))
        queries, base = make_data(shape, "normal")
        ours = bench.ours(vq.search, queries, base, k=k)
        for call in ours.values():
            distances, exact = map(on_host, call())
            _check(bench, queries, base, distances, exact)
        peers, wrong = _peers(bench, k, *bench.cuda(queries, base)) if bench.torch else {}, {}
        for name, peer in peers.items():
            is_right = (on_host(peer()).reshape(-1, k, 1) == exact[:, None]).any(axis=1)
            if is_right.mean() < MIN_PEER_RECALL:
                raise AssertionError(f"{name} finds only {is_right.mean():.1%} of the nearest rows")
            wrong[name] = float(1 - is_right.all(axis=1).mean())
        case = {"queries": shape.rows, "rows": shape.num_codes, "code_dim": code_dim, "k": k}
        yield {**case, "times": bench.race(ours | peers), "wrong": wrong}


def measure_few(bench: Bench) -> Iterator[Record]:
    """A record for each base and number of queries, on rows that are like embeddings."""
    for rows, code_dim in FEW_BASES:
        rows = max(rows // bench.shrink, MIN_BASE_ROWS)
        bases = {device.backend: embeddings(device, rows, code_dim) for device in bench.devices}
        base = next(iter(bases.values()))
        theirs = bench.cuda(base.numpy())[0] if bench.torch else None
        for count in FEW_QUERIES:
            queries = embeddings(base.device, count, code_dim, seed=1).numpy()
            calls: dict[str, Any] = {
                name: partial(vq.search, each.device.tensor(queries), each, FEW_K) for name, each in bases.items()
            }
            nearby = _nearby(base, queries)
            for call in calls.values():
                distances, indices = map(on_host, call())
                places = np.where(np.isin(indices, nearby), np.searchsorted(nearby, indices), -1)
                assert_neighbours(queries, base[nearby].numpy(), FEW_K, "l2", distances, places)
            if theirs is not None:
                norms = bench.torch.linalg.vector_norm(theirs, dim=1).square()
                calls["torch f32"] = partial(_addmm_topk, bench.torch, bench.cuda(queries)[0], theirs, norms, FEW_K)
            yield {"queries": count, "rows": rows, "code_dim": code_dim, "k": FEW_K, "times": bench.race(calls)}


def _nearby(base: Tensor, queries: Array) -> Array:
    """Ten times as many rows as are searched for, by a matrix product, which shares no kernel with a search."""
    parts = (base[span] for span in spans(len(base), BLOCK_SCORES // 8 // base.shape[1]))
    norms = ops.concatenate([(part * part).sum(axis=1) for part in parts])
    return np.unique(ops.top_k(base.device.tensor(2 * queries) @ base.T - norms, 10 * FEW_K).indices.numpy())


def _check(bench: Bench, queries: Array, base: Array, distances: Array, indices: Array) -> None:
    k, sample = indices.shape[1], np.linspace(0, len(queries) - 1, SAMPLED_QUERIES, dtype=int)
    if bench.torch:
        rows, others = (each.double() for each in bench.cuda(queries, base))
        nearest = _addmm_topk(bench.torch, rows, others, others.square().sum(1), k)
        sample = np.append(sample, np.flatnonzero((on_host(nearest) != indices).any(axis=1))[:8])
    assert_neighbours(queries[sample], base, k, "l2", distances[sample], indices[sample])


def _peers(bench: Bench, k: int, queries: Any, base: Any) -> dict[str, Any]:
    """Each gives the indices."""
    peers = {"torch f32": partial(_addmm_topk, bench.torch, queries, base, base.square().sum(1), k)}
    if flashlib := bench.library("flashlib"):
        peers["flashlib"] = partial(_flash_knn, flashlib, queries, base, k)
    return peers


def _addmm_topk(torch: Any, queries: Any, base: Any, norms: Any, k: int) -> Any:
    blocks = queries.split(max(BLOCK_SCORES // len(base), 1))
    found = [scores(block, base, norms).topk(k, largest=False).indices for block in blocks]
    return torch.cat(found) if len(found) > 1 else found[0]


def _flash_knn(flashlib: Any, queries: Any, base: Any, k: int) -> Any:
    results = flashlib.flash_knn(queries.half(), base.half(), k, backend="triton")
    return next(each for each in results if not each.is_floating_point())

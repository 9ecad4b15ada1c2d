"""`vq.Index` beside FlashLib's `IVFFlat` and `IVFPQ`, each with the fewest probes that reach a recall.

The suite `index_recall` times both at many numbers of probes. `index_large` has no peer, and shows
how time and memory grow with the rows, and with one crowded list.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import LARGE_CALLS, SMALL_CALLS, Bench, Record, on_host
from hostrt.bench.vq_data import embeddings
from hostrt.operators.arguments import Array
from hostrt.runtime import Device

ROWS, DIM, LISTS, QUERIES, K = 4_000_000, 128, 4096, 10_000, 10
SUBSPACES, CODES = 32, 256
MIN_ROWS, MIN_LISTS, MIN_QUERIES, MIN_CODES = 512, 4, 16, 16
# For each form of storage, the recall to reach. It is measured on this many of the queries.
RECALLS, CHECKED_QUERIES = {"float32": 0.97, "32 bytes": 0.70}, 1000
MOST_PROBES = 256
# Queued before each wait in `index_recall`, which has many cases.
RECALL_CALLS = 2
# Of `index_large`: the batches of ROWS, the lists, and whether a third of the rows and of the queries crowd into one.
LARGE = ((1, LISTS, False), (10, 4 * LISTS, False), (1, LISTS, True))
CROWD_SPREAD = 0.1


def measure(bench: Bench) -> Iterator[Record]:
    """For each form, a record of the build, of all the queries together, and of one."""
    (rows, _, count), (data, true) = _sizes(bench, LISTS), _data(bench)
    devices = {each.backend: each for each in bench.devices}
    for form, recall in RECALLS.items():
        builds = _builds(bench, form, data)
        searches = {name: partial(_search, build()) for name, build in builds.items()}
        reached = _fewest_probes(
            bench, {name: partial(_recall, searches[name], data[name][1], true) for name in data}, recall
        )
        case = {"form": form, "rows": rows, "code_dim": DIM}
        yield {**case, "row": "build", "times": {name: bench.time(builds[name], 1, devices.get(name)) for name in data}}
        case |= {"probes": {name: each[0] for name, each in reached.items()}}
        case |= {"recall": {name: each[1] for name, each in reached.items()}}
        for size, queued in ((count, LARGE_CALLS), (1, SMALL_CALLS)):
            calls = {name: partial(searches[name], data[name][1][:size], reached[name][0]) for name in data}
            yield {**case, "row": "search", "queries": size, "times": bench.race(calls, queued)}


def measure_recall(bench: Bench) -> Iterator[Record]:
    """For each form, a record of all the queries with each power of two of probes."""
    (rows, lists, count), (data, true) = _sizes(bench, LISTS), _data(bench)
    devices = {each.backend: each for each in bench.devices}
    for form in RECALLS:
        searches = {name: partial(_search, build()) for name, build in _builds(bench, form, data).items()}
        for probes in (2**power for power in range(min(MOST_PROBES, lists).bit_length())):
            recalls = {name: _recall(searches[name], data[name][1], true, probes) for name in data}
            calls = {name: partial(searches[name], data[name][1], probes) for name in data}
            times = {name: bench.time(call, RECALL_CALLS, devices.get(name)) for name, call in calls.items()}
            case = {"form": form, "row": str(probes), "queries": count, "rows": rows, "code_dim": DIM}
            yield {**case, "recall": recalls, "times": times}


def measure_large(bench: Bench) -> Iterator[Record]:
    """On the first backend. "memory" is what the index holds on the device, as a multiple of its codes and ids."""
    device, name = bench.devices[0], bench.devices[0].backend
    for batches, lists, is_crowded in LARGE:
        rows, lists, count = _sizes(bench, lists)
        indexes = {form: _index(bench, form, lists) for form in RECALLS}
        queries, seconds, nearest = embeddings(device, count, DIM, 1), dict.fromkeys(RECALLS, 0.0), []
        for batch in range(batches):
            x = embeddings(device, rows, DIM, 2 + batch)
            for form, index in indexes.items():
                seconds[form] += 0 if batch else _seconds(device, partial(index.fit, x))
            if is_crowded:
                center = device.tensor(indexes["float32"].centers)[0]
                for each in (x,) if batch else (x, queries):
                    each[::3] = center + each[::3] * CROWD_SPREAD
            for form, index in indexes.items():
                seconds[form] += _seconds(device, partial(index.add, x))
            distances, indices = map(on_host, vq.search(queries[:CHECKED_QUERIES], x, K))
            nearest.append((distances, indices + batch * rows))
        distances, indices = (np.hstack(each) for each in zip(*nearest, strict=True))
        true = np.take_along_axis(indices, np.argsort(distances, axis=1)[:, :K], axis=1)
        for form, index in indexes.items():
            probes = index.default_probes(K)
            recall = _recall(partial(_search, index), queries, true, probes)
            if form == "float32" and recall < 0.9:
                raise AssertionError(f"the default probes find only {recall:.1%} of the nearest rows")
            case = {"form": form, "rows": len(index), "code_dim": DIM, "data": "crowded" if is_crowded else "even"}
            figures = {"probes": probes, "recall": recall, "build_s": seconds[form]}
            figures["memory"] = index.device_bytes / index.nbytes
            case |= {key: {name: value} for key, value in figures.items()}
            for size, queued in ((count, 1), (1, LARGE_CALLS)):
                call = partial(_search, index, queries[:size], probes)
                yield {**case, "queries": size, "times": {name: bench.time(call, queued, device)}}


def _sizes(bench: Bench, lists: int) -> tuple[int, int, int]:
    lists = max(int(lists / bench.shrink**0.75), MIN_LISTS)
    return max(ROWS // bench.shrink, MIN_ROWS), lists, max(QUERIES // bench.shrink, MIN_QUERIES)


def _data(bench: Bench) -> tuple[dict[str, Any], Array]:
    """Each contender's rows and queries, and the true neighbours of the first queries."""
    rows, _, count = _sizes(bench, LISTS)
    data: dict[str, Any] = {
        each.backend: (embeddings(each, rows, DIM), embeddings(each, count, DIM, 1)) for each in bench.devices
    }
    x, queries = next(iter(data.values()))
    if bench.library("flashlib"):
        data["flashlib"] = bench.cuda(x.numpy(), queries.numpy())
    return data, vq.search(queries[:CHECKED_QUERIES], x, K)[1].numpy()


def _builds(bench: Bench, form: str, data: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    lists = _sizes(bench, LISTS)[1]

    def build(name: str) -> Any:
        if name == "flashlib":
            flashlib = bench.library(name)
            peer = flashlib.IVFFlat(nlist=lists) if form == "float32" else flashlib.IVFPQ(nlist=lists, m=SUBSPACES)
            return peer.fit(data[name][0])
        (index := _index(bench, form, lists)).add(data[name][0])
        return index

    return {name: partial(build, name) for name in data}


def _index(bench: Bench, form: str, lists: int) -> vq.Index:
    codes = max(int(CODES / bench.shrink**0.5), MIN_CODES)
    return vq.Index(lists, None if form == "float32" else vq.ProductQuantizer(SUBSPACES, codes), random_state=0)


def _search(index: Any, queries: Any, probes: int) -> Any:
    if isinstance(index, vq.Index):
        return index.search(queries, K, probes=probes)[1]
    return next(each for each in index.kneighbors(queries, K, nprobe=probes) if not each.is_floating_point())


def _recall(search: Callable[[Any, int], Any], queries: Any, true: Array, probes: int) -> float:
    return float((on_host(search(queries, probes))[: len(true), :, None] == true[:, None]).any(axis=1).mean())


def _fewest_probes(
    bench: Bench, recalls: dict[str, Callable[[int], float]], wanted: float
) -> dict[str, tuple[int, float]]:
    """With their recall. Each contender starts from the last one's, as FlashLib compiles for each number."""
    most, found = min(MOST_PROBES, _sizes(bench, LISTS)[1]), {}
    probes = bisect_left(range(most), wanted, 1, key=next(iter(recalls.values())))
    for name, recall in zip(recalls, map(cache, recalls.values()), strict=True):
        while probes < most and recall(probes) < wanted:
            probes += 1
        while probes > 1 and recall(probes - 1) >= wanted:
            probes -= 1
        # A shrunk quantizer has too few codes to reach it.
        if recall(probes) < (wanted if bench.shrink == 1 else wanted / 3):
            raise AssertionError(f"{name} finds only {recall(probes):.1%} of the nearest rows with {probes} probes")
        found[name] = probes, recall(probes)
    return found


def _seconds(device: Device, call: Callable[[], object]) -> float:
    device.wait()
    started = time.perf_counter()
    call()
    device.wait()
    return time.perf_counter() - started

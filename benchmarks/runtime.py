"""The host's costs: replaying a graph, changing its variables, one round trip, and large transfers.

Run `python benchmarks/runtime.py` on a machine with a GPU. PyTorch with CUDA adds its figures.
"""

import itertools
import statistics
import time
from typing import Any

import numpy as np

import hostrt
from hostrt import backends
from hostrt.bench.timing import Call, cuda_torch
from hostrt.tables import table

GRAPH_LENGTH, VARIED_GRAPH_LENGTH, ROUND_TRIPS = 1000, 200, 300
TRANSFER_BYTES = 256 * 10**6
WORDS = 256


def medians(calls: list[Call], repeats: int) -> list[float]:
    """The median seconds of each call. They take turns, so that drift affects all alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, record in zip(calls, seconds, strict=True):
            started = time.perf_counter()
            call()
            record.append(time.perf_counter() - started)
    return [statistics.median(record[1:]) for record in seconds]


def replay(device: hostrt.Device) -> list[float]:
    values = np.arange(WORDS, dtype=np.uint32)
    chain = [device.zeros(WORDS, np.uint32) for _ in range(GRAPH_LENGTH + 1)]
    with device.capture() as graph:
        for source, result in itertools.pairwise(chain):
            device.dispatch("copy_words", source=source, result=result, count=WORDS)
    chain[0].copy_from(values)
    graph.replay()
    np.testing.assert_array_equal(chain[-1], values)
    return [medians([lambda: (graph.replay(), device.wait())], 15)[0] / GRAPH_LENGTH]  # type: ignore[func-returns-value]


def variables(device: hostrt.Device) -> dict[str, list[float]]:
    """The host's time to run a graph with another value of a scalar that every tenth dispatch takes."""
    results, values = [device.empty(WORDS, np.uint32) for _ in range(VARIED_GRAPH_LENGTH)], itertools.count()

    def capture(value: Any) -> hostrt.Graph:
        with device.capture() as graph:
            for at, result in enumerate(results):
                device.dispatch("fill_words", result=result, count=WORDS, value=0 if at % 10 else value)
        return graph

    graph = capture(hostrt.Variable("value", 0))
    graph.replay(value=7)
    np.testing.assert_array_equal(results[10], np.full(WORDS, 7))
    calls: dict[str, Call] = {
        "replay as it is": graph.replay,
        "replay with a new value": lambda: graph.replay(value=next(values)),
        "capture again": lambda: capture(next(values)),
    }
    return {
        f"{VARIED_GRAPH_LENGTH} dispatches: {name}": medians([call, device.wait], 31)[:1]
        for name, call in calls.items()
    }


def round_trip(device: hostrt.Device, torch: Any) -> list[float]:
    """One small copy and a wait."""
    arguments = {"source": device.zeros(WORDS, np.uint32), "result": device.zeros(WORDS, np.uint32), "count": WORDS}
    calls: list[Call] = [lambda: (device.dispatch("copy_words", **arguments), device.wait())]  # type: ignore[func-returns-value]
    if torch:
        source, result = torch.zeros(2, WORDS).cuda()
        calls.append(lambda: (result.copy_(source), torch.cuda.synchronize()))
    # In runs rather than by turns, since switching between two users of a GPU has a cost of its own.
    return [medians([call], ROUND_TRIPS)[0] for call in calls]


def transfers(device: hostrt.Device, torch: Any) -> tuple[list[float], list[float]]:
    """Into a new tensor, and back into a new array."""
    array = np.random.default_rng(0).random(min(TRANSFER_BYTES, device.info.max_buffer_bytes) // 4, np.float32)
    tensor = device.tensor(array)
    np.testing.assert_array_equal(tensor, array)
    uploads: list[Call] = [lambda: (device.tensor(array), device.wait())]  # type: ignore[func-returns-value]
    downloads: list[Call] = [tensor.numpy]
    if torch:
        pageable = torch.from_numpy(array)
        uploads.append(lambda: (pageable.cuda(), torch.cuda.synchronize()))
        downloads.append(pageable.cuda().cpu)
    return medians(uploads, 7), medians(downloads, 7)


def main() -> None:
    torch, figures = cuda_torch(), dict[str, dict[str, str]]()
    for backend in backends.installed():
        with hostrt.Device(backend) as device:
            seconds = {"replayed dependent dispatch": replay(device), "dispatch and wait": round_trip(device, torch)}
            seconds |= variables(device)
            seconds |= dict(zip(("upload of 256 MB", "download of 256 MB"), transfers(device, torch), strict=True))
        for what, values in seconds.items():
            names = zip((backend, "PyTorch"), values, strict=False)
            figures.setdefault(what, {}).update({name: f"{value * 1e6:,.1f}" for name, value in names})
    columns = [*backends.installed(), "PyTorch"]
    rows = [[what, *(cells.get(name, "") for name in columns)] for what, cells in figures.items()]
    print(f"{device.name}, in microseconds\n{table(['', *columns], rows)}")


if __name__ == "__main__":
    main()

"""The comparisons that sum up `hostrt bench`, in the order of the README's table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hostrt.bench.report import speedups
from hostrt.bench.timing import Record

# What `hostrt bench --json` writes: each suite's records, and the names of the device and the peer.
Figures = dict[str, Any]

BACKENDS = {"vulkan": "`vulkan`", "kompute": "Kompute"}
PEERS = {
    "torch": "PyTorch",
    "eager": "PyTorch",
    "torch f32": "PyTorch",
    "torch f16": "PyTorch f16",
    "cupy": "CuPy",
    "peer": "CuPy or PyTorch",
    "flashlib": "FlashLib",
    "copy": "A plain copy",
    "by hand {}": "Written by hand",
    "repeated {}": "The same call repeated",
}
LONG_VECTOR = 384


class Comparison(NamedTuple):
    title: str
    suite: str
    peer: str  # a key of PEERS
    includes: Callable[[Record], bool] = lambda _: True

    def speeds(self, figures: Figures, backend: str) -> list[float]:
        """Of each of its cases, as a multiple of the peer's."""
        return speedups([*filter(self.includes, figures[self.suite])], backend, self.peer.format(backend))


COMPARISONS = (
    Comparison("A tiny call", "call", "torch"),
    Comparison("A kernel whose scalar never repeats", "new_scalar", "cupy"),
    Comparison("Calls whose sizes never repeat", "new_size", "peer"),
    Comparison("Arithmetic on small arrays", "small", "torch"),
    Comparison("Arithmetic, reductions, scans and masks", "stream", "torch"),
    Comparison("A formula as one function, and its backward", "function", "peer"),
    Comparison("A derived backward kernel", "gradients", "by hand {}"),
    Comparison("Sorting", "sort", "peer"),
    Comparison("Matrix products in f32", "matmul", "torch", lambda case: case["form"] == "f32"),
    Comparison("Matrix products in f16", "matmul", "torch", lambda case: case["form"] == "f16"),
    Comparison("A vector times a matrix", "matmul_row", "torch"),
    Comparison("Pooling layers", "layers", "torch"),
    Comparison("Large pooling", "pooling", "eager"),
    Comparison("Large pooling", "pooling", "copy"),
    Comparison("Pooling of random shapes", "pooling_sweep", "copy"),
    Comparison("A VQ training step", "step", "torch"),
    Comparison("A codebook's update alone", "update", "torch"),
    Comparison("A `VectorQuantize` step on CUDA tensors", "cuda", "torch"),
    Comparison("Exact nearest code", "assign", "torch f32"),
    Comparison("Exact nearest code", "assign", "flashlib"),
    Comparison("Nearest code of long vectors", "widths", "flashlib", lambda case: case["code_dim"] >= LONG_VECTOR),
    Comparison("k-means from a given start", "fit", "flashlib"),
    Comparison("k-means with its default start", "seeded", "flashlib"),
    Comparison("Exact search for many queries", "search", "flashlib"),
    Comparison("Exact search for 1 or 16 queries", "few", "torch f32"),
    Comparison("An index, for 10,000 queries", "index", "flashlib", lambda case: case.get("queries", 0) > 1),
    Comparison("An index, for one query", "index", "flashlib", lambda case: case.get("queries") == 1),
    Comparison("Building an index", "index", "flashlib", lambda case: case["row"] == "build"),
)

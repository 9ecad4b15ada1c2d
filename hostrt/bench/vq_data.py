"""The shapes and data of the VQ benchmarks."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hostrt import ops
from hostrt.bench.timing import Bench, Record
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.runtime import Device, Tensor

KINDS = ("normal", "clustered")
# In clustered data, one code takes this share of the rows, and a row lies this far from its code on each axis.
POPULAR_SHARE, CLUSTER_SPREAD = 1 / 3, 0.1
MIN_ROWS, MIN_CODES = 256, 64
_BLOCK_ROWS = 8192
# Embeddings come from a mixture of TOPICS unit normals in LATENT_DIM dimensions, through a layer of HIDDEN_DIM units.
TOPICS, LATENT_DIM, HIDDEN_DIM, EMBEDDING_NOISE = 256, 24, 96, 0.05
_BLOCK_VALUES, _NORMAL_BITS = 2**25, 20


class Shape(NamedTuple):
    rows: int
    code_dim: int
    num_codes: int


SUITE = (
    Shape(1_048_576, 128, 1024),
    Shape(262_144, 128, 8192),
    Shape(65_536, 64, 1024),
    Shape(262_144, 8, 16_384),
    Shape(65_536, 256, 8192),
)
# Assignment is also timed at the widths of real embeddings.
WIDE = (Shape(262_144, 512, 4096), Shape(131_072, 1024, 1024))
WIDTHS = tuple(Shape(131_072, dim, 2048) for dim in (8, 16, 32, 50, 64, 96, 128, 200, 256, 300, 384, 512, 768, 1024))
FITS = (Shape(1_048_576, 64, 256), Shape(262_144, 512, 1024))
SEEDED = (Shape(1_048_576, 128, 4096),)
# The batches and codebooks of tokenizers in training.
STEPS = (Shape(16_384, 8, 16_384), Shape(4096, 256, 8192), Shape(24_000, 256, 2048))
CUDA_STEPS = (Shape(131_072, 64, 8192), Shape(65_536, 256, 8192))


def on_shapes(
    measure: Callable[[Bench, Array, Array], Record], shapes: tuple[Shape, ...], kinds: tuple[str, ...] = ("normal",)
) -> Callable[[Bench], Iterator[Record]]:
    """The suite that measures rows and a codebook of each shape and kind."""
    return lambda bench: (
        {**shape._asdict(), "data": kind, **measure(bench, *make_data(shape, kind))}
        for shape in shrunk(shapes, bench.shrink)
        for kind in kinds
    )


def shrunk(shapes: tuple[Shape, ...], shrink: int) -> list[Shape]:
    """For a small device, `shrink` divides the rows, and its square root the codes."""
    return [
        Shape(max(rows // shrink, MIN_ROWS), code_dim, max(int(num_codes / shrink**0.5), MIN_CODES))
        for rows, code_dim, num_codes in shapes
    ]


def make_data(shape: Shape, kind: str) -> tuple[Array, Array]:
    """Rows and a standard normal codebook. Rows are standard normal too, or "clustered" about the codes."""
    rng = np.random.default_rng(0)
    codebook = rng.standard_normal((shape.num_codes, shape.code_dim), np.float32)
    x = np.empty((shape.rows, shape.code_dim), np.float32)
    popular = rng.integers(shape.num_codes)

    def fill(first: int) -> None:
        block, block_rng = x[first : first + _BLOCK_ROWS], np.random.default_rng([0, 1, first])
        block_rng.standard_normal(dtype=np.float32, out=block)
        if kind == "clustered":
            owners = block_rng.integers(shape.num_codes, size=len(block))
            owners[block_rng.random(len(block)) < POPULAR_SHARE] = popular
            block *= CLUSTER_SPREAD
            block += codebook[owners]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, shape.rows, _BLOCK_ROWS)))
    return x, codebook


def embeddings(device: Device, rows: int, dim: int, seed: int = 0) -> Tensor:
    """Float32 rows that have neighbourhoods, as learned embeddings do, made on the device.

    Every seed draws from the same distribution, so a second one gives queries.
    """
    model, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    topics, inner, outer = (
        device.tensor(model.standard_normal(shape) / scale**0.5, "f32")
        for shape, scale in [
            ((TOPICS, LATENT_DIM), 1),
            ((LATENT_DIM, HIDDEN_DIM), LATENT_DIM),
            ((HIDDEN_DIM, dim), HIDDEN_DIM),
        ]
    )
    normals = device.tensor(rng.standard_normal(2**_NORMAL_BITS, np.float32))

    def draw(table: Tensor, bits: int, *shape: int) -> Tensor:
        """Entries among the table's first 2 ** bits, by a hash of their places."""
        mixed = device.arange(np.prod(shape), dtype="uint32").reshape(shape)
        for factor in rng.integers(2**30, 2**31, 3) | 1:
            mixed = (mixed ^ (mixed >> 15)) * int(factor) + int(factor)
        return table[mixed >> (32 - bits)]

    x = device.empty((rows, dim), np.float32)
    for span in spans(rows, max(_BLOCK_VALUES // max(dim, HIDDEN_DIM), 1)):
        count = span.stop - span.start
        latent = draw(topics, TOPICS.bit_length() - 1, count) + draw(normals, _NORMAL_BITS, count, LATENT_DIM)
        x[span] = ops.tanh(latent @ inner) @ outer + draw(normals, _NORMAL_BITS, count, dim) * EMBEDDING_NOISE
    return x

"""The quantizers' error and recall on a language model's token embeddings, beside those of faiss if it is installed.

The rows are MiniLM's table in a seeded order: 4,000 to train on, 10,000 others to encode and search, and 1,000 more as
queries. The residual quantizers get their first 128 principal components. The error is the searched rows' mean squared
distance from their codes, and the recall is the share of the true 10 nearest that is in the first 10.

Arguments, if any, are words that pick methods by name. Exits with status 1 if a method is behind its peer.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from hostrt import vq
from hostrt.bench.timing import optional_module
from hostrt.tables import table

MODEL, TABLE = "sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"
TRAINED, SEARCHED, QUERIES, NEAREST, COMPONENTS = 4000, 10000, 1000, 10, 128
ERROR_MARGIN, RECALL_MARGIN = 0.01, 0.02
Array = NDArray[Any]


class Method(NamedTuple):
    name: str
    quantizer: Any
    peer: Callable[[Any, int], Any]  # makes an index, from faiss and the width


class Quality(NamedTuple):
    code_bytes: int
    error: float
    recall: float

    def cells(self) -> list[str]:
        return [str(self.code_bytes), f"{self.error:.4g}", f"{self.recall:.3f}"]


def methods() -> Iterator[Method]:
    for bits in (1, 2, 4, 8):
        scalar = vq.ScalarQuantizer(bits, random_state=0)
        yield Method(f"scalar {bits}, against RaBitQ", scalar, partial(rabitq, bits))
        if bits >= 4:
            yield Method(f"scalar {bits}, against SQ", scalar, partial(described, f"SQ{bits}"))
    yield Method("product 48", vq.ProductQuantizer(48, random_state=0), product)
    for size in (1, 5):
        quantizer = vq.ResidualQuantizer(8, beam_size=size, random_state=0)
        yield Method(f"residual 8, beam of {size}", quantizer, partial(residual, size))


def described(description: str, faiss: Any, width: int) -> Any:
    return faiss.index_factory(width, description)


def product(faiss: Any, width: int) -> Any:
    index = faiss.IndexPQ(width, 48, 8)
    index.pq.cp.min_points_per_centroid = 1  # or it warns
    return index


def rabitq(bits: int, faiss: Any, width: int) -> Any:
    """faiss leaves the rotation to its user. Its queries are not rounded here."""
    index = faiss.IndexRaBitQ(width, faiss.METRIC_L2, bits)
    index.qb = 0
    return faiss.IndexPreTransform(faiss.RandomRotationMatrix(width, width), index)


def residual(beam_size: int, faiss: Any, width: int) -> Any:
    index = faiss.IndexResidualQuantizer(width, 8, 8)
    index.rq.max_beam_size, index.rq.cp.min_points_per_centroid = beam_size, 1
    return index


def token_rows() -> tuple[Array, Array]:
    """As they are, and their principal components."""
    with safetensors.safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        rows = np.random.default_rng(0).permutation(file.get_tensor(TABLE))[: TRAINED + SEARCHED + QUERIES]
    centred = rows - rows.mean(axis=0)
    return rows, centred @ np.linalg.eigh(centred.T @ centred)[1][:, : -COMPONENTS - 1 : -1]


def quality(base: Array, nearest: Array, codes: Array, decoded: Array, found: Array) -> Quality:
    recall = float((found[:, None] == nearest[:, :, None]).sum() / nearest.size)
    return Quality(codes[0].nbytes, float(np.square(decoded - base).sum(axis=1).mean()), recall)


def main(words: list[str]) -> int:
    faiss, (rows, components), lines, is_behind = optional_module("faiss"), token_rows(), [], False
    for name, quantizer, peer in methods():
        if words and not any(word in name for word in words):
            continue
        is_residual = isinstance(quantizer, vq.ResidualQuantizer)
        trained, base, queries = np.split(components if is_residual else rows, [TRAINED, TRAINED + SEARCHED])
        measured = partial(quality, base, vq.search(queries, base, NEAREST)[1])
        codes = quantizer.fit(trained).encode(base, "uint8")
        ours = measured(codes, quantizer.decode(codes), quantizer.search(queries, codes, NEAREST)[1])
        lines.append([name, *ours.cells(), "", "", ""])
        if faiss:
            index = peer(faiss, base.shape[1])
            index.train(trained)
            index.add(base)
            theirs = measured(codes := index.sa_encode(base), index.sa_decode(codes), index.search(queries, NEAREST)[1])
            lines[-1][-3:] = theirs.cells()
            if "RaBitQ" in name:  # whose decoded rows are not what it searches
                lines[-1][-2] = ""
            is_behind |= ours.error > (1 + ERROR_MARGIN) * theirs.error or ours.recall < theirs.recall - RECALL_MARGIN
    print(table(["method", "bytes", "error", "recall", "faiss: bytes", "its error", "its recall"], lines))
    return int(is_behind)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Embed real sentences, put them in indexes of several sizes, and print how many true neighbours each one finds.

Needs `pip install ".[sentences]"`. The first run downloads the model, about 90 MB, from the Hugging Face hub.
The sentences are those of a text file, or else of Python's own help topics and docstrings.
"""

import argparse
import ast
import json
import math
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from hostrt import vq

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS, BATCH = 256, 64
# Recall is the share of the true K nearest that a search finds among its K, and once its SHORTLIST is reranked.
K, SHORTLIST = 10, 100
QUERY_SHARE, MIN_SENTENCES = 1 / 20, 300


class Embedder:
    """The model is a small BERT. A sentence's embedding is the mean over its tokens, at length 1."""

    def __init__(self, model: str) -> None:
        def file(name: str) -> str:
            return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

        self.config = json.loads(Path(file("config.json")).read_text())
        self.weights = safetensors.torch.load_file(file("model.safetensors"))
        self.tokenizer = Tokenizer.from_file(file("tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, sentences: list[str]) -> np.ndarray:
        order = np.argsort([len(each) for each in sentences], kind="stable")  # so that a batch has little padding
        batches = tqdm(np.array_split(order, len(order) // BATCH + 1), "embedding", leave=False, disable=None)
        return np.concatenate([self.embed([sentences[row] for row in batch]) for batch in batches])[order.argsort()]

    def embed(self, sentences: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(sentences)
        tokens = torch.tensor([each.ids for each in encodings])
        mask = torch.tensor([each.attention_mask for each in encodings], dtype=torch.bool)
        words, places, kinds = (
            self.weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        x = self.norm("embeddings", words[tokens] + places[: tokens.shape[1]] + kinds[0])
        for number in range(self.config["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{number}", x, mask)
        return functional.normalize((x * mask[..., None]).sum(1)).numpy()

    def layer(self, name: str, x: Tensor, mask: Tensor) -> Tensor:
        heads = (
            self.linear(f"{name}.attention.self.{role}", x).unflatten(2, (self.config["num_attention_heads"], -1))
            for role in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in heads), mask[:, None, None])
        mixed = self.linear(f"{name}.attention.output.dense", mixed.transpose(1, 2).flatten(2))
        x = self.norm(f"{name}.attention.output", x + mixed)
        hidden = functional.gelu(self.linear(f"{name}.intermediate.dense", x))
        return self.norm(f"{name}.output", x + self.linear(f"{name}.output.dense", hidden))

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, weight.shape, weight, bias, self.config["layer_norm_eps"])


def python_texts() -> Iterator[str]:
    yield from topics.values()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield ast.get_docstring(node) or ""


def read_sentences(path: Path | None, most: int) -> list[str]:
    """Distinct ones, in their order. Python's texts also hold code and tables, which are passed over."""
    found: dict[str, None] = {}
    for text in [path.read_text("utf-8", "replace")] if path else python_texts():
        # A text with no blank line has a sentence or a paragraph on each line.
        for paragraph in re.split(r"\n\s*\n", text) if "\n\n" in text.strip() or not path else text.splitlines():
            for sentence in re.split(r"(?<=[.!?]) ", " ".join(paragraph.split())):
                if sentence and (path or re.fullmatch(r"[A-Z][^|=>{}]{30,300}\.", sentence)):
                    found[sentence] = None
        if len(found) >= most:
            break
    return list(found)[:most]


def recall(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 text file")
    parser.add_argument("--sentences", type=int, default=5000, help="the most to take (default: 5000)")
    parser.add_argument("--bytes", type=int, nargs="+", default=[16, 48], help="of product codes: divisors of 384")
    parser.add_argument("--bits", type=int, nargs="*", default=[4, 1], choices=range(1, 9), help="of scalar codes")
    parser.add_argument("--iterations", type=int, default=10, help="of k-means, for each codebook (default: 10)")
    parser.add_argument("--query", default="How can a function hand back one value at a time?")
    parser.add_argument("--model", default=MODEL, help="its name on the hub, or a folder with its files")
    options = parser.parse_args()
    if options.text and not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    sentences = read_sentences(options.text, max(options.sentences, 0))
    if len(sentences) < MIN_SENTENCES:
        parser.error(f"it takes at least {MIN_SENTENCES} distinct sentences to train on, got {len(sentences)}")
    embedder = Embedder(options.model)
    width = embedder.config["hidden_size"]
    if any(size < 1 or width % size for size in options.bytes):
        parser.error(f"--bytes must each divide the {width} values of an embedding, got {options.bytes}")

    # Some sentences are held out as queries.
    sentences = [sentences[row] for row in np.random.default_rng(0).permutation(len(sentences))]
    held_out = int(QUERY_SHARE * len(sentences))
    queries, base = np.split(embedder([options.query, *sentences]), [1 + held_out])
    sentences = sentences[held_out:]
    _, truth = vq.search(queries, base, K, metric="cosine")
    lists = math.isqrt(len(base))
    print(f"{len(base):,} sentences of {width} values in {lists} lists, and {len(queries):,} queries\n")
    print(f"{'stored as':<14}{'bytes each':>11}{'probes':>8}{'recall':>8}{'reranked':>10}")

    forms = [(name, {"dtype": name}) for name in ("float32", "float16")]
    forms += [("scalar codes", {"quantizer": vq.ScalarQuantizer(bits, random_state=0)}) for bits in options.bits]
    for size in sorted(options.bytes, reverse=True):
        quantizer = vq.ProductQuantizer(size, 256, max_iter=options.iterations, random_state=0)
        forms.append(("product codes", {"quantizer": quantizer}))
    for name, form in forms:
        index = vq.Index(lists, metric="cosine", random_state=0, **form)
        index.add(base)  # the ids count up from 0, so they are the rows' numbers
        probes = index.default_probes(K)
        distances, found = index.search(queries, SHORTLIST, probes=probes)
        _, reranked = vq.rerank(queries, base, found, K, metric="cosine")
        recalls = f"{recall(found[:, :K], truth):>8.1%}{recall(reranked, truth):>10.1%}"
        print(f"{name:<14}{index.row_bytes:>11,}{probes:>8}{recalls}", flush=True)

    print(f"\nNearest to {options.query!r}, by the codes of {index.row_bytes} bytes:")
    for distance, row in zip(distances[0, :3], found[0, :3], strict=True):
        print(f"  {1 - distance:.2f}  {sentences[row]}")


if __name__ == "__main__":
    main()

"""GPT-2 continues a text with its likeliest tokens: array arithmetic and a KV cache, in one graph for each token.

Needs `pip install ".[text]"`. The first run downloads the model, about 350 MB, from the Hugging Face hub.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import hostrt
from hostrt import Tensor, ops

MODEL = "distilbert/distilgpt2"
# The token table is larger than a buffer may be on some devices, so it is kept in parts of this many rows.
PART_ROWS = 2**14


def file_of(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x: Tensor) -> Tensor:
    powers = ops.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


class GPT2:
    def __init__(self, model: str) -> None:
        self.dev = hostrt.default_device()
        self.config = json.loads(Path(file_of(model, "config.json")).read_text())
        stored = load_file(file_of(model, "model.safetensors"))
        arrays = {name.removeprefix("transformer."): array for name, array in stored.items()}
        table = arrays.pop("wte.weight")
        parts = np.split(table, range(PART_ROWS, len(table), PART_ROWS))
        self.table = [self.dev.tensor(part, "float32") for part in parts]
        self.weights = {name: self.dev.tensor(array, "float32") for name, array in arrays.items()}

    def generate(self, prompt: list[int], count: int) -> Iterator[tuple[int, Tensor]]:
        """Each new token, with the logits that chose it. The next token's logits overwrite them."""
        length, heads = len(prompt) + count, self.config["n_head"]
        shape = (2, heads, length, self.config["n_embd"] // heads)  # keys and values
        caches = [self.dev.zeros(shape) for _ in range(self.config["n_layer"])]
        tokens, position = self.dev.tensor(prompt + [-1] * count, "int32"), self.dev.zeros(1, "int32")

        # The position is a Tensor, so each replay reads the next token, and writes the next row of the caches.
        with self.dev.capture() as graph:
            logits = self.forward(tokens[position], position, caches)
            position += 1
            tokens[position] = ops.where(position < len(prompt), tokens[position], logits.argmax())
        for place in range(1, length):
            if place > 1:  # the capture has run the first step
                graph.replay()
            if place >= len(prompt):
                yield int(tokens[place]), logits

    def forward(self, token: Tensor, position: Tensor, caches: list[Tensor]) -> Tensor:
        rows = ops.concatenate([part[token % PART_ROWS % len(part)] for part in self.table])
        x = rows[token // PART_ROWS] + self.weights["wpe.weight"][position]
        for number, cache in enumerate(caches):
            layer = f"h.{number}"
            x += self.attend(f"{layer}.attn", self.norm(f"{layer}.ln_1", x), position, cache)
            hidden = gelu(self.linear(f"{layer}.mlp.c_fc", self.norm(f"{layer}.ln_2", x)))
            x += self.linear(f"{layer}.mlp.c_proj", hidden)
        x = self.norm("ln_f", x)[0]
        return ops.concatenate([part @ x for part in self.table])

    def attend(self, name: str, x: Tensor, position: Tensor, cache: Tensor) -> Tensor:
        _, heads, length, width = cache.shape
        projected = self.linear(f"{name}.c_attn", x).reshape(3, heads, 1, width)  # a query, a key and a value
        cache[:, :, position] = projected[1:]
        scores = projected[0] @ cache[0].transpose(0, 2, 1) / math.sqrt(width)
        shares = softmax(ops.where(self.dev.arange(length) <= position, scores, -math.inf))
        return self.linear(f"{name}.c_proj", (shares @ cache[1]).reshape(1, -1))

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: Tensor) -> Tensor:
        x = (x - x.mean()) / ops.sqrt(x.var() + self.config["layer_norm_epsilon"])
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=8, help="the most to add (default: 8)")
    parser.add_argument("--model", default=MODEL, help="a GPT-2's name on the hub, or a folder with its files")
    options = parser.parse_args()

    model, tokenizer = GPT2(options.model), Tokenizer.from_file(file_of(options.model, "tokenizer.json"))
    tokens, most = tokenizer.encode(options.prompt).ids, model.config["n_positions"]
    if not tokens or not 0 < options.tokens <= most - len(tokens):
        parser.error(
            f"the prompt's {len(tokens)} tokens and --tokens must each be at least 1, and {most} at most in all"
        )
    for token, _ in model.generate(tokens.copy(), options.tokens):
        if token == model.config["eos_token_id"]:
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()

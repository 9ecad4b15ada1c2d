"""Tokenize sound with the codebooks of Kyutai's Mimi codec, and compare the tokens with a float64 reference.

Needs `pip install ".[audio]"`, and downloads kyutai/mimi (385 MB, CC BY 4.0). Without a WAV file it makes up a tune.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import signal
from scipy.io import wavfile
from torch import Tensor
from transformers import MimiModel

from hostrt.torch import ResidualVQ

RATE = 24_000


def tune(seconds: float) -> np.ndarray:
    """Plucked notes over a little noise."""
    random, time = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    pitches = 220 * 2 ** (random.integers(0, 24, max(int(4 * seconds), 1)) / 12)
    notes = np.concatenate([signal.sawtooth(2 * np.pi * pitch * time) * np.exp(-12 * time) for pitch in pitches])
    return 0.3 * notes + 0.003 * random.standard_normal(len(notes))


def read(path: Path, seconds: float) -> np.ndarray:
    """As one channel at Mimi's rate, with a peak of one half."""
    rate, samples = wavfile.read(path)
    samples = samples[: max(int(rate * seconds), 1)].astype(np.float64)
    if not samples.size:
        raise ValueError("it has no samples")
    mono = samples.reshape(len(samples), -1).mean(1) - samples.mean()
    return signal.resample_poly(mono / (2 * np.abs(mono).max() or 1), RATE, rate)


def encode(model: MimiModel, parts: list[Any], sound: np.ndarray) -> tuple[list[Tensor], Tensor]:
    """What each of the model's residual quantizers is given, (1, channels, frames); and its own tokens."""
    latents: list[Tensor] = []
    for part in parts:
        part.input_proj.register_forward_hook(lambda _, __, projected: latents.append(projected))
    return latents, model.encode(torch.tensor(sound, dtype=torch.float32)[None, None]).audio_codes[0].T


def reference(rows: Tensor, codebooks: Tensor) -> Tensor:
    left, found = rows.double(), []
    for codes in codebooks.double():
        found.append(torch.cdist(left, codes, compute_mode="donot_use_mm_for_euclid_dist").argmin(1))
        left = left - codes[found[-1]]
    return torch.stack(found, 1)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", nargs="?", type=Path, help="a WAV file")
    parser.add_argument("--seconds", type=float, default=20, help="how much of it to take")
    options = parser.parse_args()
    if not 0 < options.seconds <= 600:
        parser.error("--seconds must be above 0, and at most 600")
    try:
        sound = read(options.sound, options.seconds) if options.sound else tune(options.seconds)
    except (OSError, ValueError) as error:
        parser.error(f"{options.sound}: {error}")
    model = MimiModel.from_pretrained("kyutai/mimi").eval()
    parts = [model.quantizer.semantic_residual_vector_quantizer, model.quantizer.acoustic_residual_vector_quantizer]
    (latents, own), found, exact = encode(model, parts, sound), [], []
    for part, x in zip(parts, latents, strict=True):
        quantizer = ResidualVQ.from_codes([each.codebook.embed for each in part.layers], freeze=True, layout="image")
        found.append(quantizer(x).indices[0])
        exact.append(reference(x[0].T, quantizer.codes))
    tokens, expected = torch.cat(found, 1), torch.cat(exact, 1)
    print(f"{len(tokens)} frames of {tokens.shape[1]} tokens, {len(tokens.unique())} distinct")
    print(f"tokens that differ from float64's: {(tokens != expected).sum()}")
    print(f"of the model's own, in float32: {(own != expected).sum()}")
    return int(not torch.equal(tokens, expected))


if __name__ == "__main__":
    sys.exit(main())

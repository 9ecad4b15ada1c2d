"""The examples of writing kernels, and of computing with arrays."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.data import astronaut

from tests.environments import ROOT, run_example, run_python

EXAMPLES = ROOT / "examples"


def run(name, backend, *arguments, checked="1"):
    result = run_python(EXAMPLES / name, *arguments, env={"HOSTRT_BACKEND": backend, "HOSTRT_CHECKED": checked})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_n_body_writes_an_animation(backend, tmp_path):
    run("n_body.py", backend, "--bodies", 200, "--frames", 4, "-o", tmp_path / "out.gif")
    with Image.open(tmp_path / "out.gif") as animation:
        assert animation.n_frames == 4
        assert 150 < np.count_nonzero(animation.convert("L")) <= 200


def test_an_n_body_step_is_newtons(dev):
    example = runpy.run_path(str(EXAMPLES / "n_body.py"))
    bodies, physics = example["galaxies"](70), example["PHYSICS"]
    moved = dev.call(example["KERNELS"].find("step"), bodies=bodies, physics=physics)
    apart = bodies["position"] - bodies["position"][:, None].astype(float)
    weights = bodies["mass"] * (np.square(apart).sum(2) + physics["softening"] ** 2) ** -1.5
    velocity = bodies["velocity"] + physics["seconds"] * (weights[..., None] * apart).sum(1)
    assert_allclose(moved["velocity"], velocity, atol=1e-5)
    assert_allclose(moved["position"], bodies["position"] + physics["seconds"] * velocity, atol=1e-5)


def test_the_swirl_turns_only_the_middle_of_a_photo(backend, tmp_path):
    run("swirl.py", backend, "-o", tmp_path / "out.png")
    photo, swirled = astronaut().astype(int), np.asarray(Image.open(tmp_path / "out.png"))
    assert_array_equal(swirled[:70, :70], photo[:70, :70])
    middle = np.s_[255:257, 255:257]  # which has made half a turn
    assert_allclose(swirled[middle], photo[middle][::-1, ::-1], atol=2)
    assert np.abs(swirled - photo).mean() > 10


def test_compaction(backend):
    values = np.random.default_rng(0).random(100_000, np.float32)
    counts = [line.split()[0] for line in run("compaction.py", backend).splitlines()]
    assert counts == [f"{(values > level).sum():,}" for level in (0.5, 0.75, 1)]


def test_the_neighbour_grid_finds_every_contact(dev):
    example, rng, side = runpy.run_path(str(EXAMPLES / "particles.py")), np.random.default_rng(0), 12
    positions = rng.uniform(-0.5, side + 0.5, (300, 2)).astype(np.float32)  # some are outside the box
    velocities = rng.standard_normal((300, 2), np.float32)
    moved, speeds = example["step"](positions, velocities, side)

    apart = positions[:, None].astype(float) - positions
    gaps = np.linalg.norm(apart, axis=2, keepdims=True) + np.eye(300)[..., None]
    parting = ((velocities[:, None] - velocities) * apart / gaps).sum(2, keepdims=True)
    pushes = (gaps < 1) * (example["STIFFNESS"] * (1 - gaps) - example["DAMPING"] * parting)
    walls = example["STIFFNESS"] * (positions.clip(1, side - 1) - positions)
    velocities = velocities + example["SECONDS"] * ((pushes * apart / gaps).sum(1) + walls - [0, example["GRAVITY"]])
    order = np.lexsort(positions.clip(0, side - 1).astype(int).T)
    assert_allclose(speeds, velocities[order], atol=1e-4)
    assert_allclose(moved, (positions + example["SECONDS"] * velocities)[order], atol=1e-5)


def test_the_column_of_grains_collapses(dev, tmp_path):
    run_example("particles.py", "--side", 16, "--steps", 250, "-o", tmp_path / "out.png")
    is_lit = np.asarray(Image.open(tmp_path / "out.png")).any(axis=2)
    assert is_lit.shape == (64, 64)
    assert 0.95 * 65 * 9 < is_lit.sum() <= 65 * 9  # 65 grains of nine pixels
    assert not is_lit[:24].any()
    assert is_lit[:, 48:].any()


def test_splats_fit_a_photo(dev, tmp_path):
    output = run_example("splats.py", "--size", 32, "--steps", 40, "--output", tmp_path / "out.png")
    assert float(output.split()[0]) > 15  # the grey that it starts from has 11
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (64, 32)


@pytest.fixture(scope="module")
def distilgpt2():
    """The folder with its files."""
    name, files = "distilbert/distilgpt2", ("config.json", "tokenizer.json", "model.safetensors")
    try:
        paths = [hf_hub_download(name, file) for file in files]
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} from the hub: {error}")
    return Path(paths[0]).parent


def test_gpt2_has_the_logits_of_transformers(dev, distilgpt2):
    from transformers import GPT2LMHeadModel

    model = runpy.run_path(str(EXAMPLES / "generate_text.py"))["GPT2"](str(distilgpt2))
    prompt = [50256, 464, 16384, 32768]  # from each part of the token table
    tokens, logits = zip(*((token, row.numpy()) for token, row in model.generate(prompt, 3)), strict=True)
    with torch.no_grad():
        expected = GPT2LMHeadModel.from_pretrained(distilgpt2)(torch.tensor([[*prompt, *tokens]])).logits[0, 3:-1]
    assert_allclose(logits, expected, atol=1e-3)
    assert list(tokens) == expected.argmax(1).tolist()


def test_gpt2_continues_a_text(dev, distilgpt2):
    assert run_example("generate_text.py", "The United States of", "--tokens", 1) == "The United States of America\n"

"""examples/sentence_search.py, with the real model."""

import os
import runpy

import numpy as np
import pytest

from tests.environments import ROOT, run_example

EXAMPLE = ROOT / "examples" / "sentence_search.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def embedder(example):
    try:
        return example["Embedder"](example["MODEL"])
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {example['MODEL']} from the hub: {error}")


def test_embeddings_are_the_models_whatever_the_padding(embedder):
    embeddings = embedder(
        ["The quick brown fox jumps over the lazy dog, again and again.", "This is an example sentence"]
    )
    # As `transformers` gives them.
    np.testing.assert_allclose(embeddings[1, :4], [0.067657, 0.063496, 0.048713, 0.079305], atol=1e-5)


def test_recall_grows_with_size(dev, embedder):
    options = "--sentences", 400, "--bytes", 2, 8, "--bits", 4, "--iterations", 2
    output = run_example(EXAMPLE.name, *options, "--query", "The assert statement is for debugging")
    rows = [line.split()[-4:] for line in output.splitlines() if line.endswith("%")]
    assert [row[0] for row in rows] == ["1,536", "768", "196", "8", "2"]
    recalls = [float(row[2].rstrip("%")) for row in rows]
    assert min(recalls[:2]) > max(recalls[2], 90)
    assert recalls[2] > recalls[3] > recalls[4] > 40
    assert all(float(row[3].rstrip("%")) > 85 for row in rows)
    assert "assert" in output.partition("bytes:\n")[2].lower()


def test_a_text_file_gives_its_sentences(example, tmp_path):
    for text in ("One. Two goes\non!\n\nThree\n\nOne.", "One. Two goes on!\nThree\n"):
        (tmp_path / "text").write_text(text)
        assert example["read_sentences"](tmp_path / "text", 9) == ["One.", "Two goes on!", "Three"]

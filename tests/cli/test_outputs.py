"""No command writes over a file that it read, under whatever name."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hostrt
from hostrt import vq
from hostrt.cli import main
from hostrt.cli.options import check_outputs
from hostrt.registry.catalog import BUILTIN_DIRECTORY

KERNEL = """#include "gain.h"
[shader("compute")] [numthreads(1, 1, 1)] void k(RWStructuredBuffer<float> y) { y[0] *= GAIN; }"""
RUN = "run k --threads 1 y=x.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.slang").write_text(KERNEL)
    Path("gain.h").write_text("#define GAIN 2.0\n")
    os.makedirs("shards/inner")
    for name in ("x.npy", "shards/inner/0.npy"):
        np.save(name, np.ones((2, 2), np.float32))
    Image.new("RGB", (8, 8)).save("photo.png")
    vq.Codebook(2, 2).save("model")


def assert_refused(line, words, capsys):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}

    before = contents()
    assert main(line.split()) == 1
    assert words in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("compile k.slang --header {}", "gain.h"),
        ("compile . --depfile {}", "gain.h"),
        (RUN + " --source k.slang --save y={}", "gain.h"),
        (RUN + " --source k.slang --save y={}", "k.slang"),
        (RUN + " --source k.slang --save y={}", "x.npy"),
        ("demo photo.png -o {}", "photo.png"),
        ("vq train shards -o {}", "shards/inner/0.npy"),
        ("vq encode model x.npy -o {}", "model"),
        ("vq decode model shards -o {}", "shards/inner/0.npy"),
        ("vq search x.npy shards -o out.npy --distances {}", "x.npy"),
    ],
)
def test_an_input_under_any_name(line, victim, capsys):
    os.symlink(victim, "soft")
    os.link(victim, "hard")
    for name in (f"shards/../{victim}", "soft", "hard"):
        assert_refused(line.format(name), "is also an input", capsys)


def test_a_registry_keeps_the_files_that_were_read_from_it(capsys):
    assert main(["compile", "k.slang"]) == 0
    (module,) = Path("build").glob("*.spv")
    for line in (f"compile {module}", f"{RUN} --registry build --save y={module}"):
        assert_refused(line, "is also an input", capsys)
    assert_refused("compile k.slang --header out.h --depfile build/../out.h", "must be different files", capsys)
    Path("registry.json").write_text("#define GAIN 3.0\n")
    Path("gain.h").write_text('#include "registry.json"\n')
    assert_refused("compile k.slang -o .", "is also an input", capsys)
    with pytest.raises(hostrt.ArgumentError, match="is also an input"):
        check_outputs([BUILTIN_DIRECTORY / "registry.json"])


@pytest.mark.parametrize("line", ["vq encode model shards -o {}", "vq search shards x.npy -o out.npy --distances {}"])
def test_an_output_inside_a_folder_of_shards(line, capsys):
    os.symlink("shards/inner", "link")
    os.symlink("shards/new.npy", "dangling.npy")
    for name in ("shards/out.npy", "link/out.npy", "dangling.npy"):
        assert_refused(line.format(name), "would become part of the folder shards", capsys)

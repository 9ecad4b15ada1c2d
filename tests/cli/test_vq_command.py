"""`hostrt vq train`, `encode` and `decode`."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from hostrt import vq
from hostrt.cli import main
from hostrt.cli import vq as command
from hostrt.compare import assert_matches
from tests.data.files import WRITERS, peak_bytes, write_vecs
from tests.vq.samples import blobs

X = blobs(300, dim=4)[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "BLOCK_VALUES", 400)
    np.save("x.npy", X)


@pytest.fixture
def model(one_device):
    model = vq.KMeans(6, random_state=0).fit(X)
    model.save("model")
    return model


def hostrt_vq(line):
    return main(["vq", *line.split()])


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("", vq.KMeans),
        ("--method ema --batch-size 64", vq.Codebook),
        ("--stages 2", vq.ResidualQuantizer),
        ("--method product", vq.ProductQuantizer),
    ],
)
def test_a_round_trip(options, kind, capsys):
    assert hostrt_vq(f"train x.npy -o model --codes 6 --iterations 3 {options}") == 0
    assert "100%" in capsys.readouterr().err
    assert hostrt_vq("encode model x.npy -o indices.npy") == 0
    assert "300/300" in capsys.readouterr().err
    assert hostrt_vq("decode model indices.npy -o y.npy --quiet") == 0
    assert capsys.readouterr() == ("y.npy: float32 of shape (300, 4)\n", "")
    assert type(vq.load("model")) is kind
    assert np.mean((np.load("y.npy") - X) ** 2) < 0.01


@pytest.mark.parametrize(
    ("training", "encoding", "columns"),
    [("--bits 6", "", 7), ("--subspaces 4 -k 16", "--dtype uint4", 2), ("--beam-size 2 -k 6 --iterations 3", "", 4)],
)
def test_packed_codes_and_beams(training, encoding, columns, capsys):
    assert hostrt_vq(f"train x.npy -o model {training}") == hostrt_vq(f"train x.npy -o other --seed 1 {training}") == 0
    assert hostrt_vq(f"encode model x.npy -o codes.npz {encoding}") == hostrt_vq("decode model codes.npz -o y.npy") == 0
    assert hostrt_vq("search x.npy codes.npz --model model -o nearest.npy") == 0
    assert (vq.open("codes.npz").shape, np.mean((np.load("y.npy") - X) ** 2) < 0.01) == ((300, columns), True)
    assert_matches(np.load("nearest.npy"), vq.search(X, np.load("y.npy"), 10)[1])
    assert hostrt_vq("decode other codes.npz -o y.npy") != 0
    assert "holds the codes of another model" in capsys.readouterr().err


def test_scalar_codes_of_rows_with_nan_get_a_warning(capsys):
    np.save("spoiled.npy", np.r_[X[:2], X[:1] * np.nan])
    assert hostrt_vq("train x.npy -o model --method scalar") == hostrt_vq("encode model spoiled.npy -o codes.npy") == 0
    assert "so 1 of the codes stand for no row" in capsys.readouterr().err


def test_float64_fortran_order_and_big_endian_give_the_same_files(model):
    np.save("odd.npy", np.asfortranarray(X).astype(">f8"))
    assert hostrt_vq("train odd.npy -o trained -k 6") == hostrt_vq("encode model odd.npy -o indices.npy") == 0
    assert Path("trained").read_bytes() == Path("model").read_bytes()
    assert_matches(np.load("indices.npy"), model.labels_)
    np.save("odd.npy", model.labels_.reshape(30, 10).T.astype(">u2"))
    assert hostrt_vq("decode model odd.npy -o y.npy") == 0
    assert_matches(np.load("y.npy"), model.cluster_centers_[model.labels_.reshape(30, 10).T])


def test_a_folder_of_shards_and_an_empty_file(model):
    os.mkdir("shards")
    np.save("shards/a.npy", np.asfortranarray(X[:200].reshape(10, 20, 4)))
    np.save("shards/b.npy", X[200:].astype(np.float64))
    np.save("shards/c.npy", X[:0])
    Path("shards/._a.npy").write_text("what macOS leaves behind")
    assert hostrt_vq("train shards -o trained -k 6") == hostrt_vq("encode model shards/c.npy -o none.npy") == 0
    assert vq.load("trained").inertia_ == pytest.approx(model.inertia_, rel=1e-4)
    assert np.load("none.npy").shape == (0,)


@pytest.mark.parametrize("name", ["x.npz", "deflated.npz", "x.safetensors", "x.fvecs", "x.parquet"])
def test_every_format_gives_the_same_files(model, name):
    WRITERS[name](Path(name), X)
    assert hostrt_vq(f"train {name} -o trained -k 6") == hostrt_vq(f"encode model {name} -o indices.npy") == 0
    assert Path("trained").read_bytes() == Path("model").read_bytes()
    assert_matches(np.load("indices.npy").ravel(), model.labels_)
    for source, output in ((name, "first"), ("x.npy", "second")):
        assert hostrt_vq(f"train {source} -o {output} -k 6 --batch-size 32 --iterations 3") == 0
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_a_folder_with_a_key_and_its_own_codebook(model):
    os.mkdir("shards")
    for number, part in enumerate(np.split(X, 3)):
        pd.DataFrame({"other": list(-part), "vector": list(part)}).to_parquet(f"shards/{number}.parquet")
    assert hostrt_vq("train shards --key vector -k 6 -o shards/model.safetensors") == 0
    assert hostrt_vq("encode shards/model.safetensors shards --key vector -o indices.npy") == 0
    assert_matches(np.load("indices.npy"), model.labels_)


READERS = {
    "npz": lambda path, key: np.load(path)[key],
    "SafeTensors": lambda path, key: safetensors.numpy.load_file(path)[key],
    "parquet": lambda path, key: np.stack(pd.read_parquet(path)[key].to_numpy()),
    "v2": lambda path, key: np.load(path),
}


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("kind", [lambda: vq.KMeans(6, random_state=0), lambda: vq.ProductQuantizer(2, 6, max_iter=1)])
def test_an_output_suffix_is_honoured(one_device, suffix, kind, capsys):
    (model := kind().fit(X)).save("model")
    np.save("x.npy", x := X.reshape(3, 100, 4))
    assert hostrt_vq(f"encode model x.npy -o indices.{suffix}") == 0
    assert hostrt_vq(f"decode model indices.{suffix} -o rows.{suffix}") == 0
    indices = model.encode(X if suffix == "parquet" else x)
    assert f"int32 of shape {indices.shape}" in capsys.readouterr().out
    for key, expected in (("indices", indices), ("rows", model.decode(indices))):
        np.testing.assert_array_equal(READERS[suffix](f"{key}.{suffix}", key), expected, strict=True)


def test_rows_are_written_as_fvecs(model):
    np.save("indices.npy", model.labels_)
    assert hostrt_vq("decode model indices.npy -o rows.fvecs") == 0
    write_vecs(Path("expected"), model.decode(model.labels_))
    assert Path("rows.fvecs").read_bytes() == Path("expected").read_bytes()


def test_memory_stays_flat_for_one_long_axis(model, monkeypatch):
    monkeypatch.setattr(command, "BLOCK_VALUES", 2**17)
    np.save("indices.npy", indices := np.resize(model.labels_, (1, 2**20)))
    for line in ("decode model indices.npy -o rows.npy -q", "encode model rows.npy -o again.npy -q"):
        status, peak = peak_bytes(hostrt_vq, line)
        assert status == 0
        assert peak < indices.nbytes
    np.testing.assert_array_equal(np.load("again.npy"), indices, strict=True)


@pytest.mark.parametrize("method", ["kmeans", "ema"])
def test_too_few_distinct_rows_are_a_warning(one_device, capsys, method):
    np.save("x.npy", np.ones((9, 4)))
    assert hostrt_vq(f"train x.npy -o model -k 2 -q --method {method} --iterations 2") == 0
    assert re.match(r"hostrt: warning: .*only 1 of the 2 c", capsys.readouterr().err)


def test_rows_that_cannot_be_encoded_are_a_warning(model, capsys):
    x = X.astype(np.float64)
    x[3, 0], x[250, 1] = np.nan, np.inf
    np.save("x.npy", x)
    assert hostrt_vq("encode model x.npy -o indices.npy -q") == 0
    assert "so 2 of the indices are -1" in capsys.readouterr().err
    assert np.flatnonzero(np.load("indices.npy") < 0).tolist() == [3, 250]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_output_and_nothing_else(model, monkeypatch, interruption):
    def encode(self, x, encode=vq.KMeans.encode):
        if any(path.suffix == ".partial" and len(x) for path in Path().iterdir()):
            signal.raise_signal(interruption)
        return encode(self, x)

    monkeypatch.setattr(vq.KMeans, "encode", encode)
    Path("out.npy").write_text("old")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    try:
        assert hostrt_vq("encode model x.npy -o out.npy") == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sorted(os.listdir()) == ["model", "out.npy", "x.npy"]
    assert Path("out.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train missing.npy -o out", "missing.npy"),
        ("train cut.npy -o out", "cut.npy is not a whole .npy file"),
        ("train objects.npy -o out", "objects.npy is not a whole .npy file"),
        ("train both.npz -o out", "--key: 'arr_0' (float32[300, 4]), 'arr_1' (float32[300, 4])"),
        ("train both.npz -o out --key x", "both.npz has no 'x'; it has 'arr_0'"),
        ("train x.npy -o out --key x", "x.npy holds one array with no name"),
        ("train x.npy -o out.npy", "cannot write a codebook as .npy, as out.npy asks; use .safetensors"),
        ("encode model x.npy -o out.CSV", "cannot write indices as .csv"),
        ("encode model x.npy -o out.npy.gz", "cannot write indices as .gz"),
        ("encode model x.npy -o out.fvecs", "cannot write indices as .fvecs"),
        ("decode model large.npy -o out.bvecs", "cannot write rows as .bvecs"),
        ("encode model large.npy -o out", "cannot encode large.npy: it holds 300 numbers on one axis"),
        ("encode model . -o x.npy", "is also an input"),
        ("train text.npy -o out", "text.npy: the array must hold real numbers"),
        ("train large.npy -o out", "large.npy: the array must have shape (rows, D), got (300,)"),
        ("train nan.npy -o out -k 2", "row 0 holds NaN"),
        ("train nan.npy -o out --method ema --iterations 2", "rows without NaN"),
        ("train empty -o out", "has no .npy file"),
        ("train x.npy -o out -k 301", "at most the number of rows"),
        ("train x.npy -o out --bits 9", "bits must be an integer from 1 to 8"),
        ("train x.npy -o out --bits 4 -k 16", "--method scalar has no codebook"),
        ("train x.npy -o out --subspaces 2 --beam-size 2", "--subspaces is for --method product, not residual"),
        ("train x.npy -o out --stages 0", "--stages must be at least 1"),
        ("train x.npy -o out --method ema --stages 2", "--stages is for --method residual, not ema"),
        ("train x.npy -o out --method ema --scheduler unused", "--scheduler takes no --method ema"),
        ("train x.npy -o out --scheduler=", "--scheduler must be an address"),
        ("train x.npy -o out --seed -1", "--seed must not be negative"),
        ("train x.npy -o out --batch-size 100000000000", "x.npy has 300 rows, fewer than --batch-size"),
        ("train none.npy -o out --method ema", "none.npy has 0 rows"),
        ("train x.npy -o x.npy", "is also an input"),
        ("train x.npy -o nowhere/out", "the folder nowhere is missing"),
        ("encode model x.npy -o empty", "must be a regular file"),
        ("encode x.npy model -o out", "cannot read x.npy as a hostrt codebook"),
        ("encode model nan.npy -o out", "cannot encode nan.npy: KMeans: x must have shape (rows, 4), got (9, 2)"),
        ("decode model one.npy -o out", "cannot decode one.npy: it holds one number"),
        ("decode model x.npy -o out", "indices must have dtype int32"),
        ("decode model large.npy -o out", "indices must be from -1 to 5, got 6"),
    ],
)
def test_bad_input_is_an_error_that_writes_nothing(model, capsys, line, words):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    np.savez("both.npz", X, X)
    os.mkdir("empty")
    arrays = {"objects": [[None]], "text": [["a"]], "nan": np.full((9, 2), np.nan), "large": np.arange(300) // 49}
    for name, array in (arrays | {"one": 1, "none": X[:0]}).items():
        np.save(name, array)
    before = sorted(os.listdir())
    assert hostrt_vq(line) == 1
    assert words in capsys.readouterr().err
    assert sorted(os.listdir()) == before

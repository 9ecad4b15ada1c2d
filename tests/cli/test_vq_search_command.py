"""`hostrt vq search`, and the options of `train` and `encode` that go with it."""

import os

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import hostrt
from hostrt import vq
from hostrt.cli import main, vq_search
from hostrt.compare import assert_matches
from hostrt.testing.references.vq_search import assert_neighbours
from tests.vq.samples import noise

BASE, QUERIES = noise(300, 12), noise(20, 12, seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOSTRT_BACKEND", "vulkan")
    monkeypatch.setattr(vq_search, "BLOCK_VALUES", 100)
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)


def hostrt_vq(line):
    return main(["vq", *line.split()])


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_data_file(metric, capsys):
    assert hostrt_vq(f"search queries.npy base.npy -o i.npy --distances d.npy --metric {metric}") == 0
    output, progress = capsys.readouterr()
    assert output == "i.npy: int32 of shape (20, 10)\nd.npy: float32 of shape (20, 10)\n"
    assert "20/20" in progress
    assert_neighbours(QUERIES, BASE, 10, metric, np.load("d.npy"), np.load("i.npy"))
    assert sorted(os.listdir()) == ["base.npy", "d.npy", "i.npy", "queries.npy"]


def test_keys_other_dtypes_leading_axes_and_formats():
    base = (20 * BASE).astype(np.int8)
    np.savez("both.npz", test=QUERIES.astype(np.float64).reshape(4, 5, 12), train=base, none=QUERIES[:0])
    line = "search both.npz both.npz --key train -k 3 -o i.npz --distances d.parquet --query-key"
    assert hostrt_vq(f"{line} test") == 0
    indices, distances = np.load("i.npz")["indices"], np.stack(pd.read_parquet("d.parquet")["distances"])
    assert indices.shape == (4, 5, 3)
    assert_neighbours(QUERIES, base, 3, "l2", distances, indices.reshape(20, 3))
    assert hostrt_vq(f"{line} none") == 0
    assert np.load("i.npz")["indices"].shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "metric"),
    [("--subspaces 3", "l2"), ("--metric cosine", "cosine"), ("--batch-size 64 --metric cosine", "cosine")],
)
def test_compact_codes_with_their_model(one_device, options, metric):
    assert hostrt_vq(f"train base.npy -o model -k 8 --iterations 2 {options}") == 0
    assert hostrt_vq("encode model base.npy -o codes.safetensors --dtype uint8") == 0
    assert hostrt_vq("decode model codes.safetensors -o rows.npy") == 0
    assert hostrt_vq("search queries.npy codes.safetensors --model model -o i.npy --distances d.npy") == 0
    model, codes, rows = vq.load("model"), load_file("codes.safetensors")["indices"], np.load("rows.npy")
    np.testing.assert_array_equal(codes, model.encode(BASE).astype(np.uint8), strict=True)
    assert_matches(rows, model.decode(model.encode(BASE)))
    assert_neighbours(QUERIES, rows, 10, metric, np.load("d.npy"), np.load("i.npy"))
    assert np.allclose(np.linalg.norm(rows, axis=1), 1) == (metric == "cosine")


def test_more_than_1024_neighbours():
    np.save("base.npy", base := noise(1500, 12, seed=2))
    np.save("queries.npy", QUERIES[:2])
    assert hostrt_vq("search queries.npy base.npy -k 1200 -o i.npy --distances d.npy") == 0
    assert_neighbours(QUERIES[:2], base, 1200, "l2", np.load("d.npy"), np.load("i.npy"))


def test_places_without_a_row_are_a_warning(capsys):
    np.save("queries.npy", np.where(np.arange(20)[:, None] == 9, np.inf, QUERIES.astype(np.float64)))
    assert hostrt_vq("search queries.npy base.npy -o i.npy -q") == 0
    assert capsys.readouterr().err.startswith("hostrt: warning: 1 of the queries got an index of -1")
    assert np.flatnonzero(np.load("i.npy")[:, 0] < 0).tolist() == [9]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("search queries.npy base.npy -o out -k 0", "-k must be from 1 to 2,147,483,647, got 0"),
        ("search queries.npy base.npy -o base.npy", "is also an input"),
        ("search queries.npy base.npy -o out --distances queries.npy", "is also an input"),
        ("search queries.npy base.npy -o out --distances ./out", "must be different files"),
        ("search queries.npy base.npy -o out --distances d.csv", "cannot write distances as .csv"),
        ("search queries.npy missing.npy -o out", "missing.npy"),
        ("search queries.npy codes.npy -o out", "cannot search codes.npy for queries.npy: search: queries must have"),
        ("search queries.npy base.npy -o out --model model", "codes must have dtype int32 or another integer type"),
        ("search queries.npy codes.npy -o out --model model", "codes must be from -1 to 199, got 200"),
        ("encode model base.npy -o out --dtype int8", "the indices of 200 codes, but int8 ends at 127; use uint8"),
        ("encode model nan.npy -o out --dtype uint8", "uint8 cannot hold their index of -1"),
        ("train base.npy -o out --stages 2 --metric cosine", "--metric cosine is for --method kmeans or ema, not resi"),
    ],
)
def test_bad_input_is_an_error_that_writes_nothing(one_device, capsys, line, words):
    model = vq.ProductQuantizer(3, 200)
    model.codebooks_ = noise(600, 4).reshape(3, 200, 4)
    model.save("model")
    np.save("codes.npy", np.full((9, 3), 200, np.uint8))
    np.save("nan.npy", np.full((9, 12), np.nan))
    before = sorted(os.listdir())
    assert hostrt_vq(line) == 1
    assert words in capsys.readouterr().err
    assert sorted(os.listdir()) == before


def test_a_large_offset_is_taken_off_before_rounding(one_device):
    np.save("base.npy", BASE.astype(np.float64) + 1.7e9)
    np.save("queries.npy", QUERIES.astype(np.float64) + 1.7e9)
    assert hostrt_vq("search queries.npy base.npy -o i.npy") == 0
    assert_matches(np.load("i.npy"), vq.search(QUERIES, BASE, 10)[1])


def test_rows_that_need_float64_are_not_decoded_to_fvecs(one_device, capsys):
    vq.KMeans(2, random_state=0).fit(BASE.astype(np.float64) + 1.7e9).save("model")
    np.save("i.npy", [0, 1])
    assert hostrt_vq("decode model i.npy -o rows.fvecs") == 1
    assert ".fvecs holds float32, but these rows need float64" in capsys.readouterr().err
    assert not os.path.exists("rows.fvecs")


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "parquet"])
def test_codes_are_refused_with_another_model(one_device, capsys, suffix):
    for seed, name in enumerate(("model", "other")):
        model = vq.ProductQuantizer(3, 8)
        model.codebooks_ = noise(24, 4, seed=seed).reshape(3, 8, 4)
        model.save(name)
    os.mkdir("codes")
    assert hostrt_vq(f"encode model base.npy -o codes/0.{suffix}") == 0
    lines = ["decode {} codes -o out.npy", "search queries.npy codes --model {} -o out.npy"]
    for line in lines:
        assert hostrt_vq(line.format("other")) == 1
        assert f"with other: codes/0.{suffix} holds the codes of another model" in capsys.readouterr().err
    assert not os.path.exists("out.npy")
    assert [hostrt_vq(line.format("model")) for line in lines] == [0, 0]
    codes = vq.open("codes")
    for call in (model.decode, lambda codes: model.search(QUERIES, codes, 1)):
        with pytest.raises(hostrt.ArgumentError, match="holds the codes of another model"):
            call(codes)
    assert_matches(vq.load("model").decode(codes), vq.load("model").decode(codes[:]))


def test_a_row_that_was_encoded_as_absent_is_not_found(one_device):
    np.save("base.npy", np.where(np.arange(300)[:, None] == 0, np.nan, BASE + 9))
    vq.KMeans(8, random_state=0).fit(BASE + 9).save("model")
    assert hostrt_vq("encode model base.npy -o codes.npy") == 0
    assert hostrt_vq("search queries.npy codes.npy --model model -o i.npy") == 0
    assert np.load("i.npy").min() > 0

"""A folder gives all its rows in the order of their numbers, or an error."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hostrt
from hostrt import vq
from tests.data.files import WRITERS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_shards(names):
    """Each has one row, which holds its place in the list."""
    for place, path in enumerate(map(Path, names)):
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS.get(f"x{path.suffix}", WRITERS["x.parquet"])(path, np.float32([[place, place]]))


def places(path):
    return vq.open(path)[:, 0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        "rows.npy rows1.npy rows2.npz Rows9.parquet rows010.fvecs rows11.safetensors",
        "1_2.npy 1_10.npy 2_1.npy 10_1.npy",
        "part.9.npy part.10.npy",
        "part-09.npy part-0a.npy part-10.npy part-a0.npy",
        "0.npy 1/9.npy 1/10/0.npy 2.npy 10/0.npy",
        "month=2/000000_0 month=10/a.pq month=11/b.parquet/0.parquet",
    ],
)
def test_the_order_of_shards(names):
    write_shards(names.split())
    assert places(".") == list(range(len(names.split())))


def test_a_list_keeps_its_own_order():
    write_shards(["a/0.npy", "a/1.npy", "b.npy"])
    assert places(["b.npy", Path("a"), "b.npy"]) == [2, 0, 1, 2]
    for paths, words in [
        ([], "list of paths is empty"),
        (["b.npy", 1], "got int"),
        ({"b.npy"}, "got set"),
        ("", "empty"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=words):
            vq.open(paths)


@pytest.mark.parametrize("key", [None, "x"])
def test_empty_parts_and_notes_are_passed_over(key):
    write_shards(["1.parquet", "5.parquet", ".cache/6.parquet"])
    for name, table in [("0", {"x": pa.array([])}), ("2", {}), ("3", {"x": pa.array([], pa.list_(pa.float64()))})]:
        pq.write_table(pa.table(table), f"{name}.parquet")
    np.save("4.npy", [])
    pq.write_metadata(pq.read_schema("1.parquet"), "_common_metadata")
    for name in ("1.json", "labels.csv", "5.parquet.crc", "LICENSE"):
        Path(name).write_text("no rows")
    np.testing.assert_array_equal(vq.open(".", key), np.float32([[0, 0], [1, 1]]), strict=True)
    assert vq.open(["0.parquet", "1.parquet"], key).shape == (1, 2)
    with pytest.raises(hostrt.ArgumentError, match=r"0\.parquet has no rows"):
        vq.open("0.parquet", key)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("part-1.csv", "part-1.csv looks like more rows"),
        ("more.npy.gz", "more.npy.gz looks like more rows"),
        ("more.arrow", "more.arrow looks like more rows"),
        ("truth.ivecs", "truth.ivecs may hold the numbers of true neighbours"),
        ("more.bin", "more.bin looks like more rows"),
        ("part-0.parquet", "part-0.parquet may be a copy of part-0.npy"),
        ("_temporary/part-1.parquet", "_temporary shows that not every file"),
    ],
)
def test_a_file_that_may_hold_rows_is_not_passed_over(name, words):
    write_shards(["part-0.npy", name])
    with pytest.raises(hostrt.ArgumentError, match=f"{words}.*a list of the files"):
        vq.open(".")


def test_links_are_followed_once():
    write_shards(["data/0.npy", "elsewhere/1.npy"])
    os.symlink("../elsewhere", "data/more")
    assert places("data") == [0, 1]
    for target, words in [(".", "the same folder as data"), ("../elsewhere", "the same folder"), ("gone", "more rows")]:
        os.symlink(target, "data/next")
        with pytest.raises(hostrt.ArgumentError, match=words):
            vq.open("data")
        os.remove("data/next")

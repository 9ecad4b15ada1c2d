"""`hostrt vq index`."""

import json
import threading
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal

from hostrt import vq
from hostrt.cli import main
from tests.data.files import fixed_lists, write_bin
from tests.vq.samples import noise

BASE, QUERIES, IDS = noise(300, 12), noise(20, 12, seed=1), 2**40 - 7 * np.arange(300)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, dev, one_device):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)
    pq.write_table(pa.table({"id": IDS, "year": IDS % 5, "x": fixed_lists(BASE)}), "base.parquet")


def index_command(line):
    return main(["vq", "index", *line.split()])


def test_a_parquet_file_with_ids_is_built_and_searched(capsys):
    assert index_command("build base.parquet --id-key id --lists 4 -o index") == 0
    assert index_command("search index queries.npy --probes 4 -o ids.parquet --distances d.npy") == 0
    assert "ids.parquet: int64 of shape (20, 10)" in capsys.readouterr().out
    distances, rows = vq.search(QUERIES, BASE, 10)
    assert_array_equal(vq.open("ids.parquet", "ids"), IDS[rows])
    assert_array_equal(np.load("d.npy"), distances)


def test_adding_removing_and_filtering(capsys):
    write_bin(Path("more.fbin"), QUERIES)
    np.save("gone.npy", np.arange(100))
    np.savez("kept.npz", kept=[0, 150, 301], other=[5])
    assert index_command("build base.npy -o index -q") == 0
    assert index_command("add index more.fbin -q") == 0
    assert index_command("remove index 300 gone.npy 9999 -q") == 0
    assert index_command("search index queries.npy -k 3 --allow kept.npz --id-key kept -o ids.npy -q") == 0
    output, errors = capsys.readouterr()
    assert "added 20 rows, with the ids 300 to 319; it has 320\nindex: removed 101 rows; it has 219\n" in output
    assert "20 of the queries got an index of -1" in errors
    assert np.load("ids.npy")[1].tolist() == [301, 150, -1]
    assert_array_equal(vq.load("index").ids, np.r_[100:300, 301:320])


def test_shards_may_have_signed_and_unsigned_ids():
    Path("shards").mkdir()
    ids = 2**62 + np.arange(300)
    for name, span, dtype in (("2", slice(100), np.uint64), ("10", slice(100, 300), np.int64)):
        pq.write_table(
            pa.table({"id": ids[span].astype(dtype), "x": fixed_lists(BASE[span])}), f"shards/{name}.parquet"
        )
    assert index_command("build shards --id-key id -o index") == 0
    assert_array_equal(vq.load("index").reconstruct(ids), BASE)


def test_another_output_leaves_the_index_as_it_is():
    np.save("ids.npy", IDS[:20])
    assert index_command("build base.npy -o index") == 0
    before = Path("index").read_bytes()
    assert index_command("add index queries.npy --ids ids.npy -o more") == 0
    assert Path("index").read_bytes() == before
    assert_array_equal(vq.load("more").reconstruct(IDS[:20]), QUERIES)


@pytest.mark.parametrize(
    ("options", "stored_as", "row_bytes"),
    [("--dtype float16", "float16", 24), ("--bits 4", "ScalarQuantizer", 10), ("--subspaces 4 --bits 4", "Product", 2)],
)
def test_info_of_an_ann_benchmarks_file(options, stored_as, row_bytes, capsys):
    with h5py.File("set.hdf5", "w") as file:
        file["train"], file["test"] = BASE, QUERIES
    assert index_command(f"build set.hdf5 --key train --lists 4 {options} -o index") == 0
    assert index_command("info index") == 0
    assert f"in {row_bytes} bytes a row" in capsys.readouterr().out
    assert index_command("info index --json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert [facts[name] for name in ("rows", "dim", "lists", "row_bytes")] == [300, 12, 4, row_bytes]
    assert facts["stored_as"].startswith(stored_as)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("index add index base.parquet --id-key id", "already"),
        ("index add index base.parquet --id-key year", "is repeated"),
        ("index add index base.parquet --id-key x", "ids must be integers"),
        ("index add index base.parquet --id-key name", "has no 'name'"),
        ("index add index nan.npy", "NaN"),
        ("index add index narrow.npy", "must have shape (rows, 12)"),
        ("index add index queries.npy -o queries.npy", "is also an input"),
        ("index add missing queries.npy", "missing"),
        ("index remove index 1.5", "1.5"),
        ("index search index queries.npy -o index", "is also an input"),
        ("index search index narrow.npy -o ids.npy", "must have shape (..., 12)"),
        ("index build base.npy --bits 9 -o new", "--bits must be from 1 to 8"),
        ("index build base.npy -o new.faiss", "cannot write an index as .faiss"),
        ("index info model", "holds a KMeans, not an index"),
        ("encode index base.npy -o codes.npy", "holds an index, not a codebook"),
    ],
)
def test_a_refusal_changes_nothing(line, words, capsys):
    np.save("nan.npy", np.where(QUERIES > 2, np.nan, QUERIES))
    np.save("narrow.npy", QUERIES[:, :5])
    vq.KMeans.from_centers(QUERIES).save("model")
    assert index_command("build base.parquet --id-key id -o index") == 0

    def files():
        return {path: path.read_bytes() for path in Path().glob("[!.]*")}

    before = files()
    assert main(["vq", *line.split()]) == 1
    assert words in capsys.readouterr().err
    assert files() == before


def test_a_change_waits_for_another_and_keeps_its_rows():
    assert index_command("build base.npy -o index") == 0
    adding = threading.Thread(target=index_command, args=["add index queries.npy"])
    with FileLock(".index.lock"):
        adding.start()
        adding.join(0.3)
        (index := vq.load("index")).add(BASE[:5])
        assert len(index) == 305
        index.save("index")
    adding.join()
    assert len(vq.load("index")) == 325

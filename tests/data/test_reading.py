"""`vq.open`: the values of each format, folders, and files that must be refused."""

import itertools
import os
import pickle
import sys
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import hostrt
from hostrt import vq
from hostrt.data import lazy
from hostrt.data.formats import file
from tests.data.files import WRITERS, fixed_lists, peak_bytes, write_bin, write_column, write_vecs
from tests.vq.samples import noise

X = noise(300, 6)
INDEXES = [
    *np.s_[:, 65:215, 10:20, 290:400, 7:7, ::-7, -1, 0, ..., [], [299, 0, 70, 0, -2], X[:, 0] > 0],
    *(np.uint8([[3, 200], [9, 1]]), np.s_[5:9, 1:3], np.s_[8, 2], np.s_[[8, 1], [2, 0]], np.s_[..., 4]),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(file, "GAP_BYTES", 100)


def written(name, x=X):
    WRITERS[name](Path(name), x)
    return Path(name)


def assert_acts_like(rows, x):
    assert (rows.shape, rows.ndim, rows.size, rows.nbytes, rows.dtype) == (x.shape, 2, x.size, x.nbytes, x.dtype)
    for index in INDEXES:
        assert_array_equal(rows[index], x[index], strict=True)
    for whole in (np.asarray(rows), np.stack(list(rows)), pickle.loads(pickle.dumps(rows))[:]):
        assert_array_equal(whole, x, strict=True)
    halves = pickle.loads(pickle.dumps(rows.astype(np.float16).astype(np.float32)))
    assert_array_equal(halves, x.astype(np.float16).astype(np.float32), strict=True)
    assert_array_equal(rows.astype(np.float64)[3:80], x[3:80].astype(np.float64), strict=True)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_acts_like_its_matrix(name):
    assert_acts_like(vq.open(written(name)), X)


def test_bytes_halves_and_bfloat16():
    write_vecs(Path("x.bvecs"), small := np.abs(60 * X).astype(np.uint8))
    assert_acts_like(vq.open("x.bvecs"), small)
    for name, dtype in (("x.safetensors", ml_dtypes.bfloat16), ("fixed.Parquet", np.float16)):
        assert_acts_like(vq.open(written(name, X.astype(dtype))), X.astype(dtype))


@pytest.mark.parametrize(
    ("name", "dtype"), [("x.u8bin", "u1"), ("x.i8bin", "i1"), ("x.f16bin", "f2"), ("x.ibin", "i4"), ("x.ivecs", "i4")]
)
def test_the_other_types_of_benchmark_files(name, dtype):
    (write_vecs if name.endswith("vecs") else write_bin)(Path(name), x := np.abs(30 * X).astype(dtype))
    assert_acts_like(vq.open(name), x)


def test_true_neighbours_are_read_without_their_distances():
    write_bin(path := Path("truth.ibin"), neighbours := np.arange(12, dtype=np.int32).reshape(4, 3))
    path.write_bytes(path.read_bytes() + np.ones((4, 3), np.float32).tobytes())
    assert_array_equal(vq.open(path), neighbours, strict=True)


@pytest.mark.parametrize(("kept", "words"), [(5, "its header alone takes 8"), (800, "gives 300 rows of 6 values")])
def test_a_bin_file_that_is_cut_short(kept, words):
    path = written("x.fbin")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(hostrt.ArgumentError, match=words):
        vq.open(path)


def test_a_data_set_of_ann_benchmarks():
    with h5py.File("set.hdf5", "w") as file:
        file.attrs["distance"] = "angular"
        file["train"], file["test"], file["neighbors"] = X, X[:9], np.zeros((9, 3), np.int32)
        file.create_dataset("unwritten", (3, 2), "f4", fillvalue=7)
        file.create_dataset("outside", (3, 2), "f4", external=[("missing", 0, 24)])
    assert_array_equal(vq.open("set.hdf5", "train"), X)
    assert_array_equal(vq.open("set.hdf5", "/test"), X[:9])
    assert_array_equal(vq.open("set.hdf5", "unwritten"), np.full((3, 2), 7))
    with pytest.raises(hostrt.ArgumentError, match=r"several candidates.*'test' \(float32\[9, 6\]\), 'train'"):
        vq.open("set.hdf5")
    with pytest.raises(hostrt.ArgumentError, match="'outside' has its values in other files"):
        vq.open("set.hdf5", "outside")


@pytest.mark.parametrize("index", [300, -301, [0, 300], [0.5], [True], "x"])
def test_rows_that_do_not_exist(index):
    with pytest.raises(IndexError, match="300"):
        vq.open(written("x.npy"))[index]


def test_every_operator_takes_them(dev):
    rows = vq.open(written("x.parquet"))
    model, expected = (vq.KMeans(5, random_state=0).fit(each) for each in (rows, X))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert vq.KMeans(5, init=model.cluster_centers_).fit([rows, rows]).inertia_ == pytest.approx(
        2 * model.inertia_, 0.01
    )
    product = vq.ProductQuantizer(2, 4, max_iter=2, random_state=0).fit(rows)
    for call in (model.predict, model.transform, model.score, product.encode, lambda x: vq.assign(x, X[:9])):
        assert_array_equal(call(rows), call(X), strict=True)
    assert_array_equal(vq.assign(X, rows), np.arange(300))
    assert_array_equal(vq.Codebook(4, 6).update(rows), vq.Codebook(4, 6).update(X))
    indices = product.encode(X)
    for each in (model, product):
        assert_array_equal(each.decode(vq.open(written("deflated.npz", indices))), each.decode(indices), strict=True)


def test_a_folder_of_several_formats_and_dtypes():
    WRITERS["x.fvecs"](Path("a.fvecs"), X[:100])
    WRITERS["x.parquet"](Path("b.PARQUET"), X[100:290].astype(np.float64))
    write_column("c.parquet", pa.array([], pa.list_(pa.float32())))
    WRITERS["x.safetensors"](Path("d.safetensors"), last := X[290:].astype(ml_dtypes.bfloat16))
    vq.Codebook(3, 6).save("codebook.safetensors")
    for name in ("_SUCCESS", "README.md", "._a.fvecs"):
        Path(name).write_text("no rows")
    assert_acts_like(vq.open("."), np.concatenate([X[:290], last.astype(np.float32)], dtype=np.float64))
    write_vecs(Path("e.fvecs"), X[:, :5])
    with pytest.raises(hostrt.ArgumentError, match=r"e.fvecs: rows must have 6 values, as in .*a.fvecs, got 5"):
        vq.open(".")


def test_npy_shards_are_read_with_the_others():
    np.save("a.npy", X[:100])
    np.savez("b.npz", x=X[100:])
    assert_array_equal(vq.open("."), X)
    assert_array_equal(vq.open(".", key="x"), X)


def test_many_shards_and_slices_keep_no_files_open():
    for number in range(20):
        np.save(f"{number:02}.npy", X)
        WRITERS["x.parquet"](Path(f"{number:02}.parquet"), X)
    before, rows = len(os.listdir("/dev/fd")), vq.open(".", key="x")
    firsts = [rows[first : first + 1] for first in range(0, len(rows), len(X))]
    assert len(os.listdir("/dev/fd")) <= before + 1
    assert_array_equal(np.concatenate(firsts), X[[0] * 40])


@pytest.mark.parametrize("name", ["deflated.npz", "fixed.Parquet"])
def test_a_compressed_file_is_not_held_whole(name, monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 2**16)
    x = np.resize(np.arange(7, dtype=np.float32), (2**16, 64))
    rows = vq.open(written(name, x))
    (total, arrow), peak = peak_bytes(
        lambda: np.transpose([(block.sum(), pa.total_allocated_bytes()) for block in rows.blocks()])
    )
    assert total.sum() == x.sum(dtype=np.float64)
    assert peak + arrow.max() < x.nbytes / 2


def test_several_candidates_are_listed():
    arrays = {"first": X, "second": -X, "labels": np.arange(300)}
    np.savez("x.npz", **arrays)
    safetensors.numpy.save_file(arrays, "x.safetensors")
    pa.parquet.write_table(pa.table({name: list(array) for name, array in arrays.items()}), "x.parquet")
    for name in ("x.npz", "x.safetensors", "x.parquet"):
        assert_array_equal(vq.open(name, key="second"), -X)
        for key, words in [
            (None, r" has several candidates.*'first' \([^)]*\), 'second' \([^)]*\)$"),
            ("third", " has no 'third'; it has .*'labels'"),
            ("labels", r": the array must have shape \(rows, D\), got \(300,\)"),
        ]:
            with pytest.raises(hostrt.ArgumentError, match=name + words):
                vq.open(name, key)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(name):
    rows, whole = vq.open(written(name)), Path(name).read_bytes()
    for length in (0, 3, 9, 50, len(whole) // 2 + 1, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        for read in (lambda: vq.open(name), lambda: rows[-1]):
            with pytest.raises(hostrt.ArgumentError, match=name):
                read()


@pytest.mark.parametrize("name", ["x.npz", "deflated.npz", "checked.parquet"])
def test_damage_that_a_checksum_can_show_is_refused(name):
    if name in WRITERS:
        written(name)
    else:
        write_column(name, pa.array(list(X)), write_page_checksum=True)
    content = bytearray(Path(name).read_bytes())
    content[len(content) // 2] ^= 1
    Path(name).write_bytes(content)
    with pytest.raises(hostrt.ArgumentError, match=f"{name} is not a whole"):
        vq.open(name)[:]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[1.0, 2.0]] * 5 + [[1.0], [1.0, 2.0, 3.0]], "'x' is ragged: row 5 has 1 values, but row 0 has 2"),
        ([[1.0, 2.0]] * 5 + [None], "'x' has a null in row 5"),
        ([[1.0, 2.0]] * 5 + [[1.0, None]], "'x' has a null in row 5"),
        ([None, [1.0, 2.0]], "'x' has a null in row 0"),
        ([[], [1.0]], "'x' has no values in row 0"),
        (["[1, 2]"], r"holds rows of real numbers; it has 'id' \(int64\), 'x' \(string\)"),
    ],
)
def test_a_column_that_is_no_matrix(cells, words):
    write_column("x.parquet", pa.array(cells), row_group_size=4)
    with pytest.raises(hostrt.ArgumentError, match=f"x.parquet.*{words}"):
        np.asarray(vq.open("x.parquet"))


def test_every_array_of_a_npy_file_is_read():
    with open("x.npy", "wb") as stream:
        for part in (X[:100], X[:0], np.asfortranarray(X[100:].reshape(2, 100, 6))):
            np.save(stream, part)
    assert_acts_like(vq.open("x.npy"), X)
    whole = written("x.npy").read_bytes()
    for rest, words in [
        (X.tobytes(), " has 7,200 bytes after its array"),
        (whole[:-1], " is not a whole .*cut short"),
        (written("x.npy", X[:, :2]).read_bytes(), ": rows must have 6 values, as in its first array, got 2"),
        (written("x.npy", X[:, 0]).read_bytes(), r": the array must have shape \(rows, D\), got \(300,\)"),
    ]:
        Path("x.npy").write_bytes(whole + rest)
        with pytest.raises(hostrt.ArgumentError, match=f"x.npy{words}"):
            vq.open("x.npy")


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_column_of_tensors_has_their_shape_and_permutation(axes):
    stored = np.arange(5 * 24, dtype=np.float32).reshape(5, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=axes)
    column = pa.ExtensionArray.from_storage(kind, fixed_lists(stored.reshape(5, 24)))
    write_column("x.parquet", column, row_group_size=2)
    tensors = np.stack([each.transpose(axes) for each in stored])
    rows, expected = vq.open("x.parquet"), tensors.reshape(-1, tensors.shape[-1])
    assert_array_equal(rows, expected, strict=True)
    assert_array_equal(rows[[-1, 7]], expected[[-1, 7]])


def test_random_reads_of_parquet_parse_its_footer_once(monkeypatch):
    write_column("x.parquet", fixed_lists(X), row_group_size=3)
    rows, footers, reader = vq.open("x.parquet"), [], pq.ParquetFile
    monkeypatch.setattr(
        pq, "ParquetFile", lambda *given, **named: footers.append(named["metadata"]) or reader(*given, **named)
    )
    assert_array_equal([rows[row] for row in range(299, 0, -10)], X[::-10])
    assert len(footers) == 30
    assert {type(each) for each in footers} == {pq.FileMetaData}
    assert len(set(map(id, footers))) == 1


def test_ragged_vecs_whose_size_adds_up():
    Path("x.fvecs").write_bytes(np.int32([2, 0, 0, 1, 0, 3, 0, 0, 0]).tobytes())
    with pytest.raises(
        hostrt.ArgumentError, match=r"x\.fvecs is ragged or damaged: row 1 has 1 values, but row 0 has 2"
    ):
        vq.open("x.fvecs")[:]


def test_an_unknown_format_and_a_missing_extra(monkeypatch):
    Path("x.csv").write_text("1,2\n")
    with pytest.raises(hostrt.ArgumentError, match=r"x\.csv is not a \.npy file, and its name ends in none of \.npz"):
        vq.open("x.csv")
    monkeypatch.setitem(sys.modules, "hostrt.data.formats.parquet", None)
    with pytest.raises(hostrt.Error, match="needs hostrt's parquet extra"):
        vq.open(written("x.parquet"))

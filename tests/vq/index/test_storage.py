"""Adding and removing rows, and an index in a file or larger than its device."""

import copy
import dataclasses
import itertools
import linecache
import pickle
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import dask.array as da
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import hostrt
from hostrt import vq
from hostrt.vq.index import columns
from tests.vq.index.support import DIM, assert_exact, assert_range, assert_same, clustered, shrink

ROWS, QUERIES = clustered(3000), clustered(12, seed=1)
CENTERS = ROWS[:24]


@cache
def built_on(_):
    """In two segments, with some rows removed."""
    index = vq.Index(CENTERS)
    index.add(ROWS[:2500])
    index.add(ROWS[2500:])
    index.remove(np.arange(0, 3000, 31))
    return index


@pytest.fixture
def index(dev):
    return copy.copy(built_on(dev))


def state_of(index):
    return index.ids, index.reconstruct(index.ids), index.list_sizes, index.next_id


def test_any_history_gives_what_one_batch_does(dev):
    rng, index, held = np.random.default_rng(0), vq.Index(CENTERS), {}
    pool = np.r_[rng.integers(-(2**63), 2**63, 1498), -(2**63), 2**63 - 1]
    for size in (700, 1, 3, 90, 90, 90, 300, 2):
        ids, rows = rng.permutation(np.setdiff1d(pool, np.int64(list(held))))[:size], rng.integers(3000, size=size)
        index.add(ROWS[rows], ids)
        held |= dict(zip(ids.tolist(), rows, strict=True))
        gone = rng.choice(pool, size // 2)
        assert index.remove(gone) == sum(held.pop(each, None) is not None for each in gone.tolist())
        assert len(index) == len(held) == index.list_sizes.sum()
    (fresh := vq.Index(CENTERS)).add(ROWS[list(held.values())], list(held))
    assert_same(state_of(index)[:3], state_of(fresh)[:3])
    assert_same(assert_exact(index, QUERIES, 20, probes=6), fresh.search(QUERIES, 20, probes=6))
    assert index.remove(pool) == len(held)
    assert (index.search(QUERIES, 1)[1] == -1).all()


def test_ids_count_up_and_are_not_used_again(dev):
    index = vq.Index()
    index.add(ROWS[:2], [7, -3])
    assert index.remove(7) == 1
    assert index.add(dev.tensor(ROWS[:2])).tolist() == [8, 9]
    assert index.add(ROWS[:0]).tolist() == []
    assert (7 in index, -3 in index, index.ids.tolist()) == (False, True, [-3, 8, 9])
    index.add(ROWS[:1], [2**63 - 1])
    with pytest.raises(hostrt.ArgumentError, match="would not fit int64"):
        index.add(ROWS[:1])


def test_it_keeps_copies_of_what_it_is_given(dev):
    rows, ids, index = dev.tensor(ROWS[:9]), np.arange(9), vq.Index()
    index.add(rows, ids)[:] = 50
    rows[:], ids[:] = 0, 70
    assert_array_equal(index.reconstruct(np.arange(9)), ROWS[:9])


def test_small_batches_leave_the_other_rows_where_they_are(index):
    largest = index._contents.segments[0].stored
    for first in range(0, 160, 10):
        index.add(ROWS[first : first + 10])
        index.remove(np.arange(first, first + 5))
    assert len(index._contents.segments) <= 5
    assert index._contents.segments[0].stored is largest


def test_removal_gives_memory_back(index):
    for first in range(0, 2700, 270):
        index.remove(np.arange(first, first + 270))
        assert index.nbytes < index.device_bytes < 1.3 * index.nbytes + 2 * CENTERS.nbytes + 1024


def test_float16(dev):
    index = vq.Index()
    index.add(ROWS[:50].astype(np.float16))
    assert (index.dtype, index.row_bytes) == (np.float16, 2 * DIM)
    with pytest.raises(hostrt.ArgumentError, match="rows must be float16"):
        index.add(ROWS[:5])
    (index := vq.Index(dtype="float16")).add(ROWS[:50])
    assert_array_equal(index.reconstruct(index.ids), ROWS[:50].astype(np.float16))
    with pytest.raises(hostrt.ArgumentError, match="row 1 holds a value beyond the range of float16"):
        index.add(ROWS[:2] * np.float32([[1], [1e6]]))


def test_rows_that_float16_would_turn_into_zeros_are_refused(dev):
    one_tiny = ROWS[:3] * np.float32([[1], [1e-9], [0]])
    for metric, rows in (("l2", ROWS[:50] * 1e-9), ("cosine", one_tiny)):
        with pytest.raises(hostrt.ArgumentError, match=r"row \d is too small for float16"):
            vq.Index(metric=metric, dtype="float16").add(rows)
    index = vq.Index(dtype="float16")
    for rows in (one_tiny, one_tiny[1:2], np.float16(ROWS[:50] * 1e-7)):
        assert_array_equal(index.reconstruct(index.add(rows)), rows.astype(np.float16))


@pytest.mark.parametrize(
    ("rows", "ids", "words"),
    [
        (np.where(np.arange(3000)[:, None] == 2900, np.nan, ROWS), None, "row 2900 holds NaN or inf"),
        (np.full((1, DIM), np.inf), None, "row 0 holds NaN or inf"),
        (ROWS[:, 1:], None, r"rows must have shape \(rows, 52\), got \(3000, 51\)"),
        (ROWS[0], None, "rows must have shape"),
        (ROWS[:3], [9000, 9001, 9000], "9000 is repeated"),
        (ROWS[:2], [9000, 2501], "the id 2501 is already in the index"),
        (ROWS[:2], [9000], r"ids must have shape \(2,\)"),
        (ROWS[:1], [-1], "must not hold -1"),
        (ROWS[:1], [9000.0], "must be integers"),
        (ROWS[:1], [2**63], "must fit int64"),
        (ROWS[:1], [2**70], f"must fit int64, got {2**70}"),
    ],
)
def test_a_batch_that_is_refused_changes_nothing(index, dev, monkeypatch, rows, ids, words):
    before = state_of(index)
    shrink(monkeypatch, dev, 2**22)
    with pytest.raises(hostrt.ArgumentError, match=words):
        index.add(rows, ids)
    assert_same(state_of(index), before)


def test_a_first_batch_that_is_refused_trains_nothing(dev):
    index = vq.Index(CENTERS)
    with pytest.raises(hostrt.ArgumentError, match="row 3 holds NaN"):
        index.add(np.where(np.arange(9)[:, None] == 3, np.nan, ROWS[:9]))
    assert (index.is_trained, index.dim, len(index)) == (False, None, 0)


def test_ctrl_c_leaves_it_as_before_or_after(index):
    def interrupted(change, lines):
        def trace(frame, event, _):
            # Unlike a signal, a trace could raise just before a block's exit, and so leave its lock held.
            is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
            if event == "line" and not is_with and not next(countdown, 0):
                raise KeyboardInterrupt
            return trace if "vq/index" in frame.f_code.co_filename.replace("\\", "/") else None

        own, countdown = copy.copy(index), iter(range(lines, 0, -1))
        sys.settrace(trace)
        try:
            change(own)
        except KeyboardInterrupt:
            return own
        finally:
            sys.settrace(None)

    for change in (lambda own: own.add(ROWS[:300]), lambda own: own.remove(np.arange(2400, 2700))):
        change(after := copy.copy(index))
        cut = list(itertools.takewhile(bool, (interrupted(change, lines) for lines in itertools.count(1, 23))))
        assert len(cut) > 3
        for own in cut:
            assert_same(state_of(own), state_of(index if len(own) == len(index) else after))


def test_threads_search_while_others_add(index, dev):
    far, is_done = QUERIES[:1] + 1000, threading.Event()

    def search():
        counts = set()
        while not is_done.is_set():
            counts.add(int((index.search(far, 100, probes=24)[0] < 1).sum()))
        return counts

    with ThreadPoolExecutor() as pool:
        searches = [pool.submit(search) for _ in range(2)]
        try:
            added = list(pool.map(index.add, [np.repeat(far, 10, axis=0)] * 6))
        finally:
            is_done.set()
    assert all(each.result() <= set(range(0, 61, 10)) for each in searches)
    assert sorted(np.concatenate(added)) == list(range(3000, 3060))


def test_a_file_holds_it_all(index, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "TRANSFER_BYTES", 5000)
    monkeypatch.setattr("hostrt.vq.index.file.TRANSFER_BYTES", 40_000)
    index.save(path := tmp_path / "index.safetensors")
    stored = safetensors.numpy.load_file(path)
    assert_array_equal(stored["codes"], ROWS[stored["ids"]])
    assert_array_equal(np.repeat(np.arange(24), np.diff(stored["offsets"])), index.list_of(stored["ids"]))
    for other in (loaded := vq.load(path), pickle.loads(pickle.dumps(index))):
        assert (type(other), repr(other), other.default_probes()) == (vq.Index, repr(index), index.default_probes())
        assert_same(state_of(other), state_of(index))
        assert_same(other.search(QUERIES, 5), index.search(QUERIES, 5))
    reader = vq.load(path)
    loaded.add(ROWS[:40])
    loaded.remove([1, 2])
    loaded.save(path)
    assert_same(state_of(vq.load(path)), state_of(loaded))
    assert_same(reader.search(QUERIES, 5), index.search(QUERIES, 5))


def test_an_index_with_no_rows_is_saved_too(dev, tmp_path):
    for index in (vq.Index(9, vq.ScalarQuantizer(3), "dot", 5), vq.Index(CENTERS, dtype="f16").fit(ROWS)):
        index.save(tmp_path / "index")
        loaded = vq.load(tmp_path / "index")
        assert (repr(loaded), loaded.random_state) == (repr(index), index.random_state)
        assert_array_equal(loaded.centers, index.centers)


def test_a_removed_row_is_not_in_the_file(dev, tmp_path):
    (index := vq.Index(CENTERS)).add(ROWS[100:200])
    index.remove(3)
    index.save(tmp_path / "index")
    assert [ROWS[row].tobytes() in (tmp_path / "index").read_bytes() for row in (102, 103)] == [True, False]


def test_a_damaged_file_is_refused(index, tmp_path):
    index.save(path := tmp_path / "index")
    whole = path.read_bytes()
    places = [*range(0, 1200, 7), *range(1200, len(whole), 50_021), len(whole) - 1]
    for data in (
        whole[:-1],
        whole + b"\0",
        *(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places[::4]),
    ):
        path.write_bytes(data)
        with pytest.raises(hostrt.ArgumentError, match=r"cannot read .*index as a hostrt codebook or index"):
            vq.load(path)
    path.write_bytes(whole.replace(rb"\"version\": 1", rb"\"version\": 9"))
    with pytest.raises(hostrt.ArgumentError, match="upgrade hostrt"):
        vq.load(path)
    path.write_bytes(whole)
    loaded = vq.load(path)
    path.write_bytes(whole[::-1])
    with pytest.raises(hostrt.ArgumentError, match="was changed in place"):
        loaded.search(QUERIES, 1)


def test_larger_than_the_device(index, dev, tmp_path, monkeypatch, capsys):
    found = index.search(QUERIES, 9, probes=4), index.range_search(QUERIES, 80, probes=4)
    index.save(tmp_path / "index")
    np.save(tmp_path / "rows.npy", ROWS)
    shrink(monkeypatch, dev, 600_000)
    others = [vq.load(tmp_path / "index")]
    for rows in (vq.open(tmp_path / "rows.npy"), da.from_array(ROWS, (700, 30))):
        others.append(other := vq.Index(CENTERS, verbose=True))
        other.add(rows)
        other.remove(np.arange(0, 3000, 31))
        assert "3000/3000" in capsys.readouterr().err
    for other in others[::2]:
        assert_same(other.search(QUERIES, 9, probes=4), found[0])
        held = [each.stored.nbytes for each in other._contents.latest.segments if each.stored.is_on(dev)]
        assert len(held) > 1
        assert sum(held) <= 300_000
    assert_same(others[1].range_search(QUERIES, 80, probes=4), found[1])
    others[0].remove(np.arange(0, 3000, 3))
    assert_range(others[0], QUERIES[:2], 200, probes=9, allow=np.arange(0, 3000, 2))


def test_larger_than_a_buffer(dev, monkeypatch):
    monkeypatch.setattr(dev, "info", dataclasses.replace(dev.info, max_buffer_bytes=2**16))
    (index := vq.Index(CENTERS)).add(ROWS[:500])
    assert_exact(index, QUERIES, 5, probes=index.default_probes())


def test_segments_on_disk_share_files(dev, monkeypatch):
    files, index, make = [], vq.Index(), tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: files.append(make()) or files[-1])
    shrink(monkeypatch, dev, 200_000)
    index.add(ROWS[:1000])
    assert_array_equal(index.reconstruct(index.ids), ROWS[:1000])
    assert [each.closed for each in files] == [False]
    index.remove(index.ids)
    assert files[0].closed


def test_only_the_probed_lists_are_read(index, dev, tmp_path, monkeypatch):
    index.save(tmp_path / "index")
    shrink(monkeypatch, dev, 2**20)
    monkeypatch.setattr("hostrt.vq.index.contents.RESIDENT_SHARE", 0)
    loaded, counts, read = vq.load(tmp_path / "index"), [], columns.OpenFile.read
    monkeypatch.setattr(columns.OpenFile, "read", lambda *given: counts.append(given[2]) or read(*given))
    assert loaded.search(ROWS[5], 1, probes=1)[1] == 5
    assert sum(counts) == index.list_sizes[5] * (4 * DIM + 8)


@pytest.mark.contract
def test_it_outlives_its_device(dev, backend):
    with hostrt.Device(backend) as other:
        (index := vq.Index()).add(other.tensor(ROWS[:100]))
    assert index.search(dev.tensor(ROWS[7]), 1)[1].tolist() == [7]

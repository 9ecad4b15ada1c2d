"""A file that changes under lazy rows gives an error, and leaves what was read from it as it was."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import vq
from hostrt.data import lazy
from hostrt.data.formats.file import Items
from tests.data.files import WRITERS
from tests.vq.samples import noise

X = noise(300, 6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1000)


@pytest.mark.parametrize("name", WRITERS)
def test_what_was_read_is_the_callers_own(name):
    WRITERS[name](Path(name), X)
    rows = vq.open(name)
    rows[:3][:] = 0
    parts = [rows[:3], rows[:], rows[:200, 1:], rows[..., 0], next(rows.blocks()), next(iter(rows)), np.asarray(rows)]
    pickled = pickle.dumps(rows)
    WRITERS[name](Path(name), -X)
    for part, expected in zip(parts, [X[:3], X, X[:200, 1:], X[:, 0], X[:41], X[0], X], strict=True):
        assert_array_equal(part, expected)
    for stale in (rows, pickle.loads(pickled)):
        with pytest.raises(hostrt.ArgumentError, match=f"{name} has changed since it was opened"):
            stale[0]


def test_a_change_that_keeps_the_size_and_the_time_and_a_removal():
    np.save("x.npy", X)
    rows, before = vq.open("x.npy"), os.stat("x.npy")
    np.save("x.npy", -X)
    os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(hostrt.ArgumentError, match="has changed"):
        rows[0]
    os.remove("x.npy")
    with pytest.raises(hostrt.ArgumentError, match="no longer there"):
        rows[0]


@pytest.mark.parametrize("replacement", [-X, X[:1]])
def test_a_change_in_the_middle_of_a_read(replacement, monkeypatch):
    np.save("x.npy", X)
    rows, read = vq.open("x.npy"), Items.read
    monkeypatch.setattr(Items, "read", lambda *arguments: np.save("x.npy", replacement) or read(*arguments))
    with pytest.raises(hostrt.ArgumentError, match="has changed"):
        rows[:]


def test_rows_can_be_saved_over_their_own_file():
    np.save("x.npy", X)
    np.save("x.npy", vq.open("x.npy")[:200])
    np.save("x.npy", vq.open("x.npy").astype(np.float64))
    assert_array_equal(np.load("x.npy"), X[:200].astype(np.float64), strict=True)
    np.savez("x.npz", x=X)
    np.savez_compressed("x.npz", y=vq.open("x.npz"))
    assert_array_equal(np.concatenate([vq.open("x.npz", "y")] * 2), np.r_[X, X])

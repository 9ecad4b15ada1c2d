"""The cache on disk stays within its limit."""

import os

import numpy as np
import pytest

import hostrt
from hostrt import cache

ENTRY_BYTES = 2**16


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HOSTRT_CACHE", str(tmp_path / "cache"))


def write(digest, age=0):
    (path := cache.entry("registries", digest)).mkdir(parents=True)
    (path / "kernel.spv").write_bytes(bytes(ENTRY_BYTES))
    if age:
        os.utime(path, (10**9 - age, 10**9 - age))
    cache.trim(path)
    return path


def test_a_folder_stays_within_the_limit(monkeypatch):
    monkeypatch.setattr(cache, "MAX_FOLDER_BYTES", 40 * ENTRY_BYTES)
    for digest in np.random.default_rng(0).integers(256, size=(80, 16), dtype=np.uint8):
        newest = write(digest.tobytes().hex())
        assert newest.exists()
    assert 20 <= len(os.listdir(newest.parent)) <= 40


def test_what_was_used_longest_ago_goes_first_and_other_files_stay(monkeypatch):
    monkeypatch.setattr(cache, "MAX_FOLDER_BYTES", 16 * 4 * ENTRY_BYTES)
    used, oldest, old = (write(f"a{age}" * 12, age) for age in (3, 2, 1))
    (mine := old.with_name("a file of the user's")).write_bytes(bytes(9 * ENTRY_BYTES))
    os.utime(mine, (0, 0))
    cache.entry("registries", used.name)
    new = write("a0" * 12)
    assert set(oldest.parent.iterdir()) == {used, old, new, mine}


@pytest.mark.parametrize("kind", ["registries", "functions"])
def test_compiling_makes_room(monkeypatch, tmp_path, kind):
    monkeypatch.setattr(cache, "MAX_FOLDER_BYTES", 100)
    for stale in (stale_entries := [cache.entry(kind, digit * 24) for digit in "0123456789abcdef"]):
        stale.mkdir(parents=True)
    if kind == "functions":
        hostrt.function("float twice(float x) { return 2 * x; }")
    else:
        (path := tmp_path / "idle.slang").write_text('[shader("compute")] [numthreads(1, 1, 1)] void idle() {}')
        hostrt.compile(path)
    written = set(stale.parent.iterdir()) - set(stale_entries)
    assert written
    assert {each.name[0] for each in stale_entries if not each.exists()} == {each.name[0] for each in written}

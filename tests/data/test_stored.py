"""Pickled rows and files of codes that a release wrote. The pickles name their files by relative paths."""

import os
import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hostrt import vq
from hostrt.cli import main
from tests.environments import ROOT

STORED = ROOT / "tests" / "stored"
X = np.arange(48, dtype=np.float32).reshape(12, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("data_e141512", "data_version_1"):
        shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))


@pytest.mark.parametrize("name", ["rows.pickle", "rows_version_1.pickle"])
def test_pickled_rows_open_and_are_pickled_under_one_public_name(name):
    every = pickle.loads(Path(name).read_bytes())
    assert [rows.dtype for rows in every] == [np.float32] * 8 + [np.float64]
    again = pickle.dumps(every)
    for rows in every + pickle.loads(again):
        assert_array_equal(rows, X)
        assert_array_equal(rows[[11, 2]], X[[11, 2]])
    assert {text for _, text, _ in pickletools.genops(again) if str(text).startswith("hostrt")} == {"hostrt.data"}


def test_an_old_pickle_opens_before_hostrt_is_imported():
    program = "import pickle; assert [rows[11, 3] for rows in pickle.load(open('rows.pickle', 'rb'))] == [47] * 9"
    assert subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == 0


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "parquet"])
def test_stored_codes_decode(suffix):
    for name in ["codes"] + ["named"] * (suffix != "npy"):
        assert_array_equal(vq.load("model.safetensors").decode(vq.open(f"{name}.{suffix}")), X)
    assert main(["vq", "decode", "model.safetensors", f"{name}.{suffix}", "-o", "out.npy"]) == 0
    assert_array_equal(np.load("out.npy"), X)

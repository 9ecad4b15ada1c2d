"""The files and pickles of each version of the index's format open whole."""

import json
import pickle

import pytest
from numpy.testing import assert_allclose

from hostrt import vq
from tests.environments import ROOT

FIRST = ROOT / "tests" / "stored" / "index_version_1"
EXPECTED = json.loads((FIRST / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_the_first_version(dev, name):
    expected = EXPECTED[name]
    for index in (vq.load(FIRST / f"{name}.safetensors"), pickle.loads((FIRST / "indexes.pickle").read_bytes())[name]):
        assert (repr(index), index.next_id) == (expected["repr"], expected["next_id"])
        assert (index.default_probes(), index.list_sizes.tolist()) == (expected["probes"], expected["sizes"])
        assert index.ids[::6].tolist() == expected["ids"]
        assert_allclose(index.reconstruct(expected["ids"]), expected["rows"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name != "offset")) for name in EXPECTED]
)
def test_a_search_of_the_first_version(dev, name):
    distances, ids = vq.load(FIRST / f"{name}.safetensors").search(EXPECTED[name]["queries"], 4)
    assert ids.tolist() == EXPECTED[name]["found"]
    assert_allclose(distances, EXPECTED[name]["distances"], rtol=1e-5, atol=1e-6)

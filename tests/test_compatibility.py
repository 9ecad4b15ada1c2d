"""Programs written against a release keep working. `python -m tests.surface` made the stored files."""

import json
import pickle

import numpy as np
import pytest

from tests import surface
from tests.environments import ROOT

STORED = ROOT / "tests" / "stored"
RELEASES = [pytest.param(json.loads(path.read_text()), id=path.stem) for path in sorted(STORED.glob("surface_*.json"))]


@pytest.mark.parametrize("release", RELEASES)
def test_signatures_only_gain_optional_parameters(release):
    current = surface.names(is_member=None)  # which may now be inherited from a library
    assert len(release["names"]) > 150
    assert release["names"].keys() - current.keys() == set()
    for name, old in release["names"].items():
        if old is not None:
            new, by_position = current[name], [each for each in old if each[1].startswith("POSITIONAL")]
            assert new[: len(by_position)] == by_position, name
            assert [each for each in old if each not in new] == [], name
            assert [each for each in new if each not in old and each[2] is None and "VAR" not in each[1]] == [], name


@pytest.mark.parametrize("release", RELEASES)
def test_commands_keep_their_flags(release):
    current = surface.flags()
    assert "--no-compile" in release["flags"]["hostrt bench"]
    for command, old in release["flags"].items():
        assert set(old) <= set(current[command]), command


@pytest.mark.parametrize("release", RELEASES)
def test_stable_kernels_keep_their_arguments(release):
    assert len(release["kernels"]) >= 3
    assert release["kernels"].items() <= surface.kernels().items()


def test_pickled_models_of_the_first_release_load(dev):
    x, models, encoded, statistics = pickle.loads((STORED / "models_092f308.pickle").read_bytes())
    assert [type(each).__name__ for each in models] == ["KMeans", "Codebook", "ProductQuantizer", "ResidualQuantizer"]
    assert [model.encode(np.float32(x)).tolist() for model in models] == encoded
    assert (statistics + statistics).counts.sum() == 2 * len(x)


def test_lazy_labels_in_a_pickle_of_the_first_release_load(dev):
    """The functions that their Dask graph names. A stored graph would depend on Dask's version."""
    call, labels = (pickle.loads(f"chostrt.vq.cluster\n{name}\n.".encode()) for name in ("_call", "_labels"))
    assert call(labels, np.float32([[0], [4]]), None, np.float64([[3], [1]])).tolist() == [1, 0]

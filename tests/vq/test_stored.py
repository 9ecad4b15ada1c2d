"""Files and pickles of earlier releases open whole. Each release wrote its own samples and their expected values."""

import json
import pickle
import pickletools
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.exceptions

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from tests.environments import ROOT

STORED = ROOT / "tests" / "stored"
SECOND = STORED / "vq_e141512"
EXPECTED = json.loads((SECOND / "expected.json").read_text())
pytestmark = [
    pytest.mark.usefixtures("dev"),
    pytest.mark.filterwarnings("ignore:X does not have valid"),
]


def unpickled(name):
    return pickle.loads((SECOND / f"{name}.pickle").read_bytes())


def modules_in(value):
    strings = {each for _, each, _ in pickletools.genops(pickle.dumps(value)) if isinstance(each, str)}
    return {each for each in strings if each.startswith("hostrt.")}


@pytest.mark.parametrize("source", ["file", "pickle", "new pickle"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_fitted_model_of_the_second_release(name, source):
    model = vq.load(SECOND / f"{name}.safetensors") if source == "file" else unpickled("fitted")[name]
    model, expected = pickle.loads(pickle.dumps(model)) if source == "new pickle" else model, EXPECTED[name]
    assert repr(model) == expected["repr"] or isinstance(model.random_state, np.random.RandomState)
    for key, value in expected["attributes"].items():
        assert (source, key) == ("file", "labels_") or np.asarray(getattr(model, key)).tolist() == value
    assert model.encode(expected["rows"]).tolist() == expected["indices"]
    assert_matches(model.decode(expected["indices"]), expected["decoded"], rtol=0, atol=1e-6)
    if "state" in expected:
        assert {key: value.tolist() for key, value in model.state_dict().items()} == expected["state"]
        model.update(np.float32(expected["rows"]))
        assert_matches(model.codes, expected["next_codes"])


def test_unfitted_models_of_the_second_release():
    models = [*unpickled("unfitted"), vq.load(SECOND / "codebook_blank.safetensors")]
    blank = vq.Codebook(3, 2, decay=0.5)
    made = [vq.KMeans(3, metric="cosine"), blank, vq.ProductQuantizer(2, 3), vq.ResidualQuantizer(2, 3, tol=0.5), blank]
    assert list(map(repr, models)) == list(map(repr, made))
    for model in models:
        with pytest.raises(vq.NotFittedError):
            model.encode([[0, 0]])


def test_results_of_the_second_release():
    statistics, summary, errors, functions = unpickled("results").values()
    assert (type(statistics), type(summary)) == (vq.Statistics, vq.BatchSummary)
    assert (statistics.counts.tolist(), statistics.sums.tolist()) == ([1, 2], [[0, 1], [6, 8]])
    (codebook := vq.Codebook(3, 2)).apply(summary)
    assert codebook.codes.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert all(map(isinstance, errors, (sklearn.exceptions.NotFittedError, vq.NotFittedError, TypeError)))
    assert functions == [getattr(vq, each.__name__) for each in functions]


def test_lazy_labels_of_the_second_release():
    """A stored graph opens only with the Dask that wrote it, so the functions that it names are called too."""
    call, labels = (pickle.loads(f"chostrt.vq.data.distributed\n{name}\n.".encode()) for name in ("_call", "_labels"))
    assert call(labels, lambda rows: vq.assign(rows, np.float32([[0], [4]])), None, np.float32([[3]])).tolist() == [1]
    for path in SECOND.glob(f"dask_{dask.__version__}.pickle"):
        for model, expected in unpickled(path.stem):
            assert model.labels_.compute().tolist() == expected


def test_new_pickles_name_only_the_public_package():
    lazy = vq.KMeans(3, random_state=0).fit(da.from_array(np.array(EXPECTED["kmeans_offset"]["rows"]), chunks=(12, -1)))
    assert modules_in([lazy, *map(unpickled, ("fitted", "unfitted", "results"))]) == {"hostrt.vq"}


def test_a_pickle_of_a_later_version_is_refused():
    with pytest.raises(hostrt.ArgumentError, match=r"pickle of a KMeans has format version 99.*upgrade hostrt"):
        vq.KMeans().__setstate__({"version": 99})


def test_old_pickles_open_in_a_process_that_has_not_imported_hostrt():
    paths = [STORED / "models_092f308.pickle", SECOND / "fitted.pickle", SECOND / "results.pickle"]
    script = "import pickle, sys; print([len(pickle.load(open(each, 'rb'))) for each in sys.argv[1:]])"
    assert subprocess.check_output([sys.executable, "-c", script, *paths], cwd=ROOT, text=True) == "[4, 13, 4]\n"


def test_pickled_models_of_the_first_release_load(dev):
    x, models, encoded, statistics = pickle.loads((STORED / "models_092f308.pickle").read_bytes())
    assert [type(each).__name__ for each in models] == ["KMeans", "Codebook", "ProductQuantizer", "ResidualQuantizer"]
    assert [model.encode(np.float32(x)).tolist() for model in models] == encoded
    assert (statistics + statistics).counts.sum() == 2 * len(x)


def test_lazy_labels_in_a_pickle_of_the_first_release_load(dev):
    """The functions that their Dask graph names. A stored graph would depend on Dask's version."""
    call, labels = (pickle.loads(f"chostrt.vq.cluster\n{name}\n.".encode()) for name in ("_call", "_labels"))
    assert call(labels, np.float32([[0], [4]]), None, np.float64([[3], [1]])).tolist() == [1, 0]

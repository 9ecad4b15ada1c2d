"""`KMeans` and the quantizers as scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from tests.environments import run_script
from tests.vq.samples import blobs, noise

FRAME = pd.DataFrame({"a": [0.0, 0, 9, 9], "b": [9.0, 9, 0, 0]})
ESTIMATORS = [vq.KMeans(2, random_state=0), vq.ProductQuantizer(2, 2), vq.ResidualQuantizer(np.int64(2), 2)]
ESTIMATORS += [vq.ScalarQuantizer(random_state=0)]
# scikit-learn's own KMeans fails this too: a weight of two and a repeated row draw different seeds.
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": "the seeding is random"}


@estimator_checks.parametrize_with_checks(
    [vq.KMeans(2, n_init=2, max_iter=5)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:X has feature names")
@pytest.mark.parametrize(
    "name",
    [
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "global_output_transform_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
    ],
)
def test_the_checks_of_data_frames_and_outputs(name):
    getattr(estimator_checks, f"check_{name}")("KMeans", vq.KMeans(2, max_iter=5))


def test_pipelines_and_searches(dev):
    x = blobs(120)[0]
    model = vq.KMeans(2, random_state=0)
    assert clone(model).get_params() == model.get_params()
    assert repr(model) == "KMeans(n_clusters=2, random_state=0)"
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 6]}, cv=2).fit(x)
    assert search.best_params_ == {"kmeans__n_clusters": 6}
    assert_matches(pickle.loads(pickle.dumps(search)).predict(x), search.best_estimator_[-1].labels_)
    assert pipeline.fit_transform(x).shape == (120, 2)
    assert list(pipeline.get_feature_names_out()) == ["kmeans0", "kmeans1"]
    assert_matches(pipeline.fit_predict(x), model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_reordered_columns_are_refused_even_after_saving(estimator, tmp_path):
    model = clone(estimator).fit(FRAME)
    model.save(tmp_path / "model")
    for each in (model, vq.load(tmp_path / "model")):
        assert (each.feature_names_in_.tolist(), each.n_features_in_) == (["a", "b"], 2)
        assert_matches(each.decode(each.encode(FRAME)), FRAME.to_numpy(), rtol=0, atol=0.02 * hasattr(each, "bits"))
        with pytest.raises(hostrt.ArgumentError, match="same order"):
            each.encode(FRAME[["b", "a"]])
    assert not hasattr(model.fit(noise(9, 2)), "feature_names_in_")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("error", [NotFittedError, vq.NotFittedError])
def test_not_fitted_is_the_error_of_both(estimator, error):
    with pytest.raises(error, match="call fit first"):
        estimator.encode([[1.0, 2.0]])


def test_a_quantizer_follows_set_params_only_at_its_next_fit():
    model = vq.ProductQuantizer(2, 3, max_iter=2).fit(x := noise(20, 4)).set_params(num_subspaces=4, num_codes=2)
    assert model.decode(model.encode(x)).shape == (20, 4)
    assert model.fit(x).codebooks_.shape == (4, 2, 1)
    with pytest.raises(hostrt.ArgumentError, match="num_subspaces must be an integer"):
        model.set_params(num_subspaces=0).fit(x)


def test_plain_use_loads_neither_scikit_learn_nor_dask(tmp_path):
    run_script(f"""
        import pickle, sys
        import pandas as pd, pytest
        from hostrt import ArgumentError, vq

        frame = pd.DataFrame({{"a": [1.0, 3.0]}})
        for x in (frame.to_numpy(), pd.DataFrame(frame.to_numpy()), frame):
            model = pickle.loads(pickle.dumps(vq.KMeans(1).fit(x)))
            assert (model.transform(x).tolist(), model.score(x)) == ([[1], [1]], -2)
        model.save({str(tmp_path / "codes")!r})
        assert vq.load({str(tmp_path / "codes")!r}).feature_names_in_.tolist() == ["a"]
        with pytest.raises(vq.NotFittedError, match="call fit first"):
            vq.ProductQuantizer(1, 2).n_features_in_
        with pytest.raises(ArgumentError, match="must have shape"):
            vq.KMeans(1).fit(frame.to_numpy()[:, 0])
        assert not {{"sklearn", "dask"}} & sys.modules.keys()
        assert model.set_output(transform="pandas").transform(frame).columns.tolist() == ["kmeans0"]
    """)


def test_estimators_that_are_older_than_the_import_of_scikit_learn_become_its_own():
    run_script("""
        import importlib.util
        import pytest
        from hostrt import vq

        class Doubled(vq.KMeans):
            def transform(self, X):
                return 2 * super().transform(X)

        model, quantizer = Doubled(1, init=[[0]]).fit([[1.0], [3.0]]), vq.ProductQuantizer(1, 2)
        assert importlib.util.find_spec("sklearn")
        from sklearn import base, config_context, exceptions

        assert all(isinstance(model, each) for each in (base.ClusterMixin, base.TransformerMixin, base.BaseEstimator))
        assert isinstance(quantizer, base.BaseEstimator) and base.is_clusterer(model)
        with config_context(transform_output="pandas", enable_metadata_routing=True):
            assert model.transform([[5.0]]).to_dict("list") == {"doubled0": [6]}
            assert quantizer.set_fit_request(sample_weight=True) is quantizer
        with pytest.raises(exceptions.NotFittedError):
            quantizer.encode([[1.0]])
    """)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [vq.KMeans(2), vq.ProductQuantizer(1, 2)], ids=["kmeans", "product"])
def test_a_refused_fit_names_its_own_cause(model):
    with pytest.raises(hostrt.ArgumentError, match=r"must hold real numbers.*NAType"):
        model.fit(pd.DataFrame({"a": [1, None, 3], "b": [1, 2, 3]}, dtype="Float64"))


def test_a_refused_fit_does_not_blame_the_columns_of_the_last(dev):
    with pytest.raises(hostrt.ArgumentError, match=r"sample_weight must have shape \(20,\), got \(1,\)$"):
        vq.KMeans(2).fit(noise(20, 3)).fit(noise(20, 4), sample_weight=[1])


@pytest.mark.parametrize("names", [[0, "a", 1], ["a", "a", "b"]], ids=["mixed", "repeated"])
def test_columns_without_distinct_names_go_by_position(dev, names):
    frame = pd.DataFrame(noise(20, 3), columns=names)
    model = vq.KMeans(2, random_state=0).fit(frame.set_axis(list("xyz"), axis=1))
    with pytest.raises(hostrt.ArgumentError, match="names"):
        model.predict(frame)
    assert_matches(model.fit(frame).predict(frame), model.labels_)
    with pytest.raises(hostrt.ArgumentError, match="the columns must be in the order of the fit"):
        model.predict(frame.iloc[:, ::-1])

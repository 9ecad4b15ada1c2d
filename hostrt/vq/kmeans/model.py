"""k-means, as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, integer
from hostrt.vq.arguments import MAX_CODES, check_codebook_shape, checked_codes, checked_metric, reals
from hostrt.vq.estimator import Estimator, check_columns, checked_data, draw_seeds, fitted, in_both_words, storable
from hostrt.vq.kmeans.clustering import fit_data, labels_of, measure
from hostrt.vq.kmeans.costs import check_finite
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.model import stored_array
from hostrt.vq.nearest.distances import all_distances
from hostrt.vq.rows import apply_to_rows, decode_with, encode_with

MAX_STARTS = 2**16
# What a file's header says for `init` if that is an array.
_GIVEN = "array"
# The arrays of a file that centers which a user set come without.
_OF_A_FIT = {"inertia": ("inertia_", np.float64), "iterations": ("n_iter_", np.int64)}


@dataclass(eq=False, repr=False)
class KMeans(Estimator):
    """k-means clustering on the device, by Lloyd's iterations, as a scikit-learn estimator.

    - `n_clusters` is at most the number of rows. An empty cluster is refilled from the rows that are farthest from any
      center. If too few rows differ, some clusters stay empty, with a warning.
    - `init` is "k-means++", which runs in parallel as k-means|| does, or "random" rows, or an array of centers.
    - The best of `n_init` fits is kept. "auto" is 10 for "random", and otherwise 1.
    - A fit ends after `max_iter` iterations, or once the centers' squared shifts add up to at most `tol` times the mean
      variance of the columns.
    - `random_state` is an integer or a NumPy generator. The same one gives the same bits on the same device.
    - `verbose` shows progress bars.
    - With `metric="cosine"` only the rows' directions count, the centers have length 1, and distances are 1 - cos.

    X may be an array of any real dtype, a memory map, a Tensor or a Dask array. `fit`, `fit_predict` and
    `fit_transform` also take a list of matrices, as shards of one data set. A data frame is refused if its columns
    differ from those of the fit. Columns whose labels are not distinct strings go by position, and are refused if they
    come in another order.

    scikit-learn is slow to import, so hostrt does not import it to fit, predict, transform, save or load. This class
    and the quantizers become subclasses of its `BaseEstimator` and mixins when your program imports it, before or after
    a model was made. Calling one of its methods, such as `get_params` or `set_output`, imports it too, and so does a
    data frame whose columns differ from those of the fit.
    """

    __module__, _KIND = "hostrt.vq", "KMeans"
    _MIXINS = ("ClassNamePrefixFeaturesOutMixin", "TransformerMixin", "ClusterMixin")

    # scikit-learn's `clone` needs these stored as they came, so `fit` is what checks them.
    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = 1
    max_iter: int = 300
    tol: float = 1e-4
    verbose: bool | int = False
    random_state: Any = None
    metric: str = "l2"

    @classmethod
    def from_centers(cls, centers: Any, **options: Any) -> Self:
        """A fitted model with a copy of these centers (clusters, D). `options` are the constructor's, as `metric`."""
        codes = checked_codes("KMeans", "centers", centers).copy()
        if not np.isfinite(codes).all():
            raise ArgumentError("KMeans: centers must be finite, got NaN or inf")
        model = cls(len(codes), **options)
        checked_metric("KMeans", model.metric)
        model.cluster_centers_, model.n_features_in_ = codes, codes.shape[1]
        return model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Set `cluster_centers_`, `labels_`, `inertia_`, `n_iter_` and `n_features_in_`. `y` is ignored."""
        clusters = integer("KMeans", "n_clusters", self.n_clusters, 1, MAX_CODES)
        data = checked_data(self, "KMeans", X, sample_weight, "n_clusters", clusters)
        metric, init = checked_metric("KMeans", self.metric), self._checked_init((clusters, data.code_dim))
        runs, needs_seeds = self._runs(init), isinstance(init, str) or self.random_state is not None
        seeds = draw_seeds("KMeans", self.random_state, runs) if needs_seeds else [0]
        options: Any = {"max_iter": self.max_iter, "tol": self.tol, "title": "k-means" if self.verbose else None}
        fit = fit_data("KMeans", data, clusters, seeds, metric=metric, init=init, **options)
        labels = labels_of(data, fit.centers, metric) if fit.labels is None else fit.labels
        check_columns(self, X, reset=True)
        self.cluster_centers_, self.n_features_in_, self.labels_ = fit.centers, data.code_dim, labels
        self.inertia_, self.n_iter_ = fit.inertia * data.weight_scale, fit.iterations
        if (used := np.count_nonzero(fit.sizes)) < clusters:
            message = f"KMeans: only {used} of the {clusters} clusters have rows; X may have too few distinct rows"
            warnings.warn(message, stacklevel=2)
        return self

    def predict(self, X: Any) -> Any:
        """The nearest center of each row. Unlike `encode`, it refuses an array that holds NaN or inf."""
        labels = self._encode(self._matrix(X))
        if isinstance(labels, np.ndarray):
            check_finite("KMeans", labels)
        return labels

    def transform(self, X: Any) -> Any:
        """The Euclidean or cosine distance from each row to each center. It refuses an array that holds NaN or inf."""
        x, centers = self._matrix(X), self._centers()
        function = partial(all_distances, centers=centers, cosine=checked_metric("KMeans", self.metric) == "cosine")
        distances = apply_to_rows("KMeans", function, x, centers.shape[1], (len(centers),), centers.dtype)
        if isinstance(distances, np.ndarray):
            for row in np.flatnonzero(~np.isfinite(distances).all(axis=1)):
                raise ArgumentError(
                    f"KMeans: row {row} of X holds NaN or inf, or its distances overflow {centers.dtype}"
                )
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared or cosine distances to the nearest center."""
        data, metric = TrainingData("KMeans", self._matrix(X), sample_weight), checked_metric("KMeans", self.metric)
        return -measure(data, self._centers(), metric)[0] * data.weight_scale

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def encode(self, x: Any) -> Any:
        """The nearest center of each row of `x` (..., D), or -1 for a row with NaN or inf."""
        fitted(self, "cluster_centers_")
        check_columns(self, x)
        return self._encode(x)

    def decode(self, indices: Any) -> Any:
        """The centers that `indices` name, and zeros for -1."""
        return decode_with("KMeans", self._centers(), indices)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _encode(self, x: Any) -> Any:
        return encode_with("KMeans", self._centers(), checked_metric("KMeans", self.metric), x)

    def _runs(self, init: str | Array) -> int:
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return 10 if isinstance(init, str) and init == "random" else 1
        runs = integer("KMeans", "n_init", self.n_init, 1, MAX_STARTS)
        return runs if isinstance(init, str) else 1

    def _checked_init(self, shape: tuple[int, int]) -> str | Array:
        if isinstance(self.init, str) and self.init in ("k-means++", "random"):
            return self.init
        if isinstance(self.init, str) or callable(self.init):
            raise ArgumentError(f"KMeans: init must be 'k-means++', 'random' or an array of centers, got {self.init!r}")
        centers = checked_codes("KMeans", "init", reals("KMeans", "init", self.init, shape))
        if not np.isfinite(centers).all():
            raise ArgumentError("KMeans: init must be finite, got NaN or inf")
        return centers

    def _centers(self) -> Array:
        return checked_codes("KMeans", "cluster_centers_", fitted(self, "cluster_centers_"))

    def _matrix(self, x: Any) -> Any:
        width = self._centers().shape[1]
        check_columns(self, x)
        with in_both_words(self, x):
            rows = reals("KMeans", "X", x, lazy=True)
            if rows.shape[1:] != (width,):
                raise ArgumentError(
                    f"KMeans: X must have shape (rows, {width}), the features it was fit on, got {rows.shape}"
                )
        return rows

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters, arrays = storable(self), {"codes": self._centers()}
        if not isinstance(self.init, str):
            parameters["init"], arrays["init"] = _GIVEN, checked_codes("KMeans", "init", self.init)
        for name, (attribute, dtype) in _OF_A_FIT.items():
            if hasattr(self, attribute):
                arrays[name] = np.array(getattr(self, attribute), dtype)
        return parameters, arrays

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.cluster_centers_ = stored_array(arrays, "codes", None, (None, None))
        _, self.n_features_in_ = check_codebook_shape("KMeans", "codes", self.cluster_centers_.shape)
        if self.init == _GIVEN:
            self.init = stored_array(arrays, "init", None, (None, None))
        for name, (attribute, dtype) in _OF_A_FIT.items():
            if name in arrays:
                setattr(self, attribute, stored_array(arrays, name, dtype, (), is_finite=False).item())

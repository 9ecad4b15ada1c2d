"""k-means with scikit-learn's conventions."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from hostrt.backends.protocol import submission_work
from hostrt.errors import ArgumentError, suggest
from hostrt.ops.arguments import Array, integer
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32, host_array
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.data.arguments import MAX_CODES, check_codebook_shape, is_dask_array, reals
from hostrt.vq.data.training_data import TrainingData
from hostrt.vq.models.model import Model, NotFittedError, parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows, decode_with
from hostrt.vq.nearest.assign import assign
from hostrt.vq.training import lloyd
from hostrt.vq.training.fitting import INITS, check_enough_rows, draw_seeds, fit_centers, storable

MAX_STARTS = 2**16
# What a file's header says for `init` if that is an array.
_GIVEN = "array"


class KMeans(Model):
    """Greedy k-means++ and Lloyd's iterations on the device, in float32.

    `init` is "k-means++", "random" or the centers themselves. A fit ends after `max_iter` iterations,
    or once the centers' squared shifts add up to at most `tol` times the mean variance of the columns.
    The best of `n_init` fits is kept. The same `random_state` gives the same bits on the same device.
    `verbose` shows progress bars.

    X may be an array of any real dtype, a memory map, a Tensor or a Dask array. `fit` also takes a list
    of matrices, as shards of one data set.
    """

    _KIND = "KMeans"

    cluster_centers_: Array
    labels_: Any
    inertia_: float
    n_iter_: int
    n_features_in_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        # scikit-learn's `clone` needs these stored as they came, so `fit` is what checks them.
        self.n_clusters, self.init, self.n_init, self.max_iter = n_clusters, init, n_init, max_iter
        self.tol, self.verbose, self.random_state = tol, verbose, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Set `cluster_centers_`, `labels_`, `inertia_`, `n_iter_` and `n_features_in_`. `y` is ignored."""
        clusters = integer("KMeans", "n_clusters", self.n_clusters, 1, MAX_CODES)
        data = TrainingData("KMeans", X, sample_weight)
        check_enough_rows("KMeans", "n_clusters", clusters, data.rows)
        shape = clusters, data.code_dim
        init = self._checked_init(shape)
        seeds = draw_seeds("KMeans", self.random_state, self._runs(init))
        shards, title = data.shards(), "k-means" if self.verbose else None
        best = fit_centers("KMeans", shards, shape, seeds, init=init, max_iter=self.max_iter, tol=self.tol, title=title)
        self.labels_ = shards.labels(partial(assign, codebook=best.centers))
        self._take(best.centers, best.inertia * data.weight_scale, best.iterations)
        if best.used < clusters:
            warnings.warn(
                f"KMeans: only {best.used} of the {clusters} clusters have rows; "
                "X may have too few rows that differ in float32",
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> Any:
        """The nearest center of each row. Unlike `encode`, it refuses an array that holds NaN or inf."""
        labels = self.encode(self._matrix(X))
        if isinstance(labels, np.ndarray):
            lloyd.check_finite("KMeans", labels)
        return labels

    def transform(self, X: Any) -> Any:
        """The Euclidean distance from each row to each center. It refuses an array that holds NaN or inf."""
        centers = self._centers()
        function = partial(distances_to, centers=centers)
        distances = apply_to_rows("KMeans", function, self._matrix(X), centers.shape[1], (len(centers),), np.float32)
        if isinstance(distances, np.ndarray):
            for row in np.flatnonzero(~np.isfinite(distances[:, 0])):
                raise ArgumentError(f"KMeans: row {row} of X holds NaN or inf, or a value whose square is inf")
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest center."""
        data = TrainingData("KMeans", self._matrix(X), sample_weight)
        return -lloyd.measure(data.shards(), self._centers())[0] * data.weight_scale

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def encode(self, x: Any) -> Any:
        """The nearest center of each row of `x` (..., D), or -1 for a row with NaN or inf."""
        centers = self._centers()
        return apply_to_rows("KMeans", partial(assign, codebook=centers), x, centers.shape[1], (), np.int32)

    def decode(self, indices: Any) -> Any:
        """The centers that `indices` name, and zeros for -1."""
        return decode_with("KMeans", self._centers(), indices)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return parameters_of(self)

    def set_params(self, **parameters: Any) -> Self:
        known = parameters_of(self)
        for name in parameters.keys() - known.keys():
            raise ArgumentError(f"KMeans: unknown parameter {name!r}; it has {', '.join(known)}.{suggest(name, known)}")
        vars(self).update(parameters)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names for the columns that `transform` gives."""
        return np.array([f"kmeans{cluster}" for cluster in range(len(self._centers()))], object)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags  # only scikit-learn calls this

        return Tags("clusterer", TargetTags(required=False), TransformerTags(preserves_dtype=["float32"]))

    def _runs(self, init: str | Array) -> int:
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return 10 if isinstance(init, str) and init == "random" else 1
        runs = integer("KMeans", "n_init", self.n_init, 1, MAX_STARTS)
        return runs if isinstance(init, str) else 1

    def _checked_init(self, shape: tuple[int, int]) -> str | Array:
        if isinstance(self.init, str) and self.init in INITS:
            return self.init
        if isinstance(self.init, str) or callable(self.init):
            raise ArgumentError(f"KMeans: init must be 'k-means++', 'random' or an array of centers, got {self.init!r}")
        centers = host_array(reals("KMeans", "init", self.init, shape))
        if not (np.abs(centers) <= np.finfo(np.float32).max).all():
            raise ArgumentError("KMeans: init must be finite in float32, got NaN or inf")
        return np.array(centers, np.float32, order="C")

    def _centers(self) -> Array:
        if not hasattr(self, "cluster_centers_"):
            raise NotFittedError("KMeans: this estimator is not fitted yet; call fit first")
        return np.asarray(self.cluster_centers_, np.float32)

    def _matrix(self, x: Any) -> Any:
        width = self._centers().shape[1]
        x = x if is_dask_array(x) else reals("KMeans", "X", x)
        if x.shape[1:] != (width,):
            raise ArgumentError(f"KMeans: X must have shape (rows, {width}), the features it was fit on, got {x.shape}")
        return x

    def _take(self, centers: Array, inertia: float, iterations: int) -> None:
        self.cluster_centers_, self.n_features_in_ = centers, centers.shape[1]
        self.inertia_, self.n_iter_ = inertia, iterations

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters, centers = storable(parameters_of(self)), self._centers()
        arrays = {"codes": centers, "inertia": np.array(self.inertia_), "iterations": np.array(self.n_iter_, np.int64)}
        if not isinstance(self.init, str):
            parameters["init"], arrays["init"] = _GIVEN, np.asarray(self.init, np.float32)
        return parameters, arrays

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        centers = stored_array(arrays, "codes", np.float32, (None, None))
        check_codebook_shape("KMeans", "codes", centers.shape)
        if self.init == _GIVEN:
            self.init = stored_array(arrays, "init", np.float32, (None, None))
        inertia = stored_array(arrays, "inertia", np.float64, ())
        self._take(centers, float(inertia), int(stored_array(arrays, "iterations", np.int64, ())))


def distances_to(rows: Tensor, centers: Array) -> Tensor:
    return run(_plan_distances, (rows, as_float32(rows.device, centers)))  # type: ignore[no-any-return]


def _plan_distances(plan: Builder, x: Slot, codebook: Slot) -> Slot:
    (num_codes, code_dim), result = codebook.shape, plan.empty((x.shape[0], codebook.shape[0]))
    shared = {"x": x, "codebook": codebook, "result": result, "code_dim": code_dim, "num_codes": num_codes}
    for span in spans(x.shape[0], max(1, submission_work(plan.info) // codebook.size)):
        rows = span.stop - span.start
        part = {"first_row": span.start, "rows": rows, "aligned": code_dim % 4 == 0}
        plan.dispatch(builtin("vq_distances"), rows * codebook.size, **shared, **part)
    return result

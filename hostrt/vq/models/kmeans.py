"""k-means, as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from hostrt.backends.protocol import submission_work
from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, integer
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32, host_array
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.data.arguments import MAX_CODES, check_codebook_shape, is_dask_array, reals
from hostrt.vq.data.matrices import unit_rows
from hostrt.vq.data.offsets import Centring, split_offset, with_offset
from hostrt.vq.data.training_data import TrainingData
from hostrt.vq.models.estimator import Estimator, check_columns, fitted, in_both_words
from hostrt.vq.models.model import parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows, decode_with
from hostrt.vq.nearest.assign import assign
from hostrt.vq.training import lloyd
from hostrt.vq.training.fitting import INITS, check_enough_rows, checked_metric, draw_seeds, fit_centers, storable

MAX_STARTS = 2**16
# What a file's header says for `init` if that is an array.
_GIVEN = "array"


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """Greedy k-means++ and Lloyd's iterations on the device, in float32.

    `init` is "k-means++", "random" or the centers themselves. A fit ends after `max_iter` iterations,
    or once the centers' squared shifts add up to at most `tol` times the mean variance of the columns.
    The best of `n_init` fits is kept. The same `random_state` gives the same bits on the same device.
    `verbose` shows progress bars. With `metric="cosine"` only the rows' directions count, the centers have
    length 1, and distances are 1 - cos.

    X may be an array of any real dtype, a memory map, a Tensor or a Dask array. `fit` also takes a list
    of matrices, as shards of one data set.
    """

    __module__, _KIND = "hostrt.vq", "KMeans"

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
        metric: str = "l2",
    ) -> None:
        # scikit-learn's `clone` needs these stored as they came, so `fit` is what checks them.
        self.n_clusters, self.init, self.n_init, self.max_iter = n_clusters, init, n_init, max_iter
        self.tol, self.verbose, self.random_state, self.metric = tol, verbose, random_state, metric

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Set `cluster_centers_`, `labels_`, `inertia_`, `n_iter_` and `n_features_in_`. `y` is ignored."""
        clusters = integer("KMeans", "n_clusters", self.n_clusters, 1, MAX_CODES)
        with in_both_words(self, X, fitting=True):
            data = TrainingData("KMeans", X, sample_weight)
        check_enough_rows("KMeans", "n_clusters", clusters, data.rows)
        spherical, shape = checked_metric("KMeans", self.metric) == "cosine", (clusters, data.code_dim)
        offset, needs_float64 = Centring(None) if spherical else data.centring()
        init, shards = self._checked_init(shape, offset), data.shards(unit_rows if spherical else None, offset)
        runs, needs_seeds = self._runs(init), isinstance(init, str) or self.random_state is not None
        seeds = draw_seeds("KMeans", self.random_state, runs) if needs_seeds else [0]
        options: dict[str, Any] = {
            "max_iter": self.max_iter,
            "tol": self.tol,
            "title": "k-means" if self.verbose else None,
            "with_labels": not spherical and offset is None,
        }
        centers, inertia, iterations, used, labels = fit_centers(
            "KMeans", shards, shape, seeds, init=init, spherical=spherical, **options
        )
        if spherical or offset is not None:  # so that the results are those of `predict` and `score`
            centers = (
                centers if offset is None else (centers + offset).astype(np.float64 if needs_float64 else np.float32)
            )
            shards = data.shards(None, split_offset(centers)[1])
            inertia, sizes = lloyd.measure(shards, split_offset(centers)[0], self.metric)
            used = int(np.count_nonzero(sizes))
        if labels is None:
            labels = shards.labels(partial(assign, codebook=split_offset(centers)[0], metric=self.metric))
        check_columns(self, X, reset=True)
        self.labels_ = labels
        self._take(centers, inertia * data.weight_scale, iterations)
        if used < clusters:
            warnings.warn(
                f"KMeans: only {used} of the {clusters} clusters have rows; "
                "X may have too few rows that differ in float32",
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> Any:
        """The nearest center of each row. Unlike `encode`, it refuses an array that holds NaN or inf."""
        labels = self._encode(self._matrix(X))
        if isinstance(labels, np.ndarray):
            lloyd.check_finite("KMeans", labels)
        return labels

    def transform(self, X: Any) -> Any:
        """The Euclidean or cosine distance from each row to each center. It refuses an array that holds NaN or inf."""
        x, (centers, offset) = self._matrix(X), self._centers()
        function = partial(distances_to, centers=centers, cosine=checked_metric("KMeans", self.metric) == "cosine")
        distances = apply_to_rows("KMeans", function, x, centers.shape[1], (len(centers),), np.float32, offset)
        if isinstance(distances, np.ndarray):
            for row in np.flatnonzero(~np.isfinite(distances[:, 0])):
                raise ArgumentError(f"KMeans: row {row} of X holds NaN or inf, or a value whose square is inf")
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared or cosine distances to the nearest center."""
        data, (centers, offset) = TrainingData("KMeans", self._matrix(X), sample_weight), self._centers()
        return -lloyd.measure(data.shards(None, offset), centers, self.metric)[0] * data.weight_scale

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
        centers, offset = self._centers()
        if offset is None or isinstance(indices, Tensor):
            return decode_with("KMeans", np.asarray(self.cluster_centers_, np.float32), indices)
        return with_offset(decode_with("KMeans", centers, indices), offset, np.expand_dims(indices, -1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _encode(self, x: Any) -> Any:
        centers, offset = self._centers()
        nearest = partial(assign, codebook=centers, metric=checked_metric("KMeans", self.metric))
        return apply_to_rows("KMeans", nearest, x, centers.shape[1], (), np.int32, offset)

    def _runs(self, init: str | Array) -> int:
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return 10 if isinstance(init, str) and init == "random" else 1
        runs = integer("KMeans", "n_init", self.n_init, 1, MAX_STARTS)
        return runs if isinstance(init, str) else 1

    def _checked_init(self, shape: tuple[int, int], offset: Array | None) -> str | Array:
        if isinstance(self.init, str) and self.init in INITS:
            return self.init
        if isinstance(self.init, str) or callable(self.init):
            raise ArgumentError(f"KMeans: init must be 'k-means++', 'random' or an array of centers, got {self.init!r}")
        centers = host_array(reals("KMeans", "init", self.init, shape))
        if not max(abs(float(centers.min())), abs(float(centers.max()))) <= float(np.finfo(np.float32).max):
            raise ArgumentError("KMeans: init must be finite in float32, got NaN or inf")
        return np.asarray(centers if offset is None else centers - offset, np.float32, order="C")

    def _centers(self) -> tuple[Array, Array | None]:
        return split_offset(np.asarray(fitted(self, "cluster_centers_")))

    def _matrix(self, x: Any) -> Any:
        width = np.shape(fitted(self, "cluster_centers_"))[1]
        check_columns(self, x)
        with in_both_words(self, x):
            rows = x if is_dask_array(x) else reals("KMeans", "X", x)
            if rows.shape[1:] != (width,):
                raise ArgumentError(
                    f"KMeans: X must have shape (rows, {width}), the features it was fit on, got {rows.shape}"
                )
        return rows

    def _take(self, centers: Array, inertia: float, iterations: int) -> None:
        self.cluster_centers_, self.n_features_in_ = centers, centers.shape[1]
        self.inertia_, self.n_iter_ = inertia, iterations

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters, centers = storable(parameters_of(self)), _floats(fitted(self, "cluster_centers_"))
        arrays = {"codes": centers, "inertia": np.array(self.inertia_), "iterations": np.array(self.n_iter_, np.int64)}
        if not isinstance(self.init, str):
            parameters["init"], arrays["init"] = _GIVEN, _floats(self.init)
        return parameters, arrays

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        centers = stored_array(arrays, "codes", None, (None, None))
        check_codebook_shape("KMeans", "codes", centers.shape)
        if self.init == _GIVEN:
            self.init = stored_array(arrays, "init", None, (None, None))
        inertia = stored_array(arrays, "inertia", np.float64, ())
        self._take(centers, float(inertia), int(stored_array(arrays, "iterations", np.int64, ())))


def _floats(values: Any) -> Array:
    array = np.asarray(values)
    return array if array.dtype == np.float64 else array.astype(np.float32)


def distances_to(rows: Tensor, centers: Array, cosine: bool = False) -> Tensor:
    tensors = rows, as_float32(rows.device, centers)
    return run(_plan_distances, [*map(unit_rows, tensors)] if cosine else tensors, (cosine,))  # type: ignore[no-any-return]


def _plan_distances(plan: Builder, x: Slot, codebook: Slot, cosine: bool) -> Slot:
    (num_codes, code_dim), result = codebook.shape, plan.empty((x.shape[0], codebook.shape[0]))
    shared = {"x": x, "codebook": codebook, "result": result, "code_dim": code_dim, "num_codes": num_codes}
    for span in spans(x.shape[0], max(1, submission_work(plan.info) // codebook.size)):
        rows = span.stop - span.start
        part = {"first_row": span.start, "rows": rows, "aligned": code_dim % 4 == 0, "cosine": cosine}
        plan.dispatch(builtin("vq_distances"), rows * codebook.size, **shared, **part)
    return result

"""The Index: its arguments, and swapping its contents for new ones in one step."""

import copy
import io
import numbers
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.errors import ArgumentError, DeviceError, check_version
from hostrt.files import replacing
from hostrt.operators.arguments import Array, flag, integer
from hostrt.operators.batches import batch_rows
from hostrt.operators.kinds import is_dask_array
from hostrt.operators.untraced import map_parts
from hostrt.runtime import Device, Tensor, default_device
from hostrt.runtime.cuda import deliver
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.guard import Untraceable, traces
from hostrt.vq.arguments import MAX_CODE_DIM, as_matrix, checked_metric, real_rows, reals
from hostrt.vq.estimator import draw_seeds
from hostrt.vq.index import file
from hostrt.vq.index.arguments import (
    MAX_ID,
    check_column_order,
    checked_dtype,
    checked_ids,
    checked_lists,
    checked_rows,
    column_labels,
    distinct_ids,
    new_ids,
    with_known_sizes,
)
from hostrt.vq.index.coding import ID_BYTES, Coding
from hostrt.vq.index.columns import Bytes, OpenFile
from hostrt.vq.index.contents import Contents, first_sample, parts_of
from hostrt.vq.index.passes import RECORD
from hostrt.vq.index.searching import MEASURED_K, Searcher, default_probes, is_measured, measure
from hostrt.vq.index.training import Settings, trained
from hostrt.vq.nearest.passes import METRICS
from hostrt.vq.quantizers.base import Quantizer

MAX_K = 2**31 - 1


class Index:
    """Rows with int64 ids, in lists. A search is exact over the lists that it probes, among the rows as stored.

    - `lists` is how many lists to train, or their centers, or a fitted KMeans, or None to search every row.
    - `quantizer` encodes each row's difference from its list's center. The index trains a copy, on rows of length 1 for
      "cosine". One that is fitted already is kept as it is, unless `lists` is a number, since the centers are then new.
    - `dtype` is "float32" or "float16", for rows that are stored whole. By default it is "float16" if the first rows
      are, and such an index refuses later rows that it would have to round. An explicit "float16" rounds them. It
      refuses values beyond 65,504, and a batch that would leave most rows below 4e-6, or any row with "cosine".
    - `metric` is as for `vq.search`. With "cosine" and "dot" the lists cluster the rows' directions, and for "dot" all
      centers get one length.
    - The same `random_state` and rows give the same index on the same device.
    - `verbose`, which is also an attribute, shows progress bars while the index trains, adds and saves.

    The attributes `lists`, `metric`, `quantizer`, `dtype`, `is_trained`, `dim`, `centers` and `list_sizes` describe it.

    Rows and queries of float64 or wide integers are rounded to float32. With "l2", the index first subtracts an offset
    from columns that lie far from zero, such as times. The training rows fix that offset for later rows of any dtype.
    The index refuses values beyond the range of float32, and a batch whose rows that rounding would blur together. It
    does not compare the rows of one batch with those of another.

    >>> index = Index()
    >>> index.add(np.float32([[3, 0], [1, 1], [1, 0]]), ids=[30, 11, 10])
    array([30, 11, 10])
    >>> index.search(np.float32([1, 0]), 2)
    (array([0., 1.], dtype=float32), array([10, 11]))
    """

    __module__ = "hostrt.vq"

    def __init__(
        self,
        lists: Any = None,
        quantizer: Any = None,
        metric: str = "l2",
        random_state: Any = None,
        *,
        dtype: DTypeLike | None = None,
        verbose: bool = False,
    ) -> None:
        if not isinstance(quantizer, Quantizer | None):
            raise ArgumentError(
                "Index: quantizer must be a ScalarQuantizer, a ProductQuantizer, a ResidualQuantizer or None, "
                f"got {quantizer!r}; to store whole rows as float16, pass dtype='float16'"
            )
        draw_seeds("Index", copy.deepcopy(random_state), 0)
        (count, centers), metric = checked_lists(lists), checked_metric("Index", metric, METRICS)
        dtype = checked_dtype(dtype, quantizer)
        self._settings = Settings(count, centers, copy.deepcopy(quantizer), metric, random_state, dtype)
        self.verbose = flag("Index", "verbose", verbose)
        self._contents: Contents | None = None
        self._lock = threading.Lock()  # for writers

    def fit(self, rows: Any) -> Self:
        """Train the lists and the quantizer on a sample of these rows, and add none of them."""
        with self._lock:
            if len(self):
                raise ArgumentError(f"Index: fit needs an empty index, and this one has {len(self):,} rows")
            contents = self._trained(checked_rows(rows, self._given_dim()), column_labels(rows))
            contents.next_id = self.next_id
            self._contents = contents
        return self

    def add(self, rows: Any, ids: Any = None) -> Array:
        """Add a matrix of rows, after training on them if the index is not trained. Gives their ids.

        `ids` are any int64 but -1, and by default count up from `next_id`. If any row or id is refused, none is added.
        """
        with self._lock:
            check_column_order("rows", rows, self._contents)
            rows, columns = checked_rows(rows, self.dim or self._given_dim()), column_labels(rows)
            added = new_ids(ids, rows.shape[0], self.next_id)
            if len(added):
                contents, device = _placed(self._contents or self._trained(rows, columns), rows)
                options = self.lists is not None, self._settings.dtype is not None, self.verbose
                with device.as_default():
                    self._contents = contents.added(device, rows, added, *options)
        return added

    def remove(self, ids: Any) -> int:
        """Remove the rows that have these ids, and give their number. An id that no row has is passed over."""
        with self._lock:
            ids = distinct_ids("ids", ids, self._contents)
            if not (self._contents and (before := len(self))):
                return 0
            contents, device = _placed(self._contents)
            self._contents = contents.removed(device, ids)
            return before - len(self)

    def search(self, queries: Any, k: int, *, probes: int | None = None, allow: Any = None) -> Any:
        """(distances, ids) of each query's k nearest rows in its `probes` nearest lists, nearest first.

        `queries` may be anything that `vq.search` takes. The results are float32 and int64 of shape
        `(*queries.shape[:-1], k)`, and of the kind that `queries` is. Ties go to the lower id. A place for which no row
        is left gets id -1 and distance NaN, and so does every place of a query with NaN or inf.

        The nearest lists are chosen by the index's metric, and `probes` is `default_probes(k)` unless it is given.
        `allow` is the ids that may be found, and raises that default as far as it needs to.
        """
        check_column_order("queries", queries, self._contents)
        k, queries = integer("Index", "k", k, 1, MAX_K), real_rows("Index", "queries", queries)
        contents, probes, allow = self._request(queries, probes, allow)
        outputs = [((k,), np.float32), ((k,), np.int64)]
        if is_dask_array(queries):
            if probes is None and not is_measured(contents.latest):  # once, and not on every worker
                measure(*_placed(contents))
            function = partial(copy.copy(self).search, k=k, probes=probes, allow=allow)
            return map_parts("Index: queries", function, queries, outputs, most=MAX_K)
        if is_cuda_tensor(queries):
            own = self.search(reals("Index", "queries", queries), k, probes=probes, allow=allow)
            return tuple(deliver(list(own), queries.device))
        searcher, framed, device = _searcher(contents, queries, k, probes, allow)
        if k > (most := device.info.max_buffer_bytes // ID_BYTES):
            raise ArgumentError(f"Index: k must be at most {most:,}, for one query's ids to fit a buffer, got {k:,}")
        if isinstance(queries, Tensor):
            found = searcher.nearest(framed(as_matrix(queries)), k)
            return tuple(_beside(queries, each).view((*queries.shape[:-1], k)) for each in found)
        most = batch_rows(device.info, max(2 * queries.shape[-1], 2 * k))
        return map_parts("Index: queries", lambda part: searcher.nearest(framed(part), k), queries, outputs, most=most)

    def range_search(self, queries: Any, radius: float, *, probes: int | None = None, allow: Any = None) -> Any:
        """(offsets, distances, ids) of the rows in each query's probed lists whose distance is at most `radius`.

        Query i has those from `offsets[i]` to `offsets[i + 1]`, nearest first. `radius` is in the units of the
        distances, so it is squared for "l2". It waits for the device, and gives arrays unless `queries` is on one.
        """
        if isinstance(radius, bool) or not isinstance(radius, numbers.Real) or radius != radius:
            raise ArgumentError(f"Index: radius must be a number, got {radius!r}")
        check_column_order("queries", queries, self._contents)
        given, queries = queries, with_known_sizes("queries", reals("Index", "queries", queries, lazy=True))
        contents, probes, allow = self._request(queries, probes, allow)
        searcher, framed, device = _searcher(contents, queries, MEASURED_K[-1], probes, allow)
        with np.errstate(over="ignore"):
            limit = float(np.float32(max(-1e300, min(radius, 1e300))) + np.float32(0))  # adding 0 drops the sign of -0
        counts, records = [np.zeros(1, np.int64)], [np.empty(0, RECORD)]
        matrix = queries.reshape(-1, queries.shape[-1]) if is_dask_array(queries) else as_matrix(queries)
        for _, part in parts_of(matrix, device.info, MAX_K):
            for own_counts, own_records in searcher.within(framed(part), limit):
                counts.append(own_counts)
                records.append(own_records)
        found = [np.cumsum(np.concatenate(counts))]
        found += (np.concatenate([each[name] for each in records]) for name in ("distance", "id"))
        if not isinstance(queries, Tensor):
            return tuple(found)
        tensors = [_beside(queries, each) for each in found]
        return tuple(deliver(tensors, given.device) if is_cuda_tensor(given) else tensors)

    def default_probes(self, k: int = 10) -> int:
        """The probes that find 95% of the k neighbours that all lists would, as measured on the index's own rows.

        It searches every list for 256 rows that were kept as they were added, and ignores their exact or near copies.
        It does so when the default is first needed, and again once a quarter of the rows have been added or removed. It
        measures k up to 100, and extrapolates. A query's lists never have fewer than k rows at this default.
        """
        k, contents = integer("Index", "k", k, 1, MAX_K), self._contents
        if contents is None:
            return self.lists or 1
        if not is_measured(contents.latest):
            measure(*_placed(contents))
        return default_probes(contents.latest, k)

    def reconstruct(self, ids: Any) -> Array:
        """The rows that have these ids, as they are stored: an array of shape `(*ids.shape, dim)`."""
        contents, ids, _ = self._known(ids)
        contents, device = _placed(contents)
        with device.as_default():
            return contents.coding.restored(contents.rows_of(device, ids.ravel())).reshape(*ids.shape, self.dim or 0)

    def list_of(self, ids: Any) -> Array:
        """The number of the list that holds each of these ids."""
        return self._known(ids)[2]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file for `vq.load`. An interrupted save leaves the old file as it was."""
        contents = self._contents
        with replacing(Path(path)) as stream:
            if contents and not is_measured(contents.latest):
                measure(*_placed(contents))
            file.write(stream, self._settings, contents and contents.latest, self.verbose)

    @classmethod
    def from_file(cls, path: str) -> Self:
        """For `vq.load`, which words its errors."""
        index = cls.__new__(cls)
        index._restore(file.opened(path))
        return index

    @property
    def lists(self) -> int | None:
        return self._settings.lists

    @property
    def metric(self) -> str:
        return self._settings.metric

    @property
    def random_state(self) -> Any:
        return self._settings.random_state

    @property
    def quantizer(self) -> Any:
        """A copy of the quantizer, which is fitted once the index is trained."""
        return copy.deepcopy(self._contents.coding.quantizer if self._contents else self._settings.quantizer)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """That of the stored rows, unless they are codes."""
        contents = self._contents
        return contents.coding.dtype if contents and not contents.coding.codec else self._settings.dtype

    @property
    def is_trained(self) -> bool:
        return self._contents is not None

    @property
    def dim(self) -> int | None:
        return self._contents.coding.format.dim if self._contents else None

    @property
    def centers(self) -> Array | None:
        contents = self._contents
        return contents.coding.restored(contents.coding.centers) if contents and self.lists else None

    @property
    def list_sizes(self) -> Array:
        return self._contents.sizes.copy() if self._contents else np.zeros(self.lists or 1, np.int64)

    @property
    def ids(self) -> Array:
        """Those of all the rows, in ascending order."""
        return self._contents.latest.all_ids() if self._contents else np.empty(0, np.int64)

    @property
    def next_id(self) -> int:
        """One more than the largest id that was ever added, and at least 0."""
        return self._contents.next_id if self._contents else 0

    @property
    def row_bytes(self) -> int | None:
        """Of one stored row, without its id."""
        return self._contents.coding.row_bytes if self._contents else None

    @property
    def nbytes(self) -> int:
        """Of the stored rows and their ids."""
        return len(self) * ((self.row_bytes or 0) + ID_BYTES)

    @property
    def device_bytes(self) -> int:
        """Of the buffers that the index now holds on its device."""
        contents = self._contents and self._contents.latest
        return sum(each.storage.buffer.nbytes for each in contents.held()) if contents and contents.open_device else 0

    def __len__(self) -> int:
        return self._contents.count if self._contents else 0

    def __contains__(self, id: object) -> bool:
        contents = self._contents
        if contents is None or not isinstance(id, numbers.Integral) or not -MAX_ID - 1 <= int(id) <= MAX_ID:
            return False
        return bool(contents.latest.lists_of(np.array([id], np.int64))[0] >= 0)

    def __repr__(self) -> str:
        lists, _, quantizer, metric, _, dtype = self._settings
        shown = {"lists": lists, "quantizer": quantizer, "metric": metric, "dtype": dtype and dtype.name}
        arguments = ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)
        return f"<Index({arguments}) {f'with {len(self):,} rows of {self.dim}' if self._contents else 'untrained'}>"

    def __copy__(self) -> Self:
        """It shares the stored rows, which never change, so changes to either index leave the other as it is."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _lock=threading.Lock())
        return other

    def __getstate__(self) -> dict[str, Any]:
        contents, stream = self._contents, io.BytesIO()
        file.write(stream, self._settings, contents and contents.latest, False)
        return {"version": file.VERSION, "file": stream.getvalue(), "verbose": self.verbose}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("this pickle of an Index", state["version"], file.VERSION)
        self._restore(Bytes(state["file"]))
        self.verbose = state["verbose"]

    def _restore(self, source: OpenFile | Bytes) -> None:
        arguments, contents = file.read(source)
        Index.__init__(self, **arguments)
        self._contents = contents

    def _given_dim(self) -> int | None:
        return None if self._settings.centers is None else self._settings.centers.shape[1]

    def _trained(self, rows: Any, columns: list[str]) -> Contents:
        device = rows.device if isinstance(rows, Tensor) else default_device()
        with device.as_default():
            contents = Contents.empty(trained(self._settings, device, rows, first_sample(rows.shape[0]), self.verbose))
        contents.columns = columns
        return contents

    def _known(self, ids: Any) -> tuple[Contents, Array, Array]:
        """The contents, the ids as an array, and their lists."""
        contents, ids = self._contents or _blank(self.metric, 1), checked_ids("ids", ids)
        lists = contents.latest.lists_of(ids.ravel())
        for unknown in ids.ravel()[lists < 0][:1]:
            raise ArgumentError(f"Index: no row has the id {unknown}")
        return contents, ids, lists.reshape(ids.shape)

    def _request(self, queries: Any, probes: Any, allow: Any) -> tuple[Contents, int | None, Array | None]:
        contents, shape = self._contents, queries.shape
        known = contents.coding.format.dim if contents else self._given_dim()
        dim = known or (shape[-1] if shape else 0)
        if tuple(shape[-1:]) != (dim,) or not 1 <= dim <= MAX_CODE_DIM:
            raise ArgumentError(f"Index: queries must have shape (..., {known or 'D'}), got {tuple(shape)}")
        probes = None if probes is None else integer("Index", "probes", probes, 1)
        allow = None if allow is None else distinct_ids("allow", allow, contents)
        return contents or _blank(self.metric, dim), probes, allow


def _blank(metric: str, dim: int) -> Contents:
    """What an index that is not trained is searched as."""
    return Contents.empty(Coding(metric, np.zeros((1, dim), np.float32)))


def _beside(queries: Tensor, result: Any) -> Tensor:
    if isinstance(result, Tensor) and result.device is queries.device:
        return result
    tensor: Tensor = queries.device.tensor(np.asarray(result))
    return tensor


def _placed(contents: Contents, beside: Any = None) -> tuple[Contents, Device]:
    """An index stays on the device of its first use for as long as that is open."""
    if threading.get_ident() in traces:  # a plan would miss later changes
        raise Untraceable
    contents = contents.latest
    while (device := contents.open_device) is None:
        is_tensor = isinstance(beside, Tensor)
        if is_tensor and beside.device.queue.guard.refusal:
            raise DeviceError(beside.device.queue.guard.refusal)
        contents = contents.moved(beside.device if is_tensor else default_device())
    return contents, device


def _searcher(
    contents: Contents, queries: Any, k: int, probes: int | None, allow: Array | None
) -> tuple[Searcher, Callable[[Any], Tensor], Device]:
    """With the function that prepares a matrix of queries for it."""
    contents, device = _placed(contents, queries)
    allowed = None if allow is None else contents.only(allow)
    if probes is None and not is_measured(contents):
        measure(contents, device)
    probes = default_probes(contents, k, allowed) if probes is None else min(probes, contents.coding.format.lists)
    return Searcher(contents, device, probes, allowed), partial(contents.coding.framed, device, "queries"), device

"""What `vq.open` gives, and its pickles, which name no other class."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from hostrt.data.formats.file import DataFile
from hostrt.data.formats.stored import FileRows
from hostrt.data.formats.suffixes import LIBRARIES, import_format
from hostrt.data.lazy import LazyRows, Piecewise
from hostrt.errors import check_version

VERSION = 1


class Rows(Piecewise):
    """The rows of some files, as a read-only matrix that is read as it is indexed."""

    __module__ = "hostrt.data"

    def __init__(self, parts: Sequence["FileRows | Rows"], dtype: DTypeLike) -> None:
        self._parts, self._current = parts, 0
        self._starts = list(accumulate(map(len, parts), initial=0))
        super().__init__((self._starts[-1], *parts[0].shape[1:]), dtype)
        self.arrays: list[FileRows] = [
            array for part in parts for array in (part.arrays if isinstance(part, Rows) else [part])
        ]

    def astype(self, dtype: DTypeLike) -> "Rows":
        """The same rows, converted as they are read."""
        return Rows([self], dtype)

    def release(self) -> None:
        self._parts[self._current].release()

    def _piece_with(self, row: int) -> tuple[int, LazyRows]:
        number = bisect_right(self._starts, row) - 1
        if number != self._current:
            self.release()
            self._current = number
        return self._starts[number], self._parts[number]

    def __getstate__(self) -> dict[str, Any]:
        parts = [part if isinstance(part, Rows) else _described(part) for part in self._parts]
        return {"version": VERSION, "parts": parts, "dtype": self.dtype}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:
            state = {"version": 1, "parts": state.get("_parts") or [_upgraded(state)], "dtype": state["dtype"]}
        check_version("this pickle of rows", state["version"], VERSION)
        parts = [part if isinstance(part, Rows) else _restored(**part) for part in state["parts"]]
        Rows.__init__(self, parts, state["dtype"])


def _described(array: FileRows) -> dict[str, Any]:
    # Only the size and time of writing: the process that unpickles may be on a machine with its own copy.
    file = {"path": str(array.file.path), "stamp": array.file.stamp[:2]}
    values = {"shape": array.stored_shape, "dtype": array.stored_dtype, "row_axes": array.ndim - 1}
    return {"kind": array.KIND, **file, **values, "model": array.model, **array.place}


def _restored(kind: str, path: str, stamp: tuple[int, ...], **array: Any) -> FileRows:
    if kind in LIBRARIES:
        import_format(kind, path)
    return FileRows.KINDS[kind](DataFile(Path(path), stamp), **array)


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """From the attributes of a format's own class, which hostrt 0.1 pickled."""
    shape = state["stored_shape"]
    array = {"path": str(state["path"]), "stamp": state["_stamp"], "shape": shape, "row_axes": state["ndim"] - 1}
    array["dtype"] = state.get("_stored_dtype", state["dtype"])
    if "_offset" in state:
        return array | {"kind": "plain", "offset": state["_offset"], "fortran_order": state["_fortran_order"]}
    if "_member" in state:
        return array | {"kind": "npz", "member": state["_member"]}
    if "_record" in state:
        return array | {"kind": "vecs", "order": state["_record"]["length"].str[0]}
    sizes = [(stop - start) // state["_rows_per_cell"] for start, stop in pairwise(state["_entries"])]
    cell = {"lengths": shape[1:], "cell": shape[1:], "axes": tuple(range(len(shape) - 1))}
    return array | {"kind": "parquet", "column": state["_name"], "group_sizes": sizes, **cell}

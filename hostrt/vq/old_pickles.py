"""Pickles of hostrt 0.1 name the private modules that held things then. Later ones name only `hostrt.vq`.

Importing such a module gives those names, whether it is gone or now holds something else.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from hostrt.data import Rows

PACKAGE = "hostrt.vq"
# Each module under it, and the names in it that a pickle may hold.
OLD_MODULES = {
    "cluster": "_call _labels",
    "codebook": "Codebook BatchSummary",
    "kmeans": "KMeans",
    "quantizers": "ProductQuantizer ResidualQuantizer",
    "statistics": "Statistics",
    "data": "",
    "data.distributed": "_call _labels",
    "data.formats": "",
    "data.formats.npz": "_CompressedRows",
    "data.formats.parquet": "_Column",
    "data.formats.stored": "MappedRows",
    "data.formats.vecs": "_Records",
    "data.lazy": "Concatenated",
    "data.reading": "open",
    "models": "",
    "models.codebook": "Codebook",
    "models.codebook_summary": "BatchSummary",
    "models.estimator": "_NotFittedError _DataTypeError",
    "models.kmeans": "KMeans",
    "models.load": "load",
    "models.model": "NotFittedError",
    "models.quantizers": "ProductQuantizer ResidualQuantizer",
    "nearest": "",
    "nearest.assign": "assign",
    "nearest.lookup": "lookup",
    "nearest.search": "search",
    "training": "",
    "training.ema_update": "ema_update apply_statistics",
    "training.statistics": "Statistics gather_statistics",
}
_NAMES = {f"{PACKAGE}.{module}": names.split() for module, names in OLD_MODULES.items()}


def add_old_modules() -> None:
    for name in _NAMES.keys() & sys.modules.keys():
        _add_names(sys.modules[name])
    sys.meta_path.insert(0, _Importer)


class _Importer(SourceFileLoader):
    """Runs a module's file if it still has one, and adds the old names."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, _: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _NAMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        spec.loader = cls(name, spec.origin or "")
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        _add_names(module)


def _add_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_old_member, module.__name__)


def _old_member(module: str, name: str) -> Any:
    if name not in _NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if module.startswith((f"{PACKAGE}.data.formats", f"{PACKAGE}.data.lazy")):
        return Rows  # which takes the state of each class of lazy rows
    return {"_call": operator.call, "_labels": _labels}.get(name) or getattr(sys.modules[PACKAGE], name)


def _labels(label: Callable[[Any], Any] | Any, _: None, rows: Any) -> Any:
    """A chunk of the lazy `labels_` of a fit on a Dask array. The first pickles hold centers in place of a function."""
    return label(rows) if callable(label) else sys.modules[PACKAGE].assign(rows, label)

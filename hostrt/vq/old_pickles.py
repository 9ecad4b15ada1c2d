"""Pickles of hostrt 0.1 name the private modules that held things then. Later ones name only `hostrt.vq`.

Each of those modules gives all the names that such a pickle may hold, whether it is gone or holds something else.
"""

import importlib
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hostrt.data import Rows

PACKAGE = "hostrt.vq"
NOW_PACKAGES = ("codebook", "kmeans", "quantizers")
GONE = (
    *("cluster", "data", "data.distributed", "data.lazy", "data.reading"),
    *("data.formats", "data.formats.npz", "data.formats.parquet", "data.formats.stored", "data.formats.vecs"),
    *("models", "models.codebook", "models.codebook_summary", "models.estimator", "models.kmeans", "models.load"),
    *("models.model", "models.quantizers", "training", "training.ema_update", "training.statistics"),
)
# Rows takes the state of each of these.
LAZY_ROWS = ("_CompressedRows", "_Column", "MappedRows", "_Records", "Concatenated")


def add_old_modules(names: set[str]) -> None:
    """`names` are those that the package itself gives."""
    modules = [importlib.import_module(f"{PACKAGE}.{name}") for name in NOW_PACKAGES]
    modules += [sys.modules.setdefault(f"{PACKAGE}.{name}", ModuleType(f"{PACKAGE}.{name}")) for name in GONE]
    for module in modules:
        vars(module)["__getattr__"] = partial(_old_member, module.__name__, names)


def _old_member(module: str, names: set[str], name: str) -> Any:
    replaced = {"_call": operator.call, "_labels": _labels} | dict.fromkeys(LAZY_ROWS, Rows)
    if name not in names | replaced.keys():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return replaced.get(name) or getattr(sys.modules[PACKAGE], name)


def _labels(label: Callable[[Any], Any] | Any, _: None, rows: Any) -> Any:
    """A chunk of the lazy `labels_` of a fit on a Dask array. The first pickles hold centers in place of a function."""
    return label(rows) if callable(label) else sys.modules[PACKAGE].assign(rows, label)

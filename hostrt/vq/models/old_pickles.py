"""Pickles of the first release look for classes and functions in the modules that held them then."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hostrt.ops.arguments import Array
from hostrt.vq.models.rows import apply_to_rows
from hostrt.vq.nearest.assign import assign


def add_old_modules(public: Callable[[str], Any]) -> None:
    """`public` gives the class of a name."""
    modules: dict[str, dict[str, Any]] = {
        name: {"__getattr__": public} for name in ("codebook", "kmeans", "quantizers", "statistics")
    }
    # The lazy `labels_` of a fit on a Dask array.
    modules["cluster"] = {"_call": operator.call, "_labels": _labels}
    for name, members in modules.items():
        module = sys.modules[f"hostrt.vq.{name}"] = ModuleType(f"hostrt.vq.{name}")
        vars(module).update(members)


def _labels(centers: Array, _: None, rows: Array) -> Any:
    return apply_to_rows("KMeans", partial(assign, codebook=centers), rows, centers.shape[1], (), "int32")

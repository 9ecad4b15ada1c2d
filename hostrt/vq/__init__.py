"""Vector quantization: exact assignment and search, and training codebooks."""

import importlib
from typing import TYPE_CHECKING, Any

from hostrt.data.reading import open as open  # not in __all__, where `import *` would hide Python's
from hostrt.vq.codebook.model import Codebook
from hostrt.vq.codebook.summary import BatchSummary
from hostrt.vq.ema import apply_statistics, ema_update, gather_statistics
from hostrt.vq.model import NotFittedError, load
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.lookup import lookup
from hostrt.vq.nearest.reranking import rerank
from hostrt.vq.nearest.search import search
from hostrt.vq.old_pickles import add_old_modules
from hostrt.vq.statistics import Statistics

if TYPE_CHECKING:
    from hostrt.vq.index.model import Index
    from hostrt.vq.kmeans.model import KMeans
    from hostrt.vq.quantizers.models import ProductQuantizer, ResidualQuantizer
    from hostrt.vq.quantizers.scalar import ScalarQuantizer

__all__ = [
    "BatchSummary",
    "Codebook",
    "Index",
    "KMeans",
    "NotFittedError",
    "ProductQuantizer",
    "ResidualQuantizer",
    "ScalarQuantizer",
    "Statistics",
    "apply_statistics",
    "assign",
    "ema_update",
    "gather_statistics",
    "load",
    "lookup",
    "rerank",
    "search",
]
# These are imported when they are first used. The errors are here for pickles.
_LAZY = {
    "Index": "index.model",
    "KMeans": "kmeans.model",
    "ProductQuantizer": "quantizers.models",
    "ResidualQuantizer": "quantizers.models",
    "ScalarQuantizer": "quantizers.scalar",
    "_DataTypeError": "estimator",
    "_NotFittedError": "estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'hostrt.vq' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"hostrt.vq.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


# A pickle then names this package, and not the file that holds the thing today. The lazy ones say so themselves.
for _name in {*__all__, "open"} - _LAZY.keys():
    globals()[_name].__module__ = __name__
add_old_modules({*__all__, "open", *_LAZY})

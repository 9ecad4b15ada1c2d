"""Vector quantization: exact assignment, and training codebooks."""

import sys

from hostrt.vq.data.reading import open as open  # not in __all__, where `import *` would hide Python's
from hostrt.vq.models.codebook import BatchSummary, Codebook
from hostrt.vq.models.kmeans import KMeans
from hostrt.vq.models.load import load
from hostrt.vq.models.model import NotFittedError
from hostrt.vq.models.quantizers import ProductQuantizer, ResidualQuantizer
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.lookup import lookup
from hostrt.vq.training.ema_update import apply_statistics, ema_update
from hostrt.vq.training.statistics import Statistics, gather_statistics

# Pickles of the first release name their classes' modules as they were then.
for _class in (Codebook, KMeans, ProductQuantizer, Statistics):
    sys.modules[f"{__name__}.{_class.__module__.rpartition('.')[2]}"] = sys.modules[_class.__module__]

__all__ = [
    "BatchSummary",
    "Codebook",
    "KMeans",
    "NotFittedError",
    "ProductQuantizer",
    "ResidualQuantizer",
    "Statistics",
    "apply_statistics",
    "assign",
    "ema_update",
    "gather_statistics",
    "load",
    "lookup",
]

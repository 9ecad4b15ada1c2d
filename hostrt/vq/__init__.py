"""Vector quantization: exact assignment, and training codebooks."""

from hostrt.vq.assign import assign
from hostrt.vq.codebook import BatchSummary, Codebook
from hostrt.vq.ema_update import apply_statistics, ema_update
from hostrt.vq.kmeans import KMeans
from hostrt.vq.load import load
from hostrt.vq.lookup import lookup
from hostrt.vq.model import NotFittedError
from hostrt.vq.quantizers import ProductQuantizer, ResidualQuantizer
from hostrt.vq.statistics import Statistics, gather_statistics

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

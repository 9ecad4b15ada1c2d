"""Vector quantization: exact assignment, and training codebooks."""

from hostrt.vq.assign import assign
from hostrt.vq.ema_update import apply_statistics, ema_update
from hostrt.vq.lookup import lookup
from hostrt.vq.statistics import Statistics, gather_statistics

__all__ = ["Statistics", "apply_statistics", "assign", "ema_update", "gather_statistics", "lookup"]

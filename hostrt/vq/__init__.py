"""Vector quantization: exact assignment, and training codebooks."""

from hostrt.vq.assign import assign

__all__ = ["assign"]

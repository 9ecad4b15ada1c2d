"""Lazy rows and the file formats behind `vq.open`."""

from hostrt.data.rows import Rows

__all__ = ["Rows"]

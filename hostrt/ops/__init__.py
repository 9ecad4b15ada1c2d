"""The array library. Names and results are NumPy's, and the promotion of types is PyTorch's."""

from typing import TYPE_CHECKING

from hostrt.ops import methods
from hostrt.ops.creation import full_like as full_like
from hostrt.ops.creation import ones_like as ones_like
from hostrt.ops.creation import zeros_like as zeros_like
from hostrt.ops.elementwise import *  # noqa: F403
from hostrt.ops.indexing import take as take
from hostrt.ops.indexing import take_along_axis as take_along_axis
from hostrt.ops.joining import concatenate as concatenate
from hostrt.ops.joining import stack as stack
from hostrt.ops.products import matmul as matmul
from hostrt.ops.reductions import *  # noqa: F403
from hostrt.ops.segments import bincount as bincount
from hostrt.ops.segments import searchsorted as searchsorted
from hostrt.ops.segments import segment_sum as segment_sum
from hostrt.ops.selection import compact as compact
from hostrt.ops.selection import nonzero as nonzero
from hostrt.ops.sorting import argsort as argsort
from hostrt.ops.sorting import sort as sort
from hostrt.ops.sorting import top_k as top_k

methods.add_methods()
if not TYPE_CHECKING:
    __all__ = [name for name, value in dict(globals()).items() if callable(value)]
    __dir__ = __all__.copy

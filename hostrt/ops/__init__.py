"""The array library. Names and results are NumPy's, and the promotion of types is PyTorch's."""

from hostrt.ops.elementwise import *  # noqa: F403
from hostrt.ops.indexing import take as take
from hostrt.ops.indexing import take_along_axis as take_along_axis
from hostrt.ops.joining import concatenate as concatenate
from hostrt.ops.joining import stack as stack
from hostrt.ops.methods import add_methods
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

add_methods()

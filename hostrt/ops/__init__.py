"""The array library. Names and results are NumPy's, and the promotion of types is PyTorch's.

Types are promoted by these rules:

- Among bools, integers and floats, the higher kind wins, and within a kind the wider dtype. So int64 times float16 is
  float16. A NumPy array keeps its dtype.
- A Python number or a list counts only if it is of a higher kind, and then gives int32 or float32. An integer that does
  not fit the result's dtype is refused. A comparison of integers with any number is exact.
- A Tensor with no axes, or a Variable, counts as a number does. Its value is not checked, so the result wraps: `x +
  x.sum()` of uint8 is uint8.
- `/` and functions such as `exp` give float32 for integers. Indices are int32. Rounding keeps the dtype.
- `x += y` and the other in-place operators keep the dtype of x, and refuse a result of a higher kind.

Integers wrap, and `//` and `%` round down. A division of integers by zero gives 0. A shift by a negative count, or by
the width or more, moves every bit out. An integer to the power of a negative number is an error, but negative exponents
in a tensor give the power without its fraction.

Floats have NumPy's results for NaN, infinities and signed zeros, with no warning. Where NumPy's choice depends on the
CPU, `minimum`, `maximum` and `clip` treat -0.0 as less than 0.0. float16 and bfloat16 are computed as float32, and then
rounded. `add`, `subtract`, `multiply` and `square` are the driver's own, so they may flush a subnormal operand or
result to zero, as NVIDIA's driver does for float32 and bfloat16. All the other elementwise functions keep subnormals.

A reduction takes an `axis`, which is an integer, a tuple, or None for all axes. A scan takes one axis, or None for the
flattened tensor. Arrays, files and Dask arrays stream unless their first axis is among those combined.
"""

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

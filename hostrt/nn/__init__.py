"""Pooling with the names, arguments and defaults of `torch.nn.functional`.

Operators take arrays, Tensors, lazy rows, CUDA tensors and Dask arrays, as every `hostrt.operator` does.
"""

from hostrt.nn import adaptive, fixed, lp, unpool
from hostrt.nn.ranks import for_each_rank

max_pool1d, max_pool2d, max_pool3d = for_each_rank(fixed.max_pool, "x")
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(fixed.avg_pool, "x")
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(adaptive.adaptive_max_pool, "x")
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(adaptive.adaptive_avg_pool, "x")
lp_pool1d, lp_pool2d, lp_pool3d = for_each_rank(lp.lp_pool, "x")
max_unpool1d, max_unpool2d, max_unpool3d = for_each_rank(unpool.max_unpool, "x", "indices")

max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = for_each_rank(
    fixed.max_pool_backward, "grad_output", "indices"
)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = for_each_rank(fixed.avg_pool_backward, "grad_output")
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = for_each_rank(
    adaptive.adaptive_max_pool_backward, "grad_output", "indices"
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = for_each_rank(
    adaptive.adaptive_avg_pool_backward, "grad_output"
)
lp_pool1d_backward, lp_pool2d_backward, lp_pool3d_backward = for_each_rank(lp.lp_pool_backward, "x", "grad_output")
max_unpool1d_backward, max_unpool2d_backward, max_unpool3d_backward = for_each_rank(
    unpool.max_unpool_backward, "grad_output", "indices"
)

__all__ = [name for name in dir() if name.endswith(("1d", "2d", "3d", "_backward"))]

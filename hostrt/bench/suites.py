"""Every suite of `hostrt bench`. A new one is a function of a `Bench` that gives records, and a line here."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from hostrt.bench import (
    changing,
    function,
    gradients,
    kmeans,
    pooling,
    pooling_sweep,
    products,
    small,
    sorting,
    startup,
    stream,
    vq_assign,
    vq_index,
    vq_quantizers,
    vq_search,
    vq_training,
)
from hostrt.bench.timing import Bench, Record
from hostrt.bench.vq_data import CUDA_STEPS, FITS, KINDS, STEPS, SUITE, WIDE, WIDTHS, on_shapes


class Suite(NamedTuple):
    measure: Callable[[Bench], Iterable[Record]]
    gigabytes: int  # of memory, at full size
    needs_torch: bool = False
    is_sample: bool = False  # of random cases, whose spread is then reported


SUITES = {
    "call": Suite(partial(pooling.measure_forward, pooling.CALL), 1),
    "layers": Suite(partial(pooling.measure_forward, pooling.LAYERS), 1),
    "pooling": Suite(pooling.measure, 3),
    "pooling_sweep": Suite(pooling_sweep.measure, 6, is_sample=True),
    "step": Suite(on_shapes(vq_training.measure_step, STEPS), 3),
    "assign": Suite(on_shapes(vq_assign.measure, SUITE + WIDE, KINDS), 20),  # PyTorch stores every score
    "widths": Suite(on_shapes(vq_assign.measure, WIDTHS), 5),
    "update": Suite(on_shapes(vq_training.measure_update, SUITE, KINDS), 3),
    "fit": Suite(on_shapes(kmeans.measure_from_start, FITS, KINDS), 6),
    "seeded": Suite(kmeans.measure_seeded, 4),
    "startup": Suite(startup.measure, 1),
    "search": Suite(vq_search.measure, 6),
    "few": Suite(vq_search.measure_few, 12),
    "index": Suite(vq_index.measure, 24),
    "index_recall": Suite(vq_index.measure_recall, 24),
    "index_large": Suite(vq_index.measure_large, 64),
    "quantizers": Suite(vq_quantizers.measure, 8),
    "stream": Suite(stream.measure, 4),
    "sort": Suite(sorting.measure, 6),
    "matmul": Suite(products.measure, 2),
    "matmul_row": Suite(products.measure_row, 3),
    "function": Suite(function.measure, 4),
    "gradients": Suite(gradients.measure, 3),
    "cuda": Suite(on_shapes(vq_training.measure_layer, CUDA_STEPS), 8, needs_torch=True),
    "new_scalar": Suite(changing.measure_scalar, 1),
    "new_size": Suite(changing.measure_size, 3),
    "small": Suite(small.measure, 1),
}

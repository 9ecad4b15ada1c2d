"""Launching the backward of large average windows, whose gradient is constant over whole cells."""

import math
from typing import Any

from hostrt.integers import ceil_div, round_up
from hostrt.nn.methods.general import THREADS_TO_FILL_A_GPU
from hostrt.nn.problem import Launch, Problem, fast_divisor

VECTOR = 4
MIN_INPUTS_PER_CELL = 8
# How many images a thread writes to, at most. More spare it little, and leave too few threads.
MAX_SLABS = 8
# The threads of a workgroup and the stores of a thread for whole planes, by the result's type. The fastest on an H100.
GLOBAL_SHAPES = {"f32": (512, 2), "f16": (128, 2), "bf16": (128, 2)}


def suits(problem: Problem) -> bool:
    if not (problem.backward and problem.operation == "avg" and problem.suits_fast_axes):
        return False
    few_cells = MIN_INPUTS_PER_CELL * _as_cells(problem).result_count <= problem.result_count
    return few_cells and max(problem.y.windows, problem.x.windows) <= 2


def passes(problem: Problem, most_threads: int) -> list[tuple[Problem, Launch]]:
    """The launches, each with a problem that has the size and type of its result."""
    if problem.y.is_global and problem.x.is_global:
        return [(problem, _global(problem, most_threads))]
    cells = _as_cells(problem)
    image = problem.result_count // problem.outer
    slabs = min(ceil_div(problem.result_count, VECTOR * 2 * THREADS_TO_FILL_A_GPU), MAX_SLABS)
    # A slab is whole vectors, so that a thread's elements are aligned in each.
    multiple = VECTOR // math.gcd(image, VECTOR)
    slab_images = min(ceil_div(problem.outer, slabs * multiple) * multiple, problem.outer)
    spread = problem._replace(source_type="f32").launch(
        "spread",
        **_arguments(problem, problem, cells.result_count),
        slab_results=round_up(slab_images * image, VECTOR),
        slab_cells=slab_images * cells.result_count // problem.outer,
        whole_vectors=problem.inner % VECTOR == 0,
    )
    first = cells.launch("cells", **_arguments(problem, cells, problem.source_count), slab_results=0, slab_cells=0)
    return [(cells, first), (problem, spread)]


def _global(problem: Problem, most_threads: int) -> Launch:
    group_size, stores = GLOBAL_SHAPES[problem.result_type]
    return problem.launch(
        "global",
        source_count=problem.source_count,
        divisor_override=problem.divisor_override,
        **fast_divisor("positions", problem.y.inputs * problem.x.inputs),
        **fast_divisor("inner", problem.inner),
        group_size=min(group_size, most_threads),
        stores=stores,
        planar=problem.inner == 1,
        load_width=math.gcd(problem.inner, VECTOR),
    )


def _as_cells(problem: Problem) -> Problem:
    y, x = (axis._replace(inputs=2 * axis.outputs - 1) for axis in (problem.y, problem.x))
    return problem._replace(y=y, x=x, result_type="f32")


def _arguments(problem: Problem, result: Problem, source_count: int) -> dict[str, Any]:
    return {
        "source_count": source_count,
        "result_count": result.result_count,
        "divisor_override": problem.divisor_override,
        "counts_padding": problem.counts_padding,
        "interleaved": problem.inner > 1,
        **fast_divisor("inner", problem.inner),
        **fast_divisor("rows", result.y.inputs),
        **fast_divisor("columns", result.x.inputs),
        **problem.fast_axes,
    }

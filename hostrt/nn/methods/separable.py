"""The separable method, which pools large overlapping windows down and then across in one pass."""

import math
from functools import lru_cache

from hostrt.integers import ceil_div, even_share, gcd, round_up
from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import KernelCall, Problem, fast_divisors, specialized
from hostrt.symbols import lifted

# A tile's quads, of four elements each, along the channels, where they come last. With fewer, two passes are as fast.
DEPTH = 4
# Smaller windows are faster in register tiles.
MIN_TAPS = 25
# The taps of a line that a thread's registers hold, and LINE_LIMIT in the shader.
LONGEST_LINE = 32
# The smallest workgroup that leaves at most this share of its threads idle is the fastest.
GROUP_SIZES, IDLE_SHARE = range(64, 257, 32), 0.1


def _suits(problem: Problem) -> bool:
    if problem.backward or problem.is_adaptive or not problem.suits_fast_axes or not problem.overlaps:
        return False
    is_large = min(problem.y.taps, problem.x.taps) > 1 and problem.gathered >= MIN_TAPS
    # Trying every configuration would take long to find that none fits.
    fits = max(problem.y.extent, (VECTOR - 1) * problem.x.stride + problem.x.extent) <= LONGEST_LINE
    fits = fits and math.prod(_quads(problem)) <= GROUP_SIZES[-1]
    return is_large and fits and (problem.inner == 1 or problem.inner % (VECTOR * DEPTH) == 0)


def _quads(problem: Problem) -> tuple[int, int]:
    """A tile's quads across, and along the channels."""
    width = max(problem.x.inputs, problem.x.outputs)
    return (round_up(width, VECTOR), DEPTH) if problem.inner > 1 else (ceil_div(width, VECTOR), 1)


@lifted
@lru_cache(1024)
def _group_size(tile_threads: int) -> int:
    return min(GROUP_SIZES, key=lambda size: max(size % tile_threads / size, IDLE_SHARE))


def _preferred(problem: Problem) -> Configuration:
    y, group_size = problem.y, _group_size(math.prod(_quads(problem)))
    # Taller windows share more between rows. Indices take registers, and narrow rows leave through shared memory.
    if problem.operation == "argmax":
        rows = min(max(y.extent // (2 * y.stride), 2), 5)
    else:
        rows = (
            4 if y.extent <= 8 else 8 if problem.inner > 1 or problem.x.outputs % VECTOR == 0 else min(y.extent // 2, 7)
        )
    return group_size, round_up(rows, VECTOR) if problem.inner > 1 else even_share(y.outputs, rows)


def _call(problem: Problem, group_size: int, rows: int) -> KernelCall | None:
    y, x, interleaved, (across, depth) = problem.y, problem.x, problem.inner > 1, _quads(problem)
    longest_line = max((rows - 1) * y.stride + y.extent, (VECTOR - 1) * x.stride + x.extent)
    if longest_line > LONGEST_LINE or across * depth > group_size or (interleaved and rows % VECTOR):
        return None
    load_width, store_width = (VECTOR, VECTOR) if interleaved else (gcd(x.inputs, VECTOR), gcd(x.outputs, VECTOR))
    # Staging spares 16-bit results their atomics. It also pays for narrow f32 stores, but not beside indices.
    staged = store_width < (2 if problem.result_type != "f32" else 1 if problem.operation == "argmax" else VECTOR)
    kernel = specialized(
        "separable",
        problem,
        group_size=group_size,
        tile_rows=rows,
        packs_positions=problem.operation != "argmax" or problem.source_type != "f32",
        depth=depth,
        longest_line=longest_line,
        load_width=load_width,
        store_width=store_width,
        stores=rows + 1 if staged else 0,
    )
    channel_blocks, down = ceil_div(problem.inner, VECTOR * depth), ceil_div(y.outputs, rows)
    scalars = {
        "tiles": problem.outer * channel_blocks * down,
        "tiles_per_group": group_size // (across * depth),
        "divisor_override": problem.divisor_override,
        "source_size": problem.source_size,
        "result_size": problem.result_size,
        "padded_size": (1, y.padded, x.padded),
        **fast_divisors(threads_across=across, channel_blocks=channel_blocks, tiles_down=down),
    }
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


SEPARABLE = Method({"group_size": GROUP_SIZES, "rows": (2, 3, 4, 5, 7, 8)}, _suits, _preferred, _call)

"""The separable method, which pools large overlapping windows down and then across in one pass."""

import math

from hostrt.integers import ceil_div, even_share, round_up
from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import Launch, Problem

# A tile's cells along the channels, where they come last. With fewer, two passes are as fast.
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
    return is_large and (problem.inner == 1 or problem.inner % (VECTOR * DEPTH) == 0)


def _cells(problem: Problem) -> tuple[int, int]:
    """A tile's cells across, and along the channels."""
    width = max(problem.x.inputs, problem.x.outputs)
    return (round_up(width, VECTOR), DEPTH) if problem.inner > 1 else (ceil_div(width, VECTOR), 1)


def _preferred(problem: Problem) -> Configuration:
    y, threads = problem.y, math.prod(_cells(problem))
    group_size = min(GROUP_SIZES, key=lambda size: max(size % threads / size, IDLE_SHARE))
    # Taller windows share more between rows. Indices take registers, and so leave room for fewer.
    rows = min(max(y.extent // (4 * y.stride), 2), 5) if problem.operation == "argmax" else 4 + (y.extent > 8)
    return group_size, VECTOR if problem.inner > 1 else even_share(y.outputs, rows)


def _launch(problem: Problem, group_size: int, rows: int) -> Launch | None:
    y, x, interleaved, (across, depth) = problem.y, problem.x, problem.inner > 1, _cells(problem)
    longest_line = max((rows - 1) * y.stride + y.extent, (VECTOR - 1) * x.stride + x.extent)
    if longest_line > LONGEST_LINE or across * depth > group_size or (interleaved and rows % VECTOR):
        return None
    channel_blocks, tiles_down = ceil_div(problem.inner, VECTOR * depth), ceil_div(y.outputs, rows)
    store_width = VECTOR if interleaved else math.gcd(x.outputs, VECTOR)
    # Staging does not pay beside indices, which are stored directly, unless it spares 16-bit results their atomics.
    splits_words = store_width == 1 and problem.result_type != "f32"
    whole_rows = splits_words or (store_width < VECTOR and problem.operation != "argmax")
    return problem.launch(
        "separable",
        tiles=problem.outer * tiles_down * channel_blocks,
        tiles_per_group=group_size // (across * depth),
        source_size=[y.inputs, x.inputs],
        result_size=[y.outputs, x.outputs],
        padded_size=[y.padded, x.padded],
        threads_across=across,
        channel_blocks=channel_blocks,
        tiles_down=tiles_down,
        group_size=group_size,
        tile_rows=rows,
        depth=depth,
        load_width=VECTOR if interleaved else math.gcd(x.inputs, VECTOR),
        store_width=store_width,
        stores=rows + 1 if whole_rows else 0,
        longest_line=longest_line,
    )


SEPARABLE = Method({"group_size": GROUP_SIZES, "rows": (2, 3, 4, 5, 7, 8, 10)}, _suits, _preferred, _launch)

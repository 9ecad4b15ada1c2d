"""Launching the separable kernels, which pool large overlapping windows down and then across in one pass."""

import math

from hostrt.integers import ceil_div, even_share, round_up
from hostrt.nn.methods.register_tile import MAX_TAPS
from hostrt.nn.problem import Launch, Problem, fast_divisor

CELL = 4
# A tile's cells along the channels, where they come last. With fewer, two passes are as fast.
DEPTH = 4
# Smaller windows are faster in the register-tile kernels, as are all that those take if rows are not whole cells.
MIN_TAPS = 25
# The taps of a line that a thread's registers hold, and LINE_LIMIT in the shader.
LONGEST_LINE = 32
# The smallest workgroup that leaves at most this share of its threads idle is the fastest on an H100.
GROUP_SIZES, IDLE_SHARE = range(64, 257, 32), 0.1


def separable(problem: Problem) -> Launch | None:
    """The launch, or None if this method does not suit the problem."""
    y, x = problem.y, problem.x
    if problem.backward or problem.is_adaptive or not problem.suits_fast_axes:
        return None
    if min(y.taps, x.taps) == 1 or problem.gathered < MIN_TAPS or not problem.overlaps:
        return None
    if problem.inner > 1:
        return None if problem.inner % (CELL * DEPTH) else _with_rows(problem, CELL)
    if x.outputs % CELL and problem.gathered <= MAX_TAPS:
        return None
    # Taller windows share more between rows. Indices take registers, and so leave room for fewer.
    rows = max(y.extent // (4 * y.stride), 2) if problem.operation == "argmax" else 4 + (y.extent > 8)
    return _with_rows(problem, even_share(y.outputs, min(rows, 5)))


def _with_rows(problem: Problem, rows: int) -> Launch | None:
    y, x, interleaved = problem.y, problem.x, problem.inner > 1
    width, depth = max(x.inputs, x.outputs), DEPTH if interleaved else 1
    across = round_up(width, CELL) if interleaved else ceil_div(width, CELL)
    longest_line = max((rows - 1) * y.stride + y.extent, (CELL - 1) * x.stride + x.extent)
    threads = across * depth
    if longest_line > LONGEST_LINE or threads > GROUP_SIZES[-1]:
        return None
    group_size = min(GROUP_SIZES, key=lambda size: max(size % threads / size, IDLE_SHARE))
    channel_blocks, tiles_down = ceil_div(problem.inner, CELL * depth), ceil_div(y.outputs, rows)
    store_width = CELL if interleaved else math.gcd(x.outputs, CELL)
    # Staging does not pay beside indices, which are stored directly, unless it spares 16-bit results their atomics.
    splits_words = store_width == 1 and problem.result_type != "f32"
    whole_rows = splits_words or (store_width < CELL and problem.operation != "argmax")
    return problem.launch(
        "separable",
        source_count=problem.source_count,
        result_count=problem.result_count,
        tiles=problem.outer * tiles_down * channel_blocks,
        tiles_per_group=group_size // threads,
        divisor_override=problem.divisor_override,
        source_size=[y.inputs, x.inputs],
        result_size=[y.outputs, x.outputs],
        padded_size=[y.padded, x.padded],
        **fast_divisor("threads_across", across),
        **fast_divisor("channel_blocks", channel_blocks),
        **fast_divisor("tiles_down", tiles_down),
        group_size=group_size,
        kernel_y=y.extent,
        kernel_x=x.extent,
        stride_y=y.stride,
        stride_x=x.stride,
        padding_y=y.padding,
        padding_x=x.padding,
        interleaved=interleaved,
        tile_rows=rows,
        depth=depth,
        load_width=CELL if interleaved else math.gcd(x.inputs, CELL),
        store_width=store_width,
        whole_rows=whole_rows,
        stores=rows + 1 if whole_rows else 0,
        longest_line=longest_line,
    )

"""The host's bound on the windows that reach a range of planes, which sizes registers and shared memory."""

import itertools

import numpy as np

from hostrt.nn.geometry import UNIT, bins, fixed_axes
from hostrt.nn.methods.method import output_rows_over
from hostrt.nn.methods.spread import zones_along, zones_over


def axes():
    for size in (9, 20, 51):
        yield from (bins(size, count) for count in (1, 2, 7, 60))
        for kernel, stride, ceil_mode in itertools.product((2, 3, 9), (1, 2, 9, 11), (False, True)):
            for padding in {(0, 0), (kernel // 2, kernel // 2), (kernel - 1, 0)}:
                yield fixed_axes("", [size], kernel, stride, [padding], 1, ceil_mode)[0]


def test_no_run_of_rows_is_reached_by_more_windows():
    for y in axes():
        edges, (planes, rows) = np.arange(y.outputs) * y.stride, np.divmod(np.arange(3 * y.inputs), y.inputs)
        positions = rows[:, None] + y.padding
        first = planes * y.outputs + ((edges + y.extent) // y.parts <= positions).sum(axis=1)
        end = planes * y.outputs + (edges // y.parts <= positions).sum(axis=1)
        for count in range(1, 2 * y.inputs):
            most = (end[count - 1 : count - 1 + y.inputs] - first[: y.inputs]).max()
            assert most <= output_rows_over(y, 1, count), (y, count)


def test_no_range_spans_more_zones():
    for x in (each for each in axes() if each.windows <= 2):
        edges, (rows, columns) = np.arange(x.outputs) * x.stride, np.divmod(np.arange(3 * x.inputs), x.inputs)
        positions = columns[:, None] + x.padding
        first, end = ((edges + x.extent) // x.parts <= positions).sum(axis=1), (edges // x.parts <= positions).sum(1)
        own = np.minimum(first + (np.maximum(end, 1) - 1) * (x.windows - 1), zones_along(x, x.outputs) - 1)
        zones = rows * zones_along(x, x.outputs) + own
        for count in range(1, 2 * x.inputs):
            most = (zones[count - 1 : count - 1 + x.inputs] - zones[: x.inputs]).max() + 1
            assert most <= zones_over(UNIT, x, count), (x, count)

"""Kernels and an operator for the tests of `hostrt.operator`."""

import numpy as np

import hostrt
from hostrt.runtime.queue import Observer
from tests.snippets import snippet

MATRIX = '[shape("rows, columns")]'
SIZES = "uniform uint rows, uniform uint columns"


def row_max(**arguments):
    return snippet(
        f'{MATRIX} StructuredBuffer<float> source; [shape("rows")] [overwrites] RWStructuredBuffer<float> peaks;',
        "float peak = -1e30; for (uint at = 0; at < columns; at++) peak = max(peak, source[id.x * columns + at]);"
        "peaks[id.x] = peak;",
        SIZES,
        '[grid("rows")]',
    )(**arguments)


def shift(**arguments):
    return snippet(
        f'{MATRIX} StructuredBuffer<float> source; [shape("rows")] StructuredBuffer<float> peaks;'
        f"{MATRIX} [overwrites] RWStructuredBuffer<float> result;",
        "for (uint at = id.x * columns; at < id.x * columns + columns; at++)"
        "result[at] = scale * (source[at] - peaks[id.x]);",
        f'{SIZES}, [bounds("-100", "100")] uniform float scale',
        '[grid("rows")]',
    )(**arguments)


def axpy():
    return snippet(
        '[shape("n")] StructuredBuffer<float> x; [shape("n")] RWStructuredBuffer<float> y;',
        "if (id.x < n) y[id.x] += gain * x[id.x];",
        "uniform uint n, uniform float gain",
        '[grid("n")]',
        64,
    )


@hostrt.operator(rows="x")
def lowered(x, *, scale=1.0):
    """Each row less its maximum."""
    return shift(source=x, peaks=row_max(source=x), scale=scale)


def expected(x, scale=1.0):
    return scale * (x - x.max(axis=1, keepdims=True))


def whole_numbers(rows, columns=3):
    return np.random.default_rng(rows).integers(-9, 9, (rows, columns)).astype(np.float32)


def counted(function, **options):
    """The operator, and a list that grows each time its function runs."""
    runs = []

    def noting(x, *arguments, **named):
        runs.append(x.shape)
        return function(x, *arguments, **named)

    return hostrt.operator(**options)(noting), runs


def plans_run(device):
    plans, observer = [], Observer()
    observer.started = lambda run: plans.append(run.plan)
    device.queue.watch(observer)
    return plans

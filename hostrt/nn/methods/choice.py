"""Choosing the method for a pooling problem."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div
from hostrt.nn.geometry import UNIT, Axis, bins
from hostrt.nn.methods.general import GENERAL, GROUP_SIZE, untuned
from hostrt.nn.methods.global_average import GLOBAL_AVERAGE
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, VECTOR
from hostrt.nn.methods.regions import SCATTERED, SPARSE
from hostrt.nn.methods.register_tile import MAX_TAPS, REGISTER_TILE, stores_directly
from hostrt.nn.methods.ring import RING
from hostrt.nn.methods.runs import RUNS
from hostrt.nn.methods.separable import SEPARABLE
from hostrt.nn.methods.shared_tile import SHARED_TILE
from hostrt.nn.methods.spread import SPREAD, SPREAD_PLANAR
from hostrt.nn.methods.strips import STRIPS
from hostrt.nn.problem import KernelCall, Problem
from hostrt.operators.tuning import Settings, Tunable, tuned
from hostrt.runtime.tuning.winners import size_class

# Where several suit a problem, the first is the fastest, unless `_favours_registers`.
METHODS = {
    "separable": SEPARABLE,
    "global_average": GLOBAL_AVERAGE,
    "spread": SPREAD,
    "spread_planar": SPREAD_PLANAR,
    "sparse": SPARSE,
    "scattered": SCATTERED,
    "ring": RING,
    "register_tile": REGISTER_TILE,
    "runs": RUNS,
    "strips": STRIPS,
    "shared_tile": SHARED_TILE,
    "general": GENERAL,
}
# Below this many taps in all, a dispatch takes about as long whatever its kernel, and compiling a
# specialized one would cost far more than it saves.
SMALLEST_TUNED_WORK = 2**18
# A global window is first reduced in runs of this many taps if there are too few windows to fill a GPU.
RUN_TAPS = 2048
# With more windows over an input, the backward of an average is run as a forward where it can be.
MOST_WINDOWS_BACKWARD = 16


class Split(NamedTuple):
    """A pass done as two, of which the second reads the first's result."""

    first_problem: Problem
    first: "KernelCall | Split"
    second: "KernelCall | Split"


def choose(problem: Problem, info: DeviceInfo) -> KernelCall | Split:
    """The fastest method that suits the problem and the device."""
    if problem.z.is_global and problem.y.is_global and not problem.z.is_unit:
        problem = replace(problem, z=UNIT, y=bins(problem.z.inputs * problem.y.inputs, 1))
    if problem.result_count * problem.gathered < SMALLEST_TUNED_WORK:
        return untuned(problem)
    problem = _as_forward(problem) or problem
    for name in ("register_tile", *METHODS) if _favours_registers(problem) else METHODS:
        method = METHODS[name]
        halves = _halves(problem) if method is RUNS else None
        if halves and 4 * halves[0].result_count <= info.max_buffer_bytes:
            return Split(halves[0], choose(halves[0], info), choose(halves[1], info))
        if method.suits(problem) and (call := method.choose(problem, info)):
            return tuned(info, partial(_tunable, problem, info, name), partial(_call_of, problem, info)) or call
    return untuned(problem)


def _tunable(problem: Problem, info: DeviceInfo, default: str) -> Tunable:
    """A maximum is the same by any method. A sum keeps its order only within one, and with the same threads."""

    def all_settings(name: str) -> Iterator[Settings]:
        method = METHODS[name]
        for each in method.configurations(problem, info):
            yield {"method": name, **dict(zip(method.options, each, strict=True))}

    def alternatives() -> Iterator[Settings]:
        if problem.backward or problem.operation == "avg":
            threads = first.get("threads_per_output")
            return (each for each in all_settings(default) if each.get("threads_per_output") == threads)
        return filter(None, chain.from_iterable(zip_longest(*map(all_settings, METHODS))))

    first = next(all_settings(default))
    return Tunable((replace(problem, outer=size_class(problem.outer)), first), first, alternatives)


def _call_of(problem: Problem, info: DeviceInfo, settings: Settings) -> KernelCall | None:
    method = METHODS[settings["method"]]
    configuration = tuple(settings[name] for name in method.options)
    return method.runnable(problem, info, configuration) if method.suits(problem) else None


def _as_forward(problem: Problem) -> Problem | None:
    """With a stride of 1 and one divisor, an average's backward is an average too. Large windows are faster so."""
    if not (problem.backward and problem.operation == "avg" and problem.gathered > MOST_WINDOWS_BACKWARD):
        return None
    if not (problem.is_dense and all(axis.stride == 1 for axis in problem.axes) and problem.common_divisor):
        return None
    z, y, x = (
        Axis(a.outputs, a.inputs, 1, 1, a.extent, 1, a.extent - 1 - a.padding, a.inputs + a.extent - 1)
        for a in problem.axes
    )
    return replace(problem, backward=False, z=z, y=y, x=x, divisor_override=problem.common_divisor)


def _favours_registers(problem: Problem) -> bool:
    width, is_planar = problem.result_size[2], problem.inner == 1
    if not problem.backward:
        return is_planar and width % VECTOR > 0
    if not is_planar:
        return problem.operation == "avg" or problem.gathered <= 9 or problem.y.windows == 1
    if problem.gathered == 1:
        if problem.result_type != "f32" and not problem.z.is_unit and width < 24:  # tiles would be half empty
            return False
        return problem.x.stride <= 2 or stores_directly(problem)
    # The backward of a maximum tests each input against every window that holds it, and odd rows cost more.
    # But a region of a large plane has few rows, so that many of its windows are also its neighbours'.
    if problem.operation == "avg" or problem.y.is_unit or width > (400 if problem.gathered <= 4 else 64):
        return True
    is_cheap = stores_directly(problem) or (problem.result_type != "f32" and width % 2 == 0)
    return (0 if is_cheap else 4) < problem.gathered <= 9


def _halves(problem: Problem) -> tuple[Problem, Problem] | None:
    z, y, x = problem.axes
    if not problem.is_dense or (problem.backward and problem.operation == "max"):
        return None
    taps, override = problem.gathered, problem.divisor_override
    if problem.backward:
        if problem.is_adaptive or not 1 < x.windows < taps:
            return None
        first, second = (z, y, bins(x.outputs, x.outputs)), (bins(z.inputs, z.inputs), bins(y.inputs, y.inputs), x)
    elif problem.is_global:
        run, threads = (RUN_TAPS, GROUP_SIZE) if problem.inner == 1 else (RUN_TAPS // 8, 8)
        if taps < 8 * run or problem.result_count * threads >= THREADS_TO_FILL_A_GPU:
            return None
        runs, override = ceil_div(taps, run), override or taps
        first, second = (UNIT, UNIT, Axis(taps, runs, run, 1, run, 1, 0, taps)), (UNIT, UNIT, bins(runs, 1))
    elif 1 < x.taps < taps and taps > MAX_TAPS and problem.overlaps:
        first, second = (bins(z.inputs, z.inputs), bins(y.inputs, y.inputs), x), (z, y, bins(x.outputs, x.outputs))
    else:
        return None
    between = "f32" if problem.operation == "avg" else problem.source_type  # a maximum needs no rounding
    shared, counts_padding = (problem.operation, problem.backward, problem.outer, problem.inner), problem.counts_padding
    return (
        Problem(*shared, *first, problem.source_type, between, counts_padding, int(bool(override)), problem.squares),
        Problem(*shared, *second, between, problem.result_type, counts_padding, override),
    )

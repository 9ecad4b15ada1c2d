"""Choosing the kernels for a pooling problem, and running them on tensors."""

import math
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.nn.copy import take
from hostrt.nn.geometry import Axis
from hostrt.nn.methods import avg_backward, register_tile
from hostrt.nn.methods.general import GROUP_SIZE, THREADS_TO_FILL_A_GPU, general
from hostrt.nn.methods.separable import separable
from hostrt.nn.methods.shared_tile import shared_tile
from hostrt.nn.problem import Problem
from hostrt.registry.expression import ceil_div
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Tensor
from hostrt.runtime.launch import Preset
from hostrt.runtime.spec import CHANNELS_LAST, DTYPES

# Below this many taps in all, a launch takes about as long whatever its kernel, and compiling a
# specialized one would cost far more than it saves.
SMALLEST_TUNED_WORK = 2**18
# A global window is first reduced in pieces of this size if there are too few windows to fill a GPU.
PIECE = 2048


class Split(NamedTuple):
    """A pass done as two, of which the second reads the first's result."""

    first: "Plan"
    second: "Plan"


class Plan(NamedTuple):
    problem: Problem
    method: Preset | Split


@lru_cache(maxsize=1024)
def plan(problem: Problem, info: DeviceInfo) -> Plan:
    """The fastest method that suits the problem and the device."""
    if problem.z.is_global and problem.y.is_global:
        problem = problem._replace(z=Axis.unpooled(1), y=Axis.adaptive(problem.z.inputs * problem.y.inputs, 1))
    if problem.result_count * problem.gathered < SMALLEST_TUNED_WORK:
        return Plan(problem, general(problem, tuned=False))
    if preset := _if_runnable(separable(problem), info) or register_tile.register_tile(problem):
        return Plan(problem, preset)
    if avg_backward.suits(problem):
        steps = [Plan(*step) for step in avg_backward.passes(problem, info.max_workgroup_threads)]
        return steps[0] if len(steps) == 1 else Plan(problem, Split(*steps))
    halves = _halves(problem)
    if halves and 4 * halves[0].result_count <= info.max_buffer_bytes:
        return Plan(problem, Split(plan(halves[0], info), plan(halves[1], info)))
    return Plan(
        problem, _if_runnable(shared_tile(problem, info.max_workgroup_threads), info) or general(problem, tuned=True)
    )


def _if_runnable(preset: Preset | None, info: DeviceInfo) -> Preset | None:
    if preset and unsupported_reason(preset.kernel, info, {**preset.kernel.defaults, **preset.scalars}):
        return None
    return preset


def _halves(problem: Problem) -> tuple[Problem, Problem] | None:
    z, y, x = problem.axes
    if problem.backward or not all(axis.is_dense for axis in problem.axes):
        return None
    taps, unit, override = problem.gathered, Axis.unpooled(1), problem.divisor_override
    if all(axis.is_global for axis in problem.axes):
        if taps < 8 * PIECE or problem.result_count * GROUP_SIZE >= THREADS_TO_FILL_A_GPU:
            return None
        pieces = ceil_div(taps, PIECE)
        first = problem._replace(z=unit, y=unit, x=Axis(taps, pieces, PIECE, 1, PIECE, 1, 0, taps))
        second, override = problem._replace(z=unit, y=unit, x=Axis.adaptive(pieces, 1)), override or taps
    elif 1 < x.taps < taps and taps > register_tile.MAX_TAPS and problem.overlaps:
        first = problem._replace(z=Axis.unpooled(z.inputs), y=Axis.unpooled(y.inputs))
        second = problem._replace(x=Axis.unpooled(x.outputs))
    else:
        return None
    between = "f32" if problem.operation == "avg" else problem.source_type  # a maximum needs no rounding
    return (
        first._replace(result_type=between, divisor_override=int(bool(override))),
        second._replace(source_type=between, divisor_override=override),
    )


def run(planned: Plan, source: Tensor, result: Tensor, indices: Tensor | None = None) -> None:
    """Pool `source` into `result`. An argmax writes `indices`, and the backward of a maximum reads them."""
    method, device = planned.method, source.device
    if isinstance(method, Preset):
        if indices is None:
            device.dispatch(method, source=source, result=result)
        else:
            device.dispatch(method, source=source, result=result, indices=indices)
        return
    problem = method.first.problem
    between = device.empty(problem.result_count, DTYPES[problem.result_type])
    if indices is None:
        run(method.first, source, between)
        run(method.second, between, result)
        return
    first_indices, second_indices = device.empty(between.size, indices.dtype), device.empty(indices.size, indices.dtype)
    run(method.first, source, between, first_indices)
    run(method.second, between, result, second_indices)
    positions, targets = math.prod(planned.problem.result_size), math.prod(problem.result_size)
    take(first_indices, second_indices, indices, positions=positions, targets=targets, inner=problem.inner)


def outer_and_inner(shape: tuple[int, ...], rank: int, layout: str) -> tuple[int, int]:
    """How many elements lie outside and inside the spatial axes, in stored order."""
    return (shape[0], shape[1]) if layout == CHANNELS_LAST else (math.prod(shape[:-rank]), 1)

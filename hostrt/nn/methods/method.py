"""What every method has: its legal configurations, and apart from them the choice of one."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div
from hostrt.nn.geometry import Axis
from hostrt.nn.problem import Launch, Problem
from hostrt.registry.needs import unsupported_reason

VECTOR = 4
# A large GPU is busy with this many threads.
THREADS_TO_FILL_A_GPU = 2**17
# A value for each of a method's options, in their order.
Configuration = tuple[int, ...]


class Method(NamedTuple):
    options: Mapping[str, Iterable[int]]  # the values worth trying
    suits: Callable[[Problem], bool]
    preferred: Callable[[Problem], Configuration]  # the fastest on an H100
    launch: Callable[..., Launch | None]  # from a problem that it suits and a configuration, if that fits

    def configurations(self, problem: Problem, info: DeviceInfo) -> Iterator[Configuration]:
        """All that fit the problem and the device: the preferred one, and then the nearest to it."""
        candidates = self._nearest_first(problem) if self.suits(problem) else ()
        return (each for each in candidates if self.runnable(problem, info, each))

    def choose(self, problem: Problem, info: DeviceInfo) -> Launch | None:
        first = next(self.configurations(problem, info), None)
        return None if first is None else self.launch(problem, *first)

    def runnable(self, problem: Problem, info: DeviceInfo, configuration: Configuration) -> Launch | None:
        launch = self.launch(problem, *configuration)
        reason = launch and unsupported_reason(launch.kernel, info, launch.kernel.defaults | launch.scalars)
        return None if reason else launch

    def _nearest_first(self, problem: Problem) -> Iterator[Configuration]:
        yield (preferred := self.preferred(problem))
        target, candidates = list(map(math.log1p, preferred)), itertools.product(*self.options.values())
        others = (each for each in candidates if each != preferred)
        yield from sorted(others, key=lambda each: math.dist(map(math.log1p, each), target))


def vectors(elements: int, group_size: int, width: int = VECTOR) -> int:
    """The accesses per thread that move a range of elements, wherever it starts within an access."""
    return ceil_div(elements + width - 1, width * group_size)


def repeats(threads: int, most: int) -> int:
    """How many threads' work one can do in turn, and still leave enough of them."""
    return min(threads // (4 * THREADS_TO_FILL_A_GPU) + 1, most)


def windows_over(axis: Axis, inputs: int) -> int:
    """The most windows that reach a run of inputs, if the axis has no end."""
    return ceil_div((inputs - 1) * axis.parts + axis.extent, axis.stride)


def output_rows_over(problem: Problem, elements: int) -> int:
    """The most rows of windows that reach a range of the input's planes."""
    y = problem.y
    planes, rows = divmod(ceil_div(elements - 1, problem.x.inputs), y.inputs)
    # The remaining rows may lie in two planes, and each piece's count is rounded up.
    both_pieces = ((rows - 1) * y.parts + 2 * (y.extent + y.stride - 1)) // y.stride
    return planes * y.outputs + min(both_pieces, (rows + 1) * y.windows)


def suits_regions(problem: Problem) -> bool:
    """Whether it is the backward of a maximum over planes, whose rows are short enough for `Regions`."""
    is_planar = problem.inner == 1 and problem.suits_fast_axes and problem.x.inputs <= 2048
    return problem.backward and problem.operation == "max" and is_planar


def regions(problem: Problem, group_size: int, stores: int, most_rounds: int) -> tuple[int, dict[str, int]]:
    """The most windows that reach one of a kernel's `Regions`, and the arguments that define those."""
    y, x, cells = problem.y, problem.x, group_size * stores * VECTOR
    plane = y.inputs * x.inputs
    planes = (cells - (VECTOR - 1) * bool(plane % VECTOR)) // plane
    planes = planes if planes * plane >= 0.75 * cells else 0
    rounds = repeats(problem.result_count // cells * group_size, most_rounds)
    shape = {"length": planes * plane or cells, "whole_planes": planes, "group_size": group_size, "stores": stores}
    return (planes * y.outputs or output_rows_over(problem, cells)) * x.outputs, shape | {"rounds": rounds}

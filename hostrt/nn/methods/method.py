"""What every method has: its legal configurations, and apart from them the choice of one."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div
from hostrt.nn.geometry import Axis
from hostrt.nn.problem import KernelCall, Problem
from hostrt.registry.needs import unsupported_reason

VECTOR = 4
# A large GPU is busy with this many threads.
THREADS_TO_FILL_A_GPU = 2**17
# A value for each of a method's options, in their order.
Configuration = tuple[int, ...]


class Method(NamedTuple):
    options: Mapping[str, Sequence[int]]  # the values worth trying
    suits: Callable[[Problem], bool]
    preferred: Callable[[Problem], Configuration]  # the fastest on an H100 or H200
    call: Callable[..., KernelCall | None]  # from a problem that it suits and a configuration, if that fits

    def configurations(self, problem: Problem, info: DeviceInfo) -> Iterator[Configuration]:
        """All that fit the problem and the device: the preferred one, and then the nearest to it."""
        candidates = self._nearest_first(problem) if self.suits(problem) else ()
        return (each for each in candidates if self.runnable(problem, info, each))

    def choose(self, problem: Problem, info: DeviceInfo) -> KernelCall | None:
        """The call of the first of `configurations`, for a problem that it suits."""
        return next(filter(None, (self.runnable(problem, info, each) for each in self._nearest_first(problem))), None)

    def runnable(self, problem: Problem, info: DeviceInfo, configuration: Configuration) -> KernelCall | None:
        if not (call := self.call(problem, *configuration)):
            return None
        kernel, constants = call.specialized
        return None if unsupported_reason(kernel, info, constants) else call

    def _nearest_first(self, problem: Problem) -> Iterator[Configuration]:
        yield (preferred := self.preferred(problem))
        target = list(map(math.log1p, preferred))
        others = (each for each in itertools.product(*self.options.values()) if each != preferred)
        yield from sorted(others, key=lambda each: math.dist(map(math.log1p, each), target))


def vectors(elements: int, group_size: int, width: int = VECTOR) -> int:
    """The accesses per thread that move a range of elements, wherever it starts within an access."""
    return ceil_div(elements + width - 1, width * group_size)


def per_vector(dtype: str) -> int:
    """The elements of the widest access, which has 16 bytes."""
    return VECTOR if dtype == "f32" else 2 * VECTOR


def repeats(threads: int, most: int) -> int:
    """How many threads' work one can do in turn, and still leave enough of them."""
    return min(threads // (4 * THREADS_TO_FILL_A_GPU) + 1, most)


def windows_over(axis: Axis, inputs: int) -> int:
    """The most windows that reach a run of inputs, if the axis has no end."""
    return ceil_div((inputs - 1) * axis.parts + axis.extent, axis.stride)


def output_rows_over(y: Axis, width: int, elements: int) -> int:
    """The most rows of windows that reach a range of the input's planes."""
    planes, rows = divmod(ceil_div(elements - 1, width), y.inputs)
    # The remaining rows may lie in two planes, and each plane's count is rounded up.
    in_both = ((rows - 1) * y.parts + 2 * (y.extent + y.stride - 1)) // y.stride
    return planes * y.outputs + min(in_both, (rows + 1) * y.windows)

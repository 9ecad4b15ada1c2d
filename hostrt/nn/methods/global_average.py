"""The method for the backward of an average over whole planes."""

from hostrt.integers import gcd
from hostrt.nn.methods.method import VECTOR, Method
from hostrt.nn.problem import KernelCall, Problem, magic, specialized

OPTIONS = {"group_size": (128, 256, 512), "stores": (1, 2, 4)}
MIN_POSITIONS = 8


def _suits(problem: Problem) -> bool:
    if not (problem.backward and problem.operation == "avg" and problem.suits_fast_axes):
        return False
    # The spread methods round a 16-bit result once, but need whole words of channels, or many planes.
    if problem.result_type != "f32" and (problem.inner % VECTOR == 0 or (problem.inner == 1 and problem.outer >= 256)):
        return False
    return problem.y.is_global and problem.x.is_global and problem.y.inputs * problem.x.inputs >= MIN_POSITIONS


def _call(problem: Problem, group_size: int, stores: int) -> KernelCall:
    positions, inner = problem.y.inputs * problem.x.inputs, problem.inner
    layout = {"planar": inner == 1, "load_width": gcd(inner, VECTOR)}
    kernel = specialized("global", problem, group_size=group_size, stores=stores, **layout)
    scalars = {
        "divisor_override": problem.divisor_override,
        "positions_magic": magic(positions),
        "inner_magic": magic(inner),
    }
    return KernelCall(kernel, scalars, problem.source_count, (problem.outer, positions, inner))


GLOBAL_AVERAGE = Method(OPTIONS, _suits, lambda problem: (512 if problem.result_type == "f32" else 128, 2), _call)

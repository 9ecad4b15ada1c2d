"""The method for the backward of an average over whole planes."""

import math

from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import Launch, Problem

MIN_POSITIONS = 8


def _suits(problem: Problem) -> bool:
    is_global = problem.suits_fast_axes and problem.y.is_global and problem.x.is_global
    is_long = problem.y.inputs * problem.x.inputs >= MIN_POSITIONS
    return problem.backward and problem.operation == "avg" and is_global and is_long


def _preferred(problem: Problem) -> Configuration:
    return (512, 2) if problem.result_type == "f32" else (128, 2)


def _launch(problem: Problem, group_size: int, stores: int) -> Launch:
    layout = {"planar": problem.inner == 1, "load_width": math.gcd(problem.inner, VECTOR)}
    positions = problem.y.inputs * problem.x.inputs
    return problem.launch("global", positions=positions, group_size=group_size, stores=stores, **layout)


GLOBAL_AVERAGE = Method({"group_size": (128, 256, 512), "stores": (1, 2, 4)}, _suits, _preferred, _launch)

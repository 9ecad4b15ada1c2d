"""Running one step in checked mode, in as many parts and runs as its shadows need."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Step, Timings, with_addresses
from hostrt.errors import Error
from hostrt.registry.expression import evaluate
from hostrt.runtime.debug.contents import pointer_names
from hostrt.runtime.debug.faults import Grid, explain, with_caller
from hostrt.runtime.debug.guarded import Guarded, GuardedRun, trusted_kernels
from hostrt.runtime.debug.printing import printed
from hostrt.runtime.debug.shadows import BufferShadows, Unwritten
from hostrt.runtime.storage import Storage
from hostrt.spirv.guards import Checks
from hostrt.spirv.guards.report import OUT_OF_EPOCHS, POINTER_SPACING, PRINT_CALLS, Fault

Triple = tuple[int, int, int]

# A dispatch whose workgroups need more shadow than this runs in parts.
MAX_SHADOW_WORDS = 2**21
# Of the printf calls between two waits.
MAX_PRINTS = 10_000


@dataclass
class Outcome:
    error: Error | None = None
    warning: str | None = None
    prints: list[tuple[tuple[int, ...], str]] = field(default_factory=list)  # each after its thread's z, y and x
    print_calls: int = 0


def check_step(
    backend: Backend,
    step: Step,
    storages: Sequence[Storage],
    unwritten: Unwritten | None = None,
    timings: Timings | None = None,
) -> Outcome:
    """It is strict if it is given `unwritten`, which it brings up to date. The step's groups must be known."""
    kernel, constants, buffers = step.origin.kernel, step.origin.constants, [each.buffer for each in storages]
    *workgroup, shared_bytes = (evaluate(size, constants) for size in (*kernel.workgroup, kernel.shared_bytes))
    grid, groups = Grid(workgroup, step.groups), math.prod(step.groups)
    shadows = None if unwritten is None else BufferShadows(backend, step, storages, unwritten)
    is_at_risk = backend.info.kind == "software" and id(kernel) not in trusted_kernels()
    checks = Checks(watches_loops=bool(shadows) or is_at_risk, strict=shadows.strict(grid) if shadows else None)
    seen = [POINTER_SPACING * number for number, _ in enumerate(pointer_names(kernel), 1)]
    guarded = Guarded(backend, step, buffers, checks, seen)
    module, inputs, step = guarded.module, guarded.inputs, _with_addresses(backend, step, buffers, seen)
    shadow_words = module.shadow.words(shared_bytes)
    inputs |= {("shadow start",): module.shadow_start, ("shadow words",): shadow_words, ("group stride",): grid.stride}
    inputs |= {("groups", axis): count for axis, count in enumerate(step.groups)}
    most = min(max(MAX_SHADOW_WORDS // shadow_words, 1), groups) if shadow_words else groups
    found = list[Fault]()
    for run in shadows.runs(guarded, most * shadow_words) if shadows else [GuardedRun(guarded)]:
        outcome, parts, faults = Outcome(), Timings(), list[Fault]()  # only the last run counts, but for its faults
        for first, size in _parts(step.groups, most):
            for axis, (group, threads) in enumerate(zip(first, workgroup, strict=True)):
                inputs |= {("first group", axis): group, ("first thread", axis): group * threads}
            report = run(step._replace(groups=size), None if timings is None else parts)
            faults += filter(None, [module.fault(report)])
            if report[PRINT_CALLS] and len(outcome.prints) < MAX_PRINTS:
                outcome.prints += printed(report, module.sites)
            outcome.print_calls += int(report[PRINT_CALLS])
            if report[OUT_OF_EPOCHS]:
                limit = 2**module.shadow.group_bits.epoch - 2
                outcome.warning = f"{kernel.label}: races were looked for only up to a thread's barrier {limit:,}"
        if faults:
            worst = min(faults, key=_priority)
            found.append(worst._replace(threads=sum(fault.threads for fault in faults if fault.rank == worst.rank)))
    if found:
        fault = min(found, key=_priority)
        outcome.error = with_caller(explain(fault, kernel, step.origin.specs, seen, grid, module.shadow))
    if timings is not None and parts:
        timings.append((step, parts[0][1], parts[0][1] + sum(last - first for _, first, last in parts)))
    return outcome


def _priority(fault: Fault) -> tuple[int, tuple[int, ...]]:
    return -fault.rank, fault.thread[::-1]


def _with_addresses(backend: Backend, step: Step, buffers: Sequence[Buffer], seen: Sequence[int]) -> Step:
    """The step with these addresses in its pointers, and with no launch that the device reads."""
    if (extras := step.extras) is None:
        return step
    pointers = tuple(
        each._replace(start=address - buffers[each.role].address)
        for address, each in zip(seen, extras.pointers, strict=True)
    )
    for block, data in extras.blocks if pointers else ():
        backend.upload(buffers[block], np.frombuffer(with_addresses(data, block, pointers, buffers), np.uint8))
    return step._replace(extras=extras._replace(pointers=pointers, launch=None))


def _parts(groups: Triple, most: int) -> Iterator[tuple[Triple, Triple]]:
    """Boxes of at most so many workgroups: the first group of each, and its size."""
    axes: list[list[tuple[int, int]]] = []
    for count in groups:
        size = max(min(count, most), 1)
        axes.append([(at, min(size, count - at)) for at in range(0, count, size)])
        most //= size
    for (z, depth), (y, height), (x, width) in itertools.product(*reversed(axes)):
        yield (x, y, z), (width, height, depth)

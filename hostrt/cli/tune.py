"""`hostrt tune`."""

import ast
import math
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tqdm import tqdm

from hostrt.bench.tunable import ASSIGN, POOLING, Case, calls_of, common_cases
from hostrt.cli import run_values
from hostrt.cli.options import Commands, add_command, add_device_options
from hostrt.cli.run import add_kernel_options, prepare
from hostrt.errors import ArgumentError
from hostrt.operators.tuning import tunables_of, tune_one
from hostrt.runtime import Device
from hostrt.runtime.tuning.kernels import autotune
from hostrt.runtime.tuning.race import Trial, deadline_of
from hostrt.tables import printable, table

# A software device tunes the common cases at this fraction of their batch.
SOFTWARE_SHRINK = 32


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", tune)
    parser.add_argument("name", nargs="?", metavar="KERNEL|OPERATOR", help="default: common calls of the operators")
    add_kernel_options(
        parser, "a kernel's arguments, as for run; or an operator's, with a shape for each array: x=8,64,56,56"
    )
    parser.add_argument(
        "--layout",
        choices=("contiguous", "channels_last"),
        default="contiguous",
        help="that of a pooling operator's input",
    )
    parser.add_argument(
        "--budget", type=float, default=120, metavar="SECONDS", help="how long to go on trying; default: %(default)s"
    )
    parser.add_argument(
        "--rtol", type=float, help="how far a kernel's outputs may be from the default's; default: by their dtype"
    )
    parser.add_argument(
        "--atol", type=float, help="the same in absolute terms; default: rtol times their largest value"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="hide the progress bar")
    add_device_options(parser)


def tune(options: Namespace) -> None:
    """Find and store the fastest configuration of a kernel, or of the built-in operators, on a device."""
    deadline = deadline_of(options.budget)
    with Device(options.backend, options.device, checked=False) as device:
        print(printable(f"{device.name} on {device.backend}"), flush=True)
        if options.name is None:
            shrink = SOFTWARE_SHRINK if device.info.kind == "software" else 1
            _tune_operators(device, common_cases(shrink), deadline, options)
        elif (options.name == ASSIGN or POOLING.fullmatch(options.name)) and not (options.source or options.registry):
            _tune_operators(device, [_case(options)], deadline, options)
        else:
            _tune_kernel(device, options)


def _tune_kernel(device: Device, options: Namespace) -> None:
    job = prepare(device, options, saves=[])
    device.registry = job.candidates
    settings = {name: getattr(options, name) for name in ("rtol", "atol", "budget")}
    settings["progress"] = partial(
        tqdm, desc=printable(job.kernel.name), unit=" trials", leave=False, disable=options.quiet
    )
    best = autotune(device, job.kernel.name, job.threads, job.arguments, settings)
    default = next(trial for trial in best.trials if math.isfinite(trial.seconds))
    rows = []
    for trial in sorted(best.trials, key=lambda trial: trial.seconds):
        is_best = trial.configuration == (best.kernel, best)
        remarks = [*["stored"] * is_best, *["default"] * (trial is best.trials[0])]
        remarks += [f"{word}: {why}" for word, why in (("skipped", trial.skipped), ("dropped", trial.dropped)) if why]
        rows.append((trial.configuration, _microseconds(trial), _gain(default, trial), ", ".join(remarks)))
    print(table(("configuration", "us", "gain", ""), rows))
    if best.untried:
        print(f"{best.untried:,} configurations were not tried within the budget of {options.budget:g} s")


def _tune_operators(device: Device, cases: list[Case], deadline: float, options: Namespace) -> None:
    rows: list[tuple[object, ...]] = []
    passes_left = sum(1 + bool(POOLING.fullmatch(each.operator)) + ("max" in each.operator) for each in cases)
    with tqdm(total=passes_left, unit=" passes", leave=False, disable=options.quiet) as bar:

        def shown(all_settings: Iterable[Any]) -> Iterator[Any]:
            for settings in all_settings:
                bar.set_postfix_str(_described(settings))
                yield settings

        for case in cases:
            if rows and time.monotonic() > deadline:
                rows.append((case.operator, case, "", "", "", "", "not tried within the budget"))
                continue
            for name, calls in _checked_calls(device, case):
                bar.set_description(name)
                tunables = tunables_of(device, calls[0])
                rows += [(name, case, "", "", "", "", "too small to have a choice")] * (not tunables)
                for at, tunable in enumerate(tunables):
                    share = (deadline - time.monotonic()) / passes_left / (len(tunables) - at)
                    winner, trials = tune_one(device, tunable, calls, time.monotonic() + share, shown)
                    choice = "the default" if winner is trials[0] else _described(winner.configuration)
                    times = _microseconds(trials[0]), _microseconds(winner), _gain(trials[0], winner)
                    rows.append((name, case, len(trials), *times, choice))
                passes_left -= 1
                bar.update()
    print(table(("operator", "case", "tried", "default us", "tuned us", "gain", "choice"), rows))


def _checked_calls(device: Device, case: Case) -> Iterator[Any]:
    """Python raises TypeError for an operator's missing or unknown argument."""
    try:
        for name, calls in calls_of(device, case):
            calls[0]()
            yield name, calls
    except TypeError as error:
        raise ArgumentError(f"tune: {error}") from None


def _case(options: Namespace) -> Case:
    texts = run_values.pairs(options.assignments)
    arrays = [name for name in ["x", "codebook"] if name in texts]
    shapes = {name: run_values.sizes(f"the shape of {name}", texts.pop(name)) for name in arrays}
    others = {name: _value(text) for name, text in texts.items()}
    return Case(options.name, shapes, others, options.dtype or "f32", options.layout)


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return text


def _described(settings: dict[str, Any]) -> str:
    return " ".join(str(value) if name == "method" else f"{name}={value}" for name, value in settings.items())


def _microseconds(trial: Trial[Any]) -> str:
    return f"{trial.seconds * 1e6:,.1f}" if math.isfinite(trial.seconds) else "-"


def _gain(default: Trial[Any], trial: Trial[Any]) -> str:
    return f"{default.seconds / trial.seconds:.2f}x" if 0 < trial.seconds < math.inf else "-"

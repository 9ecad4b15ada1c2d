"""`Device.autotune`."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from hostrt.errors import ArgumentError, DeviceError, Error
from hostrt.registry import Kernel
from hostrt.runtime.binding.arrays import upload_arrays, variant_for
from hostrt.runtime.tuning import winners
from hostrt.runtime.tuning.bench import Bench, Configuration
from hostrt.runtime.tuning.lookup import described, for_variant, named_constants, rivals_of, subject_of
from hostrt.runtime.tuning.race import Trial, deadline_of, race

# `autotune` takes these itself, unless the kernel has an argument of the name.
OPTIONS = ("reference", "rtol", "atol", "budget")
MAX_CONFIGURATIONS = 10_000


class Tuned(dict[str, Any]):
    """The best configuration's constants. `kernel` is its variant, and `trials` are all that were tried."""

    kernel: Kernel
    trials: list[Trial[Configuration]]
    untried: int  # for lack of time


def autotune(
    device: Any, kernel: Any, threads: Any, given: Mapping[str, Any], options: Mapping[str, Any] | None = None
) -> Tuned:
    """Without `options`, those are among the arguments."""
    device.queue.announce("autotune")
    registry = device.plans.registry_with(kernel) if isinstance(kernel, str) else None
    first = registry.variants(kernel)[0] if registry else kernel
    if not isinstance(first, Kernel):
        raise ArgumentError(f"autotune: kernel must be a name or a Kernel, got {type(kernel).__name__}")
    if options is None:
        options = {name: given[name] for name in OPTIONS if name in given and name not in first.arguments}
        given = {name: value for name, value in given.items() if name not in options}
    for name in ("rtol", "atol"):
        if not isinstance(value := options.get(name) or 0, int | float) or not value >= 0:
            raise ArgumentError(f"autotune: {name} must be a number that is not negative, got {value!r}")
    deadline = deadline_of(options.get("budget"))
    device.wait()  # so that a fault of earlier work is not laid at a configuration
    given, uploaded = upload_arrays(device, kernel, given)
    arguments = {**given, **uploaded}
    rivals = rivals_of(variant_for(device, kernel, arguments, {}), registry, arguments)
    fixed = named_constants(rivals, arguments)
    configurations = _configurations(rivals, fixed)
    bench = Bench(device, configurations, threads, arguments, options)
    winner, trials = race(device, options.get("progress", iter)(configurations), bench.prepare, deadline)
    if dropped := "".join(f"\n  {each.configuration}: {each.dropped}" for each in trials if each.dropped):
        if winner is None:
            raise Error(f"autotune: no configuration of {first.name} gives the right output:{dropped}")
        warnings.warn(f"autotune: dropped these configurations of {first.name}:{dropped}", stacklevel=3)
    if winner is None:
        raise DeviceError(f"autotune: no configuration of {first.name} can run: {trials[0].skipped}")
    best, constants = winner.configuration
    for contenders, named in itertools.product((rivals, [best]), (fixed, fixed | constants)):
        whole = for_variant(best, rivals, bench.call | named) if contenders is not rivals else bench.call | named
        if (call := described(contenders, threads, whole)) is not None:
            entry = {"kernel": best.label, "constants": constants, "call": call, "implied": bench.implied}
            winners.save(device.info, subject_of(contenders), repr(sorted(call.items())), entry)
    device.plans.clear()
    result = Tuned(constants)
    result.kernel, result.trials, result.untried = best, trials, len(configurations) - len(trials)
    return result


def _configurations(rivals: Sequence[Kernel], fixed: Mapping[str, Any]) -> list[Configuration]:
    """Each variant's default first, and then those that change the fewest constants."""
    found = []
    for kernel in rivals:
        free = [each for each in kernel.constants if each.tune and each.id is not None and each.name not in fixed]
        choices = itertools.product(*(dict.fromkeys((each.default, *each.tune)) for each in free))
        for values in itertools.islice(choices, MAX_CONFIGURATIONS + 1):
            constants = {each.name: value for each, value in zip(free, values, strict=True)}
            found.append((sum(constants[each.name] != each.default for each in free), Configuration(kernel, constants)))
    if len(found) > MAX_CONFIGURATIONS:
        raise ArgumentError(
            f"autotune: {rivals[0].name} has more than {MAX_CONFIGURATIONS:,} configurations; fix some constants"
        )
    return [configuration for _, configuration in sorted(found, key=lambda pair: pair[0])]

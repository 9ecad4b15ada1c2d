"""`Device.autotune`."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import TOLERANCES, assert_matches
from hostrt.errors import ArgumentError, DeviceError, DeviceLostError, Error, KernelFaultError
from hostrt.registry import Kernel
from hostrt.runtime import calling
from hostrt.runtime.checked import STRICT, Checker, UncheckableError, checked_by
from hostrt.runtime.dispatch import Dispatch, choose_kernel
from hostrt.runtime.graph import refuse_capture
from hostrt.runtime.names import flattened, resolved
from hostrt.runtime.reference import expected_outputs
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tensor import Tensor
from hostrt.runtime.texture import Texture
from hostrt.runtime.tuning import winners
from hostrt.runtime.tuning.lookup import for_variant, key_of, named_constants, rivals_of
from hostrt.runtime.tuning.race import Trial, Work, deadline_of, race

# `autotune` takes these itself, unless the kernel has an argument of the name.
OPTIONS = ("reference", "rtol", "atol", "budget")
# Tiles change the order of sums, so the default tolerance is this many times a test's.
LENIENCE = 10
MAX_CONFIGURATIONS = 10_000


class Configuration(NamedTuple):
    kernel: Kernel
    constants: dict[str, Any]

    def __str__(self) -> str:
        return " ".join([self.kernel.variant, *(f"{name}={value}" for name, value in self.constants.items())])


class Tuned(dict[str, Any]):
    """The best configuration's constants. `kernel` is its variant, and `trials` are all that were tried."""

    kernel: Kernel
    trials: list[Trial[Configuration]]
    untried: int  # for lack of time


def autotune(
    device: Any, kernel: Any, threads: Any, given: Mapping[str, Any], options: Mapping[str, Any] | None = None
) -> Tuned:
    """Without `options`, those are among the arguments."""
    refuse_capture(device.queue, "autotune")
    registry = device.plans.registry_with(kernel) if isinstance(kernel, str) else None
    first = registry.variants(kernel)[0] if registry else kernel
    if not isinstance(first, Kernel):
        raise ArgumentError(f"autotune: kernel must be a name or a Kernel, got {type(kernel).__name__}")
    if options is None:
        options = {name: given[name] for name in OPTIONS if name in given and name not in first.arguments}
        given = {name: value for name, value in given.items() if name not in options}
    arguments = flattened(given)
    for name in ("rtol", "atol"):
        if not isinstance(value := options.get(name) or 0, int | float) or not value >= 0:
            raise ArgumentError(f"autotune: {name} must be a number that is not negative, got {value!r}")
    deadline = deadline_of(options.get("budget"))
    device.wait()  # so that a fault of earlier work is not laid at a configuration
    arguments |= calling.upload_arrays(device, kernel, arguments)
    rivals = rivals_of(choose_kernel(registry, kernel, device.info, arguments) if registry else first, registry)
    fixed = named_constants(rivals, arguments)
    configurations = _configurations(rivals, fixed)
    bench = _Bench(device, configurations, threads, arguments, options)
    winner, trials = race(device, options.get("progress", iter)(configurations), bench.prepare, deadline)
    if dropped := "".join(f"\n  {each.configuration}: {each.dropped}" for each in trials if each.dropped):
        if winner is None:
            raise Error(f"autotune: no configuration of {first.name} gives the right output:{dropped}")
        warnings.warn(f"autotune: dropped these configurations of {first.name}:{dropped}", stacklevel=3)
    if winner is None:
        raise DeviceError(f"autotune: no configuration of {first.name} can run: {trials[0].skipped}")
    best, constants = winner.configuration
    entry = {"spirv": winners.digest(best), "constants": constants}
    for contenders, named in itertools.product((rivals, [best]), (fixed, fixed | constants)):
        named = for_variant(best, rivals, named) if contenders is not rivals else named
        winners.save(device.info, key_of(contenders, threads, arguments, named), entry)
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
            changes = sum(value != each.default for each, value in zip(free, values, strict=True))
            found.append(
                (changes, Configuration(kernel, {each.name: value for each, value in zip(free, values, strict=True)}))
            )
    if len(found) > MAX_CONFIGURATIONS:
        raise ArgumentError(
            f"autotune: {rivals[0].name} has more than {MAX_CONFIGURATIONS:,} configurations; fix some constants"
        )
    return [configuration for _, configuration in sorted(found, key=lambda pair: pair[0])]


class _Bench:
    """Runs configurations on copies of the tensors that they write, which start alike each time."""

    def __init__(
        self,
        device: Any,
        configurations: Sequence[Configuration],
        threads: Any,
        arguments: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        rivals = list(dict.fromkeys(each.kernel for each in configurations))
        self._device, self._rivals, self._threads, self._options = device, rivals, threads, options
        self._constants, default = named_constants(rivals, arguments), rivals[0]
        self._arguments = resolved(default, for_variant(default, rivals, arguments))
        plan, tensors = self._first_plan(configurations)
        calling.check_tensors(device, plan, tensors)
        written = {buffer.name for kernel in rivals for buffer in kernel.buffers if buffer.writes}
        self._starts = {name: value for name, value in self._arguments.items() if name in written and value is not None}
        made = [buffer.name for buffer in plan.kernel.buffers if buffer.writes and buffer.name not in self._starts]
        self._expected = self._from_reference(default, plan) if options.get("reference") is not None else None
        self._starts |= {name: self._zeros(slot) for name, slot in zip(made, plan.made, strict=True)}
        self._copies = {name: self._zeros(start) for name, start in self._starts.items()}
        self._arguments |= self._copies

    def prepare(self, trial: Trial[Configuration]) -> Work | None:
        """The first run is checked, since a tile that does not suit these sizes may leave its buffers."""

        def work(start: Callable[[], None]) -> None:
            for name, copy in self._copies.items():
                copy.copy_from(self._starts[name])
            start()
            calling.run_with_care(self._device, plan, tensors)

        try:
            plan, tensors = self._plan(trial.configuration, allocates=False)
        except (ArgumentError, DeviceError) as error:
            trial.skipped = str(error)
            return None
        try:
            outputs = self._checked_outputs(work)
            self._expected = self._expected or outputs
            for name, wanted in self._expected.items():
                self._compare(
                    name,
                    outputs[name].reshape(wanted.shape) if outputs[name].size == wanted.size else outputs[name],
                    wanted,
                )
        except DeviceLostError:
            raise
        except (AssertionError, KernelFaultError, DeviceError) as error:
            if self._expected is None:  # it is the default, and nothing else could say what is right
                raise
            trial.dropped = str(error)
            return None
        return work

    def _first_plan(self, configurations: Sequence[Configuration]) -> tuple[Dispatch, list[Any]]:
        """If none can run, the default's error says why."""
        for each in configurations:
            with suppress(ArgumentError, DeviceError):
                return self._plan(each, allocates=True)
        return self._plan(configurations[0], allocates=True)

    def _plan(self, configuration: Configuration, *, allocates: bool) -> tuple[Dispatch, list[Any]]:
        kernel, constants = configuration
        arguments = for_variant(kernel, self._rivals, self._arguments | self._constants | constants)
        plan: tuple[Dispatch, list[Any]] = self._device.plans.untuned().for_dispatch(
            kernel, self._threads, arguments, allocates
        )
        return plan

    def _checked_outputs(self, work: Work) -> dict[str, NDArray[Any]]:
        checker = Checker(is_strict=self._device.checked == STRICT, is_default=False)
        self._device.queue.watch(checker)
        try:
            with suppress(UncheckableError), checked_by(checker):
                work(lambda: None)
                self._device.wait()
                return {name: copy.numpy() for name, copy in self._copies.items()}
        finally:
            checker.close(self._device.queue)
        with checked_by(None):
            work(lambda: None)
            return {name: copy.numpy() for name, copy in self._copies.items()}

    def _zeros(self, like: Shaped) -> Any:
        if like.spec.is_texture:
            return Texture(
                self._device,
                self._device.queue.allocate(like.spec),
                like.spec,
                like.ndim == len(like.spec.shape) and isinstance(like, Texture),
            )
        blank = self._device.zeros(like.shape, like.dtype, layout=like.layout)
        return Tensor(self._device, blank.storage, like.spec)

    def _from_reference(self, kernel: Kernel, plan: Dispatch) -> dict[str, NDArray[Any]]:
        reference = self._options["reference"]
        arrays = {name: np.asarray(value) for name, value in self._arguments.items() if isinstance(value, Shaped)}
        function = reference if callable(reference) else lambda: reference
        return expected_outputs("autotune", kernel, function, {**plan.values, **self._arguments, **arrays})

    def _compare(self, name: str, got: NDArray[Any], wanted: NDArray[Any]) -> None:
        """The absolute tolerance defaults to the relative one of the largest value, since sums cancel."""
        if got.dtype.names and wanted.dtype.names:
            for field in wanted.dtype.names:
                self._compare(f"{name}.{field}", got[field], wanted[field])
            return
        rtol, atol = self._options.get("rtol"), self._options.get("atol")
        rtol = LENIENCE * TOLERANCES.get(got.dtype.name, (0.0, 0.0))[0] if rtol is None else rtol
        if atol is None:
            values = np.abs(wanted.astype(np.float64))
            atol = rtol * float(values.max(initial=0, where=np.isfinite(values)))
        assert_matches(got, wanted, name=name, rtol=rtol, atol=atol)

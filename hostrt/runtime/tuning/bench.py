"""Checking each configuration of a kernel under the conditions of a real call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import TOLERANCES, assert_matches
from hostrt.errors import ArgumentError, DeviceError, DeviceLostError, KernelFaultError
from hostrt.registry import Kernel, Scalar
from hostrt.runtime.binding.dispatch import Dispatch
from hostrt.runtime.binding.names import resolved
from hostrt.runtime.debug.checked import STRICT, Checker, checked_by, holding_promises
from hostrt.runtime.debug.contents import poison
from hostrt.runtime.debug.guarded import UncheckableError
from hostrt.runtime.debug.reference import expected_outputs
from hostrt.runtime.spec import Shaped, TensorSpec
from hostrt.runtime.tensor import Tensor
from hostrt.runtime.texture import Texture
from hostrt.runtime.tuning.lookup import for_variant, named_constants
from hostrt.runtime.tuning.race import Trial, Work
from hostrt.runtime.views import on_views

Arrays = dict[str, NDArray[Any]]

# Tiles change the order of sums, so the default tolerance is this many times a test's.
LENIENCE = 10


class Configuration(NamedTuple):
    kernel: Kernel
    constants: dict[str, Any]

    def __str__(self) -> str:
        return " ".join([self.kernel.variant, *(f"{name}={value}" for name, value in self.constants.items())])


class Bench:
    """Runs configurations on copies of the tensors that they write, which start alike each time.

    `call` has every argument that they are checked with, and `implied` names those that a call may as well leave out.
    """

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
        self._first = first = self._first_to_run(configurations)
        dispatch, tensors = self._plan(first, allocates=True)
        device.check_tensors(dispatch, tensors)
        written = {buffer.name for kernel in rivals for buffer in kernel.buffers if buffer.writes}
        self._starts = {name: value for name, value in self._arguments.items() if name in written and value is not None}
        made = [buffer.name for buffer in dispatch.kernel.buffers if buffer.writes and buffer.name not in self._starts]
        self._expected = self._from_reference(default, dispatch) if options.get("reference") is not None else None
        values = dispatch.launch.values
        inferred = {each.name: values[each.name] for each in default.scalars if each.name in values}
        self.implied = [*made, *(name for name in inferred if name not in self._arguments)]
        self.implied += [name for name in self._arguments if self._is_implied(name, first, dispatch)]
        self._used: tuple[dict[str, Any], Arrays | None] | None = None
        self._starts |= {name: self._zeros(role) for name, role in zip(made, dispatch.plan.outputs, strict=True)}
        self._copies = {name: self._zeros(start) for name, start in self._starts.items()}
        self._arguments |= self._copies
        self.call = inferred | self._arguments

    def prepare(self, trial: Trial[Configuration]) -> Work | None:
        """It must give the right outputs from their given start, and also where they hold an earlier call's data."""

        def work(starts: Mapping[str, Any] = self._starts) -> Callable[[], object]:
            for name, copy in self._copies.items():
                copy.copy_from(starts[name])
            plan = on_views(self._device.plans, dispatch.plan, tensors)
            return partial(self._device.queue.run, plan, [each.storage for each in tensors])

        try:
            dispatch, tensors = self._plan(trial.configuration, allocates=False)
        except (ArgumentError, DeviceError) as error:
            trial.skipped = str(error)
            return None
        try:
            if self._output_specs(trial.configuration) != self._output_specs(self._first):
                raise AssertionError("a call would give outputs of other shapes than the default's")
            outputs = self._outputs(work, self._starts)
            self._expected = self._expected or outputs
            self._compare(outputs, self._expected)
            if self._used is None:
                self._used = (starts := self._used_starts(trial.configuration.kernel, outputs)), None
                with suppress(KernelFaultError):  # then it is not meant to run on such data
                    self._used = starts, self._outputs(work, starts)
            elif self._used[1] is not None:
                again = self._outputs(work, self._used[0])
                self._compare(again, self._used[1], ", if it starts with other contents")
        except DeviceLostError:
            raise
        except (AssertionError, KernelFaultError, DeviceError) as error:
            if self._expected is None:  # it is the default, and nothing else could say what is right
                raise
            trial.dropped = str(error)
            return None
        return work

    def _used_starts(self, kernel: Kernel, outputs: Arrays) -> dict[str, Any]:
        """Poison, but the kernel's own results for a buffer that it reads, whose values may be indices or locks."""
        reads = {buffer.name for buffer in kernel.buffers if buffer.reads}
        return {
            name: each if name in reads else poison(each.nbytes).view(each.dtype).reshape(each.shape)
            for name, each in outputs.items()
        }

    def _first_to_run(self, configurations: Sequence[Configuration]) -> Configuration:
        """Or if none can, the default, whose error says why."""
        for each in configurations:
            with suppress(ArgumentError, DeviceError):
                self._plan(each, allocates=True)
                return each
        return configurations[0]

    def _output_specs(self, configuration: Configuration) -> list[TensorSpec]:
        """Of the outputs that a call may leave out, whose sizes may depend on the constants."""
        with suppress(ArgumentError):
            dispatch, _ = self._plan(configuration, allocates=True, without=self._starts.keys() & self.implied)
            return [each.spec for each in dispatch.plan.outputs]
        return []

    def _is_implied(self, name: str, configuration: Configuration, dispatch: Dispatch) -> bool:
        """Whether a call that leaves this argument out would be given the same."""
        argument, value = configuration.kernel.arguments.get(name), self._arguments[name]
        if isinstance(argument, Scalar) or name in self._starts:
            with suppress(ArgumentError):
                other, _ = self._plan(configuration, allocates=True, without=[name])
                if isinstance(argument, Scalar):
                    return bool(other.launch.values == dispatch.launch.values)
                left_out = [each.name for each in other.kernel.buffers if each.writes]
                left_out = [each for each in left_out if each == name or each not in self._starts]
                return bool(other.plan.outputs[left_out.index(name)].spec[:3] == value.spec[:3])
        return False

    def _plan(
        self, configuration: Configuration, *, allocates: bool, without: Collection[str] = ()
    ) -> tuple[Dispatch, list[Any]]:
        kernel, constants = configuration
        arguments = for_variant(kernel, self._rivals, self._arguments | self._constants | constants)
        arguments = {name: value for name, value in arguments.items() if name not in without}
        dispatch, _, tensors = self._device.plans.untuned().for_dispatch(kernel, self._threads, arguments, allocates)
        return dispatch, tensors

    def _outputs(self, work: Callable[..., Any], starts: Mapping[str, Any]) -> Arrays:
        """Of a plain run. A checked one comes first, since a tile that does not suit the sizes may go out of bounds."""
        checker = Checker(is_strict=self._device.checked == STRICT, is_default=False)
        self._device.queue.watch(checker)
        try:
            with suppress(UncheckableError), checked_by(checker), holding_promises():
                work(starts)()
                self._device.wait()
        finally:
            checker.active = False
        with checked_by(None):
            work(starts)()
            return {name: copy.numpy() for name, copy in self._copies.items()}

    def _zeros(self, like: Shaped) -> Any:
        if like.spec.is_texture:
            spec = like.spec._replace(layout=like.spec.form._replace(first=0).layout)
            return Texture(self._device, self._device.queue.allocate(spec), spec)
        blank = self._device.zeros(like.shape, like.dtype, layout=like.layout)
        return Tensor(self._device, blank.storage, like.spec)

    def _from_reference(self, kernel: Kernel, dispatch: Dispatch) -> dict[str, NDArray[Any]]:
        reference = self._options["reference"]
        arrays = {name: np.asarray(value) for name, value in self._arguments.items() if isinstance(value, Shaped)}
        function = reference if callable(reference) else lambda: reference
        return expected_outputs("autotune", kernel, function, {**dispatch.launch.values, **self._arguments, **arrays})

    def _compare(self, outputs: Arrays, expected: Arrays, remark: str = "") -> None:
        """The absolute tolerance defaults to the relative one of the largest value, since sums cancel."""
        for name, wanted in expected.items():
            got = outputs[name].reshape(wanted.shape) if outputs[name].size == wanted.size else outputs[name]
            if got.dtype.names and (fields := wanted.dtype.names):
                ours, theirs = ({f"{name}.{field}": each[field] for field in fields} for each in (got, wanted))
                self._compare(ours, theirs, remark)
                continue
            rtol, atol = self._options.get("rtol"), self._options.get("atol")
            rtol = LENIENCE * TOLERANCES.get(got.dtype.name, (0.0, 0.0))[0] if rtol is None else rtol
            if atol is None:
                values = np.abs(wanted.astype(np.float64))
                atol = rtol * float(values.max(initial=0, where=np.isfinite(values)))
            try:
                assert_matches(got, wanted, name=name, rtol=rtol, atol=atol)
            except AssertionError as error:
                raise AssertionError(f"{error}{remark}") from None

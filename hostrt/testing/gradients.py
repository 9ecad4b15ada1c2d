"""Testing a backward kernel against finite differences of its forward one."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError, KernelFaultError
from hostrt.functions import Function
from hostrt.functions.backward import outputs
from hostrt.operators.trees import leaves, mapped
from hostrt.registry import Kernel
from hostrt.registry.gradients import GRADIENT
from hostrt.runtime import Device, Tensor, Texture, default_device
from hostrt.runtime.debug.checked import STRICT
from hostrt.runtime.host_arrays import laid_out
from hostrt.runtime.spec import is_float

Arrays = dict[str, NDArray[Any]]

# Of an input with more numbers, its ends and a random sample are moved, one at a time.
MAX_MOVED, ENDS = 128, 8
# Steps, as multiples of the cube root of the dtype's precision. A gradient must agree with one of them.
STEPS = (2, 1 / 4, 16)
ROUNDINGS = 4

_strict_twins: WeakKeyDictionary[Device, Device] = WeakKeyDictionary()


def check_gradients(
    kernel: Kernel | Function, /, *positional: Any, rtol: float = 1e-2, wrt: Any = None, **arguments: Any
) -> None:
    """Compare the gradients of a differentiable kernel or function with finite differences. Raises AssertionError.

    It takes the arguments of a call, and `wrt` names the inputs to check. Both passes run in strict mode, on the
    tensors' device or the default one. The outputs' gradients are random, and seeded.

    It checks every element of a small input, and 128 of a large one. It skips a struct's field whose gradients are all
    zero, as those of a `no_diff` field are.
    """
    __tracebackhide__ = True
    if not isinstance(kernel, Kernel | Function):
        raise ArgumentError(f"check_gradients: it takes a Kernel or a hostrt.function, got {kernel!r}")
    if isinstance(kernel, Function):
        arguments = dict(zip((each.name for each in kernel.parameters), positional, strict=False)) | arguments
        positional = positional[len(kernel.parameters) :]
    tensors = [each for each in leaves([positional, arguments]) if isinstance(each, Tensor | Texture)]
    device = tensors[0].device if tensors else default_device()
    if device.checked != STRICT and not any(isinstance(each, Texture) for each in tensors):
        if device not in _strict_twins:
            _strict_twins[device] = Device(device.backend, device.info.index, checked=STRICT)
        device = _strict_twins[device]
    given = mapped(lambda leaf: leaf.numpy() if isinstance(leaf, Tensor) else leaf, arguments)
    run, rng = partial(_outputs, kernel, positional), np.random.default_rng(0)
    with device.as_default():
        try:
            weights = {name: _random_like(each, rng) for name, each in run(given).items()}
            incoming = {name + GRADIENT: each for name, each in weights.items()}
            gradients = mapped(np.asarray, kernel.backward(*positional, **given, **incoming, wrt=wrt))
        except KernelFaultError as error:
            raise AssertionError(str(error)) from None
        given = _as_seen(given, gradients)
        differences = _Differences(partial(run, given), weights, rtol)
        failures = [
            failure
            for name, values, gradient in _pairs("", given, gradients)
            for failure in differences.failures(name, values, gradient, rng)
        ]
    if failures:
        raise AssertionError(
            "\n".join(f"{kernel.name}: {each}" for each in failures)
            + "\nIs a value detached, or a derivative of your own wrong?"
        )


class _Differences:
    """Of the outputs' weighted sum, as the numbers of the inputs that `run` reads are moved in place."""

    def __init__(self, run: Callable[[], Arrays], weights: Arrays, rtol: float) -> None:
        self._run, self._names, self._rtol = run, list(weights), rtol
        self._weights, self._start = self._flat(weights), self._flat(run())
        floats = [own for each in weights.values() for own in _floats(each)]
        self._precision = np.concatenate([np.full(each.size, np.finfo(each.dtype).eps) for each in floats])

    def failures(self, name: str, values: NDArray[Any], gradient: NDArray[Any], rng: Any) -> Iterator[str]:
        places = np.arange(values.size)
        if values.size > MAX_MOVED:
            places = np.r_[places[:ENDS], rng.choice(places[ENDS:-ENDS], MAX_MOVED - 2 * ENDS, False), places[-ENDS:]]
        finite = np.abs(gradient[np.isfinite(gradient)].astype(float))
        wrong, atol = [], self._rtol * float(finite.mean()) / 10 if finite.size else 0.0
        for place in (np.unravel_index(each, values.shape) for each in places):
            found = float(gradient[place])
            if (expected := self._slope_unless(found, values, place, atol)) is not None:
                wrong.append(
                    f"{name}{list(map(int, place))} = {found:.6g}, where finite differences give {expected:.6g}"
                )
        if wrong:
            yield f"{len(wrong)} of the {len(places)} gradients of {name} that were tried differ: {wrong[0]}"

    def _slope_unless(self, found: float, values: NDArray[Any], place: Any, atol: float) -> float | None:
        """None if `found` is the slope, or at a kink lies between those of its sides."""
        kept, slopes = values[place], []
        unit = max(abs(float(kept)), 0.1) * max(np.finfo(values.dtype).eps, self._precision.max(initial=0)) ** (1 / 3)
        for step in STEPS:
            sides, noise = [], 0.0
            for sign in (1, -1):
                values[place] = kept + sign * step * unit
                moved, change = float(values[place]) - float(kept), self._flat(self._run()) - self._start
                values[place], is_changed = kept, np.nan_to_num(change) != 0
                sides.append(float(change[is_changed] @ self._weights[is_changed]) / moved)
                errors = (self._precision * self._start * self._weights)[is_changed]
                noise = max(noise, ROUNDINGS * float(np.linalg.norm(errors)) / abs(moved))
            slopes.append(sum(sides) / 2)
            slack = self._rtol * abs(slopes[-1]) + atol + noise
            lowest, highest = sorted(sides) if step == min(STEPS) else slopes[-1:] * 2
            if lowest - slack <= found <= highest + slack:
                return None
        return slopes[0]

    def _flat(self, arrays: Arrays) -> NDArray[np.float64]:
        return np.concatenate([each.ravel() for name in self._names for each in _floats(arrays[name])], dtype=float)


def _outputs(kernel: Kernel | Function, positional: Any, given: Mapping[str, Any]) -> Arrays:
    """Those that have gradients. What is written in place is copied first."""
    if isinstance(kernel, Kernel):
        written = {each.name: each.is_differentiable for each in kernel.buffers if each.writes}
        returned = [name for name in written if given.get(name) is None]
    else:
        written = {
            each.name: each.is_differentiable or bool(kernel.signature.generics) for each in outputs(kernel.signature)
        }
        returned = [each.name for each in outputs(kernel.signature) if not each.reads]
    copies = {name: mapped(np.array, given[name]) for name in written if given.get(name) is not None}
    results = kernel(*positional, **{**given, **copies})
    found = copies | dict(zip(returned, results if isinstance(results, tuple) else [results], strict=False))
    arrays = {name: np.asarray(found[name]) for name, has_gradient in written.items() if has_gradient}
    if not (arrays := {name: each for name, each in arrays.items() if list(_floats(each))}):
        raise ArgumentError(f"check_gradients: {kernel.name} has no differentiable output")
    return arrays


def _floats(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for name in array.dtype.names or ():
        yield from _floats(array[name])
    if is_float(array.dtype):
        yield array


def _random_like(array: NDArray[Any], rng: Any) -> NDArray[Any]:
    made = np.zeros_like(array)
    for each in _floats(made):
        each[...] = rng.uniform(0.5, 1.5, each.shape) * rng.choice([-1, 1], each.shape)
    return made


def _as_seen(given: Mapping[str, Any], gradients: Mapping[str, Any]) -> dict[str, Any]:
    """With a copy of each input that has a gradient, in the dtype that the kernel reads."""
    own = dict(given)
    for name, gradient in gradients.items():
        if isinstance(gradient, Mapping):
            own[name] = _as_seen(given[name], gradient)
        else:
            own[name] = np.array(laid_out(given[name], gradient.dtype))
    return own


def _pairs(name: str, values: Any, gradients: Any) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
    """Each array of floats among the inputs, with its gradient."""
    for key in gradients if isinstance(gradients, Mapping) else gradients.dtype.names or ():
        if isinstance(gradients, Mapping) or any(each.any() for each in _floats(gradients[key])):  # or it is `no_diff`
            yield from _pairs(f"{name}.{key}".lstrip("."), values[key], gradients[key])
    if not isinstance(gradients, Mapping) and is_float(gradients.dtype):
        yield name, values, gradients

"""One case of `hostrt check`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from hostrt.runtime import Device

_Run = TypeVar("_Run", bound=Callable[..., None])


class Check(NamedTuple):
    """Runs kernels on a device, and raises AssertionError if a result differs from its reference.

    It counts for exactly the kernels that it dispatches. Every `empty` tensor is dirty. A worker gets it by pickle.
    """

    name: str
    run: Callable[[Device], None]


CHECKS: list[Check] = []


def check(*cases: Any) -> Callable[[_Run], _Run]:
    """Make a Check of a function for each case. A plain tuple is its arguments after the device, and any other one."""

    def add(run: _Run) -> _Run:
        CHECKS.extend(_with_case(run, case) for case in cases or [()])
        return run

    return add


def _with_case(run: Callable[..., None], case: Any) -> Check:
    name, arguments = run.__name__.lstrip("_"), case if type(case) is tuple else (case,)
    return Check(f"{name} {case}" if arguments else name, partial(_run_case, run, arguments))


def _run_case(run: Callable[..., None], arguments: tuple[Any, ...], device: Device) -> None:
    run(device, *arguments)


@contextmanager
def blaming(what: object) -> Iterator[None]:
    """Say which part of a check failed."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{what}: {error}") from None

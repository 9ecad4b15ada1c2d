"""Letting an operator's choice of method be tuned, without changing its results."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import DeviceError, DeviceLostError
from hostrt.registry import Registry
from hostrt.runtime import Device, Tensor
from hostrt.runtime.debug.checked import Poisoner, checked_by
from hostrt.runtime.tuning import winners
from hostrt.runtime.tuning.race import Trial, Work, race

T = TypeVar("T")
# A configuration, as its method's name and a number for each of that method's options.
Settings = dict[str, Any]

_SUBJECT = "operators"


class Tunable(NamedTuple):
    """One choice that an operator makes. Its key must settle all that a result's bits depend on.

    So only a count of rows that are computed apart may be in it as a size class.
    """

    key: object
    default: Settings
    alternatives: Callable[[], Iterable[Settings]]  # that sum in the same order; the most promising first


class Outcome(NamedTuple):
    default: Trial[Settings]
    winner: Trial[Settings]
    trials: list[Trial[Settings]]


class _Session(NamedTuple):
    asked: list[Tunable]
    forced: dict[str, Settings]  # by the repr of a key


_session: ContextVar[_Session | None] = ContextVar("hostrt_tuning", default=None)


def tuned(info: DeviceInfo, describe: Callable[[], Tunable], resolve: Callable[[Settings], T | None]) -> T | None:
    """What `resolve` makes of a choice's winner. None if there is none, or if it is no alternative at this size."""
    if (session := _session.get()) is not None:
        session.asked.append(tunable := describe())
        settings = session.forced.get(repr(tunable.key))
    elif stored := winners.remembered(info, (), lambda: winners.load(info, _SUBJECT)):
        settings = stored.get(_stored_key(tunable := describe()))
        settings = settings if settings and settings in tunable.alternatives() else None
    else:
        return None
    return resolve(settings) if settings else None


def tunables_of(device: Device, call: Callable[[], object]) -> list[Tunable]:
    with _forcing(device, {}) as session:
        call()
    return list({repr(each.key): each for each in session.asked}.values())


def tune_one(
    device: Device,
    tunable: Tunable,
    calls: Sequence[Callable[[], Any]],
    deadline: float,
    progress: Callable[[Iterable[Settings]], Iterable[Settings]] = iter,
) -> Outcome:
    """`calls` all make the choice, on different data. The first is timed, and all must keep their bits."""
    expected: list[bytes] = []

    def prepare(trial: Trial[Settings]) -> Work | None:
        forced, plans = {repr(tunable.key): trial.configuration}, device.plans.untuned()

        def work(start: Callable[[], None]) -> None:
            with _forcing(device, forced, plans):
                start()
                calls[0]()

        poisoner = Poisoner()  # or an output's memory could still hold the default's results
        try:
            device.queue.watch(poisoner)
            with _forcing(device, forced, plans), checked_by(None):
                results = [_bits(call()) for call in calls]
        except DeviceLostError:
            raise
        except DeviceError as error:
            if not expected:
                raise
            trial.skipped = str(error)
            return None
        finally:
            poisoner.active = False
        expected[:] = expected or results
        trial.dropped = None if results == expected else "its bits differ from the default's"
        return None if trial.dropped else work

    def all_settings() -> Iterator[Settings]:
        yield tunable.default
        yield from (each for each in tunable.alternatives() if each != tunable.default)

    winner, trials = race(device, progress(all_settings()), prepare, deadline)
    assert winner is not None
    winners.save(device.info, _SUBJECT, _stored_key(tunable), None if winner is trials[0] else winner.configuration)
    device.plans.clear()
    return Outcome(trials[0], winner, trials)


@contextmanager
def _forcing(device: Device, forced: dict[str, Settings], plans: Any = None) -> Iterator[_Session]:
    """The device gets plans of their own meanwhile, so no other thread may use it."""
    own, device.plans = device.plans, device.plans.untuned() if plans is None else plans
    token = _session.set(session := _Session([], forced))
    try:
        yield session
    finally:
        _session.reset(token)
        device.plans = own


def _bits(result: Tensor | tuple[Tensor, ...]) -> bytes:
    parts = result if isinstance(result, tuple) else (result,)
    return b"".join(hashlib.sha256(part.numpy().tobytes()).digest() for part in parts)


def _stored_key(tunable: Tunable) -> str:
    return repr((_builtin_digest(), tunable.key))


@cache
def _builtin_digest() -> str:
    return hashlib.sha256("".join(map(winners.digest, Registry.builtin())).encode()).hexdigest()

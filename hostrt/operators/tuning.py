"""Letting an operator's choice of method be tuned, without changing its results."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import DeviceError, DeviceLostError
from hostrt.registry import Registry
from hostrt.runtime import Device, Tensor
from hostrt.runtime.debug.checked import Poisoner, checked_by, setting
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


class _Session:
    """Runs calls with some choices forced, by the repr of their keys, and notes all that they ask about."""

    def __init__(self, device: Device, forced: dict[str, Settings]) -> None:
        self.forced, self.asked = forced, dict[str, Tunable]()
        self._device, self._plans = device, device.plans.untuned()

    def run(self, call: Callable[[], T]) -> T:
        """The device gets plans of their own meanwhile, so no other thread may use it."""
        own, self._device.plans = self._device.plans, self._plans
        try:
            with setting(_session, self):
                return call()
        finally:
            self._device.plans = own


_session: ContextVar[_Session | None] = ContextVar("hostrt_tuning", default=None)


def tuned(info: DeviceInfo, describe: Callable[[], Tunable], resolve: Callable[[Settings], T | None]) -> T | None:
    """What `resolve` makes of a choice's winner. None if there is none, or if it is no alternative at this size."""
    if (session := _session.get()) is not None:
        tunable = describe()
        session.asked[repr(tunable.key)] = tunable
        settings = session.forced.get(repr(tunable.key))
    elif stored := winners.remembered(info, (), lambda: winners.load(info, _SUBJECT)):
        settings = stored.get(_stored_key(tunable := describe()))
        settings = settings if settings and settings in tunable.alternatives() else None
    else:
        return None
    return resolve(settings) if settings else None


def tunables_of(device: Device, call: Callable[[], object]) -> list[Tunable]:
    (session := _Session(device, {})).run(call)
    return list(session.asked.values())


def tune_one(
    device: Device,
    tunable: Tunable,
    calls: Sequence[Callable[[], Any]],
    deadline: float,
    progress: Callable[[Iterable[Settings]], Iterable[Settings]] = iter,
) -> tuple[Trial[Settings], list[Trial[Settings]]]:
    """As `race`. `calls` all make the choice, on different data. The first is timed, and all must keep their bits."""
    expected: list[bytes] = []

    def prepare(trial: Trial[Settings]) -> Work | None:
        forcing = _Session(device, {repr(tunable.key): trial.configuration})
        poisoner = Poisoner()  # or an output's memory could still hold the default's results
        try:
            device.queue.watch(poisoner)
            with checked_by(None):
                results = [_bits(forcing.run(call)) for call in calls]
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
        return None if trial.dropped else lambda: partial(forcing.run, calls[0])

    others = (each for each in tunable.alternatives() if each != tunable.default)
    winner, trials = race(device, progress(chain([tunable.default], others)), prepare, deadline)
    assert winner is not None
    winners.save(device.info, _SUBJECT, _stored_key(tunable), None if winner is trials[0] else winner.configuration)
    device.plans.clear()
    return winner, trials


def _bits(result: Tensor | tuple[Tensor, ...]) -> bytes:
    parts = result if isinstance(result, tuple) else (result,)
    return b"".join(hashlib.sha256(part.numpy().tobytes()).digest() for part in parts)


def _stored_key(tunable: Tunable) -> str:
    return repr((_builtin_digest(), tunable.key))


@cache
def _builtin_digest() -> str:
    return hashlib.sha256("".join(map(winners.digest, Registry.builtin())).encode()).hexdigest()

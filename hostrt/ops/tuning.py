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
from hostrt.runtime.checked import checked_by
from hostrt.runtime.tuning import winners
from hostrt.runtime.tuning.race import Trial, Work, race

T = TypeVar("T")
# A configuration, as its method's name and a number for each of that method's options.
Answer = dict[str, Any]


class Question(NamedTuple):
    """One choice that a planner makes. Its key must settle all that the bits of the default depend on."""

    key: object
    default: Answer
    alternatives: Callable[[], Iterable[Answer]]  # that sum in the same order; the most promising first


class Outcome(NamedTuple):
    default: Trial[Answer]
    winner: Trial[Answer]
    trials: list[Trial[Answer]]


class _Session(NamedTuple):
    asked: list[Question]
    forced: dict[str, Answer]  # by the repr of a key


_session: ContextVar[_Session | None] = ContextVar("hostrt_tuning", default=None)


def tuned(info: DeviceInfo, ask: Callable[[], Question], resolve: Callable[[Answer], T | None]) -> T | None:
    """What `resolve` makes of the winner of a question. None if there is none, or if it no longer fits."""
    if (session := _session.get()) is not None:
        session.asked.append(question := ask())
        answer = session.forced.get(repr(question.key))
    else:
        answer = winners.load(info, (_builtin_digest(), ask().key)) if winners.has_any(info) else None
    return resolve(answer) if answer else None


def questions_of(device: Device, call: Callable[[], object]) -> list[Question]:
    with _forcing(device, {}) as session:
        call()
    return list({repr(each.key): each for each in session.asked}.values())


def tune_question(
    device: Device,
    question: Question,
    calls: Sequence[Callable[[], Any]],
    deadline: float,
    progress: Callable[[Iterable[Answer]], Iterable[Answer]] = iter,
) -> Outcome:
    """`calls` all ask the question, on different data. The first is timed, and all must keep their bits."""
    expected: list[bytes] = []

    def prepare(trial: Trial[Answer]) -> Work | None:
        forced, plans = {repr(question.key): trial.configuration}, device.plans.untuned()

        def work(start: Callable[[], None]) -> None:
            with _forcing(device, forced, plans):
                start()
                calls[0]()

        try:
            with _forcing(device, forced, plans), checked_by(None):
                results = [_bits(call()) for call in calls]
        except DeviceLostError:
            raise
        except DeviceError as error:
            if not expected:
                raise
            trial.skipped = str(error)
            return None
        expected[:] = expected or results
        trial.dropped = None if results == expected else "its bits differ from the default's"
        return None if trial.dropped else work

    def answers() -> Iterator[Answer]:
        yield question.default
        yield from (each for each in question.alternatives() if each != question.default)

    winner, trials = race(device, progress(answers()), prepare, deadline)
    assert winner is not None
    winners.save(device.info, (_builtin_digest(), question.key), None if winner is trials[0] else winner.configuration)
    device.plans.clear()
    return Outcome(trials[0], winner, trials)


@contextmanager
def _forcing(device: Device, forced: dict[str, Answer], plans: Any = None) -> Iterator[_Session]:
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


@cache
def _builtin_digest() -> str:
    return hashlib.sha256("".join(map(winners.digest, Registry.builtin())).encode()).hexdigest()

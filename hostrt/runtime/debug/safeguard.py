"""Running users' kernels guarded on a software driver, where a fault would crash the process or pass in silence."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from hostrt.backends.protocol import Backend, Buffer, Recording, Segment, Step, Timings
from hostrt.errors import Error
from hostrt.runtime.debug.faults import explain
from hostrt.runtime.debug.guarded import Guarded, GuardedRun, UncheckableError, addresses, trusted_kernels
from hostrt.runtime.plan import schedule
from hostrt.runtime.storage import Storage
from hostrt.spirv.guards import Checks
from hostrt.spirv.guards.report import Instrumented, Words

CHECKS = Checks(is_safeguard=True, watches_loops=True)
# Past this many, the reports are read and dropped.
MAX_REPORTS = 1024


class _Report:
    """The buffer that tells a guarded step its sizes, and that keeps its faults until the host looks."""

    def __init__(self, backend: Backend, guarded: Guarded, step: Step, buffers: Sequence[Buffer]) -> None:
        self.program, self._backend = guarded.program, backend
        self._explain = partial(_error, guarded.module, step, addresses(step, buffers))
        self._blank = guarded.module.blank_report(guarded.inputs).view(np.uint8)
        self.storage = Storage(backend.allocate_mapped(self._blank.nbytes), backend.release_mapped)
        backend.upload(self.storage.buffer, self._blank)

    def take_error(self) -> Error | None:
        self._backend.download(self.storage.buffer, data := np.empty_like(self._blank))
        if error := self._explain(data.view(np.uint32)):
            self._backend.upload(self.storage.buffer, self._blank)
        return error


def _error(module: Instrumented, step: Step, real: Sequence[int], report: Words) -> Error | None:
    """Real addresses do not show which of several pointers a wild one came from."""
    fault = module.fault(report)
    return fault and explain(fault, step.origin.kernel, step.origin.specs, real if len(real) == 1 else [])


class _Work(NamedTuple):
    """Segments with their guards. The reports follow the buffers."""

    segments: Sequence[Segment]
    buffers: Sequence[Buffer]
    reports: dict[_Report, None]
    recording: Recording | None = None  # without one, a replay must run the work anew, and guard it then


class Safeguard:
    """Stands in for a backend's `run`, `record`, `replay` and `discard`. Work stays queued as it would be without it.

    Steps share a report only if they write the same buffers, so the reports add no barrier.
    """

    def __init__(self, backend: Backend, unread: dict[Callable[[], Error | None], None]) -> None:
        self._backend, self._queue_unread = backend, unread
        self._reports: dict[Hashable, _Report] = {}
        self._unread: dict[_Report, None] = {}
        self._error: Error | None = None
        self._last: tuple[Sequence[Segment], Sequence[Buffer], _Work | None] = ((), (), None)

    def __call__(self) -> Error | None:
        """Wait for the guarded work, and take its first fault."""
        self._read()
        error, self._error = self._error, None
        return error

    def run(self, segments: Sequence[Segment], buffers: Sequence[Buffer], timings: Timings | None = None) -> None:
        last_segments, last_buffers, work = self._last
        if segments is not last_segments or buffers != last_buffers:
            self._last = segments, list(buffers), (work := self._with_guards(segments, buffers))
        if work is None:
            for step, _ in (each for segment in segments for each in segment.steps):
                self._run_alone(step, buffers, timings)
            return
        if work.reports:
            self._expect(work.reports)
        self._backend.run(work.segments, work.buffers, timings)

    def record(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> _Work:
        if (work := self._with_guards(segments, buffers)) is None:
            return _Work(segments, buffers, {})
        return work._replace(recording=self._backend.record(work.segments, work.buffers))

    def replay(self, work: _Work) -> None:
        if work.recording is None:
            self.run(work.segments, work.buffers)
            return
        if work.reports:
            self._expect(work.reports)
        self._backend.replay(work.recording)

    def discard(self, work: _Work) -> None:
        if work.recording is not None:
            self._backend.discard(work.recording)

    def _with_guards(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> _Work | None:
        """None if a step has no binding to spare for its report."""
        trusted, guarded, extended = trusted_kernels(), [], list(buffers)
        reports: dict[_Report, None] = {}
        for segment in segments:
            steps, written = [], segment.written
            for step, waits in segment.steps:
                if id(step.origin.kernel) not in trusted:
                    if (report := self._report(step, buffers)) is None:
                        return None
                    role, reports[report] = (len(extended),), None
                    extended.append(report.storage.buffer)
                    written += role
                    _, push, groups, bound, stored, work, origin, extras = step  # `_replace` is slower
                    step = Step(report.program, push, groups, bound + role, stored + role, work, origin, extras)
                steps.append((step, waits))
            is_same = written is segment.written
            guarded.append(segment if is_same else Segment(tuple(steps), segment.read, written, segment.work))
        return _Work(guarded, extended, reports)

    def _report(self, step: Step, buffers: Sequence[Buffer]) -> _Report | None:
        origin, written = step.origin, map(buffers.__getitem__, step.written)
        key = (
            id(origin.kernel),  # which the report keeps alive
            step.program,
            *origin.specs.values(),
            *written,
            *(addresses(step, buffers) if step.extras else ()),
        )
        if (report := self._reports.get(key)) is None:
            if (guarded := self._guarded(step, buffers)) is None or guarded.lender:
                return None
            if len(self._reports) >= MAX_REPORTS:
                self._read()
                self._reports.clear()
            report = self._reports[key] = _Report(self._backend, guarded, step, buffers)
        return report

    def _run_alone(self, step: Step, buffers: Sequence[Buffer], timings: Timings | None) -> None:
        """The report may share a binding, behind a copy of its buffer. That makes the host wait."""
        if id(step.origin.kernel) in trusted_kernels() or (guarded := self._guarded(step, buffers)) is None:
            self._backend.run(schedule([step], step.work), buffers, timings)
            return
        self._expect({})
        self._read()  # since earlier faults come first
        error = _error(guarded.module, step, addresses(step, buffers), GuardedRun(guarded)(step, timings))
        self._error = self._error or error

    def _guarded(self, step: Step, buffers: Sequence[Buffer]) -> Guarded | None:
        with suppress(UncheckableError):
            return Guarded(self._backend, step, buffers, CHECKS)
        return None

    def _expect(self, reports: dict[_Report, None]) -> None:
        self._unread |= reports
        self._queue_unread[self] = None

    def _read(self) -> None:
        for report in self._unread:
            found = report.take_error()
            self._error = self._error or found
        self._unread.clear()

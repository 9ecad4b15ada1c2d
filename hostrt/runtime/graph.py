"""Work that is captured once, and replayed at little cost to the host."""

import threading
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

from hostrt.backends.protocol import Recording, Segment, Step, submission_work
from hostrt.errors import ArgumentError, Error, suggest
from hostrt.runtime.plan import Plan, renumbered, schedule
from hostrt.runtime.queue import Observer, Run
from hostrt.runtime.spec import make_spec
from hostrt.runtime.storage import Storage
from hostrt.runtime.variable import Variable


class Capture(Observer):
    """Gathers the steps that one thread runs, with a role for each storage."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.steps: list[Step] = []
        self.roles: dict[Storage, int] = {}

    def started(self, run: Run) -> None:
        if self.is_of_this_thread():
            numbers = [self.roles.setdefault(storage, len(self.roles)) for storage in run.storages]
            self.steps += renumbered(run.plan.steps, numbers)

    def accessing(self, action: str) -> None:
        if self.is_of_this_thread():
            raise Error(f"{action} is not allowed during capture, since a replay could not repeat it")

    def is_of_this_thread(self) -> bool:
        return threading.get_ident() == self._thread


def is_capturing(device: Any) -> bool:
    """Whether this thread's work on a device goes into a graph."""
    return any(isinstance(each, Capture) and each.is_of_this_thread() for each in device.queue.observers)


class _Site:
    """The steps of a graph that were made by one plan, with variables. They share their constant buffers."""

    def __init__(self, step: Step) -> None:
        self.step = step  # the first of them, as it is now
        self.places: list[tuple[int, int]] = []  # of each: a segment, and a place in it


class Graph:
    """Recorded dispatches, made by `Device.capture`. `len(graph)` counts them.

    A graph keeps the memory of every tensor that it uses, temporaries included. Its kernels, its scalars other than
    Variables, and the values of any host arrays stay as they were when it was captured.
    """

    def __init__(self, device: Any, capture: Capture) -> None:
        self._recordings: dict[int, Recording] = {}  # by segment
        self._device, self._steps = device, capture.steps
        self._segments: list[Segment] | None = None  # once the capture has ended well
        self._storages: list[Storage] = []
        self._sites: list[_Site] = []

    def __del__(self) -> None:
        for recording in self.__dict__.get("_recordings", {}).values():
            self._device.queue.runner.discard(recording)

    def __len__(self) -> int:
        """The number of dispatches."""
        return len(self._steps)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled or copied")

    def finish(self, storages: list[Storage]) -> None:
        """End the capture, given the storages of its roles."""
        self._storages, self._buffers = storages, [storage.buffer for storage in storages]
        report = self._device.queue.report
        self._report = report if report and report.storage in storages else None
        self._arrange(self._steps)

    def replay(self, **variables: Any) -> None:
        """Run the captured dispatches again, on the same tensors.

        A Variable that is named keeps its new value for later replays, and the grids and size checks that depend on it
        follow. If a value is refused, nothing changes. A new value costs one small upload for each distinct dispatch
        that takes it. If it changes a launch's workgroups, up to 64 dispatches around that launch are also recorded
        again.
        """
        self._device.queue.guard.use(self._replay, variables, None)

    def _replay(self, variables: dict[str, Any], _: None) -> None:
        queue, backend = self._device.queue, self._device.queue.runner
        if self._segments is None:
            raise Error("replay: the graph's capture is still open, or ended in an error")
        changed = self._change(self._segments, variables) if variables else ()
        if self._report:
            queue.unread[self._report] = None
        if queue.observers:
            plan, storages = Plan(self._current_steps(self._segments), queue.info), list(self._storages)
            for role, data in dict(block for extras in plan.uploading for block in extras.blocks).items():
                is_pointed_to = any(each.role == role for extras in plan.uploading for each in extras.pointers)
                allocate = queue.allocate_native if is_pointed_to else queue.allocate
                storages[role] = allocate(make_spec(len(data), "u8"))  # which an outer capture keeps as it is now
            queue.run(plan, storages)
            return
        for number, segment in enumerate(self._segments):
            if number in changed:  # and is likely to change again, so a recording would be wasted
                backend.run([segment], self._buffers)
                continue
            if number not in self._recordings:
                self._recordings[number] = backend.record([segment], self._buffers)
            backend.replay(self._recordings[number])

    def _arrange(self, steps: list[Step]) -> None:
        sites, owners, numbers = dict[object, _Site](), list[_Site | None](), list(range(len(self._buffers)))
        for step in steps:
            key = step.origin.launch, (step.extras and step.extras.pointers) or ()
            owners.append(site := sites.setdefault(key, _Site(step)) if step.origin.launch else None)
            if site:
                for (own, _), (shared, _) in zip(_blocks(step), _blocks(site.step), strict=True):
                    numbers[own] = shared
        segments = schedule(renumbered(steps, numbers) if sites else steps, submission_work(self._device.info))
        places = ((number, at) for number, segment in enumerate(segments) for at in range(len(segment.steps)))
        for site, place in zip(owners, places, strict=True):
            if site:
                site.places.append(place)
        self._discard(self._recordings)
        self._segments, self._sites = segments, list(sites.values())

    def _change(self, segments: list[Segment], variables: dict[str, Any]) -> Collection[int]:
        """Gives the segments whose commands changed. If any value is refused, nothing does."""
        known = {name for site in self._sites for name in site.step.origin.launch.variables}
        for name in variables.keys() - known:
            listed = ", ".join(sorted(known)) or "none"
            raise ArgumentError(f"replay: the graph has no variable {name!r}; it has {listed}.{suggest(name, known)}")
        settings = {name: Variable(name, value).value for name, value in variables.items()}
        sites = (site for site in self._sites if not site.step.origin.launch.variables.isdisjoint(settings))
        news = {site: site.step.origin.launch.varied(settings).fill(site.step) for site in sites}
        edited, changed = dict[int, list[tuple[Step, bool]]](), set[int]()
        for site, new in news.items():
            is_same_command = (new.push, new.groups) == (site.step.push, site.step.groups)
            for number, at in site.places if not is_same_command or new.work != site.step.work else ():
                steps = edited.get(number) or edited.setdefault(number, list(segments[number].steps))
                step, waits = steps[at]
                steps[at] = step._replace(push=new.push, groups=new.groups, work=new.work), waits
                changed.update([number] * (not is_same_command))
        self._discard(changed)
        for number, steps in edited.items():
            old = segments[number]
            segments[number] = Segment(tuple(steps), old.read, old.written, sum(step.work for step, _ in steps))
        for site, new in news.items():
            site.step = new
        self._device.queue.fill_blocks((new.extras for new in news.values() if new.extras), self._buffers)
        limit = submission_work(self._device.info)
        if any(segments[number].work > limit and len(steps) > 1 for number, steps in edited.items()):
            self._arrange(self._current_steps(segments))
            return ()
        return changed

    def _current_steps(self, segments: list[Segment]) -> list[Step]:
        """A change leaves the steps' records of their constant buffers behind, which this brings up to date."""
        launches = {place: site.step.origin.launch for site in self._sites for place in site.places}
        return [
            launches[number, at].fill(step) if (number, at) in launches else step
            for number, segment in enumerate(segments)
            for at, (step, _) in enumerate(segment.steps)
        ]

    def _discard(self, segments: Iterable[int]) -> None:
        for number in self._recordings.keys() & segments:
            self._device.queue.runner.discard(self._recordings.pop(number))


def _blocks(step: Step) -> tuple[tuple[int, bytes], ...]:
    return step.extras.blocks if step.extras else ()

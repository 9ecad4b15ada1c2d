"""The Vulkan queue: when work is submitted, and how far the device has got."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from time import perf_counter
from typing import Protocol

from hostrt.backends.protocol import STEPS_PER_SUBMISSION, Buffer, Segment, submission_work
from hostrt.backends.vulkan.api import Handle, check, lib, vk
from hostrt.backends.vulkan.batch import Batch
from hostrt.backends.vulkan.descriptors import Descriptors
from hostrt.backends.vulkan.hazards import COMPUTE, HOST, TRANSFER, Hazards
from hostrt.backends.vulkan.pipelines import Pipelines
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recorder import Recorder
from hostrt.errors import DeviceLostError

# Work is weighed in shares of the most that a submission may hold, of which 2**-11 is 25 us on an H100.
# A submission costs the host and the device 10 to 20 us each. So the first after a wait starts early, and each
# later one must be worth more, up to the second share. Less work starts if the last submission was PATIENCE_S ago.
WORTH_STARTING, WORTH_CONTINUING, PATIENCE_S = 2**-11, 2**-8, 500e-6
# A busy device gets the next at hand once that outweighs what it has by this factor, or reaches this share.
GROWTH, WORTH_QUEUEING = 3, 2**-6
# Past this the host waits, so that a runaway loop cannot queue without bound.
MAX_BATCHES_IN_FLIGHT = 256
# A driver's own wait sleeps, and wakes up to 200 us late. So the host polls this long first, unless it is the device.
POLLING_S = 0.005
# Waits are sliced so that Python can run its signal handlers.
WAIT_SLICE_NS = 50_000_000


class Partner(Protocol):
    """Another API, whose work the queue's may have to follow."""

    def before_submission(self) -> None: ...

    def failure(self) -> str | None:
        """Why its work will never end, if so. Asked during a long wait."""


class Stream:
    """Opens, submits and retires batches. Each piece of work takes a tick of its clock."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._device, info = provider, provider.device, provider.adapter.info
        self._max_work = submission_work(info)
        self.enough_work = int(self._max_work * WORTH_STARTING)
        self._polling_s = 0 if info.kind == "software" else POLLING_S
        self._hazards = Hazards()
        self.pipelines, self._descriptors = Pipelines(provider, self.after), Descriptors(provider.device, self.after)
        self._batches: list[Batch] = []
        self._spare: list[Batch] = []
        self._in_flight: deque[Batch] = deque()
        self._deferred: deque[tuple[int, Callable[[], None]]] = deque()
        self.due = 0.0
        self.open: Batch | None = None
        self.partner: Partner | None = None
        self.submitted = self.completed = 0
        self.host_reads = False  # whether the host will read what the open batch writes
        self.lost: str | None = None  # how
        self.submissions = self.barriers = 0

    @property
    def clock(self) -> int:
        """The last tick. This is a call, at which Ctrl-C can surface."""
        return self._hazards.clock

    def admit(self, segment: Segment, buffers: Sequence[Buffer], stage: int = COMPUTE) -> Batch:
        """The batch to record a segment into, with the barrier that must come first."""
        batch, steps, work = self.open, len(segment.steps), segment.work
        if batch is None or batch.steps + steps > STEPS_PER_SUBMISSION or batch.work + work > self._max_work:
            batch = self._begin()
        batch.steps += steps
        batch.work += work
        if sources := self._hazards.access(stage, segment, buffers):
            batch.recorder.barrier(sources, stage)
            self.barriers += 1
        return batch

    def submit_if_worthwhile(self, batch: Batch) -> None:
        """For a batch that has `enough_work`, or is `due`."""
        self.poll()
        unfinished = sum(each.work for each in islice(self._in_flight, 4))
        if batch.work >= min(GROWTH * unfinished, self._max_work * WORTH_QUEUEING):
            self.enough_work = min(GROWTH * self.enough_work, int(self._max_work * WORTH_CONTINUING))
            self.submit()

    def submit(self) -> None:
        """Submit the open batch, if there is one."""
        batch = self.open
        if batch is not None:
            if self.host_reads or self._provider.maps_slabs:
                batch.recorder.barrier(COMPUTE | TRANSFER, HOST)
                self.host_reads = False
            self._submit(batch, batch.recorder.handle)

    def submit_recorded(self, commands: Handle, segment: Segment, buffers: Sequence[Buffer]) -> None:
        """Submit a reusable command buffer, which starts with a full barrier."""
        self.submit()
        batch = self._take_batch()
        batch.work = segment.work
        self._hazards.access(COMPUTE, segment, buffers)
        self._submit(batch, commands)

    def wait(self, tick: int) -> None:
        """Block until the work up to `tick` has finished."""
        self.raise_if_lost()
        if tick > self.submitted:
            self.submit()
        self.enough_work = int(self._max_work * WORTH_STARTING)
        sleep_from = perf_counter() + self._polling_s
        while self._in_flight and self.completed < tick:
            self._retire(sleeping=perf_counter() >= sleep_from)

    def wait_idle(self) -> None:
        self.wait(self.clock + 1)
        self._hazards.finished(self.completed)

    def poll(self) -> None:
        """Retire the batches that have finished, without blocking."""
        while self._in_flight and self._retire(sleeping=False):
            pass

    def after(self, action: Callable[[], None], tick: int | None = None) -> None:
        """Call `action` once the work up to `tick`, or all that was issued, has finished."""
        tick = self.clock if tick is None else tick
        if tick <= self.completed:
            action()
        else:
            self._deferred.append((tick, action))

    def raise_if_lost(self) -> None:
        if self.lost:
            raise DeviceLostError(self.lost)

    def recover(self) -> None:
        self._hazards.doubt()
        self._spare = [batch for batch in self._batches if batch is not self.open and batch not in self._in_flight]
        if self.open:
            self.open.recorder.forget()

    def destroy(self) -> None:
        """The device must be idle."""
        for batch in self._batches:
            batch.destroy()
        self._descriptors.retire()
        while self._deferred:
            self._deferred.popleft()[1]()
        self.pipelines.destroy()

    def _begin(self) -> Batch:
        self.submit()
        batch = self._take_batch()
        batch.recorder = Recorder(self._provider, batch.commands, self.pipelines.get, self._descriptors)
        batch.steps = batch.work = batch.stamps = 0
        batch.opened = perf_counter()
        self.open = batch
        return batch

    def _take_batch(self) -> Batch:
        self.raise_if_lost()
        if not self._spare:
            self.poll()
        if not self._spare and len(self._in_flight) >= MAX_BATCHES_IN_FLIGHT:
            self.wait(self.completed + 1)
        if not self._spare:
            self._batches.append(Batch(self._provider))
            self._spare.append(self._batches[-1])
        batch = self._spare.pop()
        self._check(lib.vkResetFences(self._device, 1, batch.fences), "resetting a fence")
        return batch

    def _submit(self, batch: Batch, commands: Handle) -> None:
        if self.partner:
            self.partner.before_submission()
        batch.handles[0], result = commands, 0
        # Ctrl-C can surface as either call returns, and must not drop the batch.
        try:
            try:
                if self.open:
                    self.open = None
                    result = batch.recorder.end()
            finally:
                result = result or lib.vkQueueSubmit(self._provider.queue, 1, batch.submit_info, batch.fence)
        finally:
            if result == 0:
                self.submitted = batch.tick = self._hazards.clock
                self.submissions += 1
                self._in_flight.append(batch)
        self.due = perf_counter() + PATIENCE_S
        if result:
            # Later work depends on the batch that was dropped, so the device cannot go on.
            self._check(vk.VK_ERROR_DEVICE_LOST, f"submitting work (VkResult {result})")

    def _retire(self, *, sleeping: bool) -> bool:
        batch = self._in_flight[0]
        if sleeping:
            result = lib.vkWaitForFences(self._device, 1, batch.fences, 1, WAIT_SLICE_NS)
        else:
            result = lib.vkGetFenceStatus(self._device, batch.fence)
        if result:
            self._check(result, "waiting for work")
            if sleeping and self.partner:
                self.lost = self.partner.failure()
                self.raise_if_lost()
            return False
        if batch.timed:
            batch.deliver_timings()
        if self._in_flight and self._in_flight[0] is batch:  # unless a signal handler has waited meanwhile
            self.completed = batch.tick
            self._spare.append(self._in_flight.popleft())
        while self._deferred and self._deferred[0][0] <= self.completed:
            self._deferred.popleft()[1]()
        return True

    def _check(self, result: int, doing: str) -> None:
        try:
            check(result, doing)
        except DeviceLostError as error:
            self.lost = str(error)
            raise

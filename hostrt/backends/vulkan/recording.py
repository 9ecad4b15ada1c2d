"""Steps in command buffers of their own, which are submitted many times."""

from collections.abc import Callable, Sequence
from functools import partial

from hostrt.backends.protocol import Program, Segment
from hostrt.backends.vulkan.api import Handle, check
from hostrt.backends.vulkan.descriptors import Descriptors
from hostrt.backends.vulkan.hazards import COMPUTE, HOST, TRANSFER
from hostrt.backends.vulkan.memory import Buffer
from hostrt.backends.vulkan.pipelines import Pipeline, Pipelines
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recorder import Recorder


class Recording:
    """A command buffer for each segment. It keeps their pipelines from being evicted."""

    def __init__(self, segments: Sequence[Segment], buffers: Sequence[Buffer]) -> None:
        self.segments, self.buffers = segments, buffers
        self.handles: list[Handle] = []
        self.used = 0  # the tick of its last replay
        self._pinned: set[Pipeline] = set()
        self._cleanups: list[Callable[[], None]] = []

    def record(self, provider: Provider, pipelines: Pipelines) -> None:
        steps = sum(len(segment.steps) for segment in self.segments)
        descriptors = Descriptors(provider.device, self._cleanups.append, steps)
        self._cleanups.append(descriptors.retire)
        for segment in self.segments:
            commands = provider.command_buffer(reusable=True)
            self._cleanups.append(commands.destroy)
            recorder = Recorder(provider, commands, partial(self._pin, pipelines), descriptors)
            recorder.barrier(COMPUTE | TRANSFER, COMPUTE)  # since a replay can follow any other work
            for step, waits in segment.steps:
                if waits:
                    recorder.barrier(COMPUTE, COMPUTE)
                recorder.dispatch(step, self.buffers)
            if provider.maps_slabs:
                recorder.barrier(COMPUTE | TRANSFER, HOST)
            check(recorder.end(), "recording commands")
            self.handles.append(recorder.handle)

    def destroy(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()
        while self._pinned:
            self._pinned.pop().recordings -= 1

    def _pin(self, pipelines: Pipelines, program: Program) -> Pipeline:
        pipeline = pipelines.get(program)
        pipeline.recordings += pipeline not in self._pinned
        self._pinned.add(pipeline)
        return pipeline

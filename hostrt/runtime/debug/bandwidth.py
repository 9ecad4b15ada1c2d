"""The speed of a plain copy, which is the most that a memory-bound kernel can reach."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

import numpy as np

from hostrt.runtime.debug.profile import Profiler
from hostrt.runtime.plan import Plan
from hostrt.runtime.plan_cache import word_copy
from hostrt.runtime.queue import Queue
from hostrt.runtime.spec import make_spec

# A GPU's memory clock takes most of a second of load to come up.
WARM_UP_S = 1.0
COPY_BYTES = 2**30
GPU_COPIES, SOFTWARE_COPIES = 15, 3


def warm_up(call: Callable[[], object], wait: Callable[[], object], seconds: float = WARM_UP_S) -> None:
    """Keep the device loaded."""
    call()
    wait()
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        call()
        wait()


@cache
def copy_bandwidth(index: int) -> float:
    """Bytes read plus written per second in a large copy of random data.

    It is measured once, on a queue of its own: the caller's may be checked, capturing or closed.
    """
    with closing(Queue("vulkan", index)) as queue:
        info, profiler = queue.info, Profiler()
        count = min(COPY_BYTES, info.max_buffer_bytes, info.memory_bytes // 16) // 4
        storages = [queue.allocate(make_spec(count, np.uint32)) for _ in range(2)]
        queue.upload(storages[0], np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32).view(np.uint8))
        copy = partial(queue.run, Plan([word_copy(info, count)], info), storages)
        if info.kind != "software":
            warm_up(copy, queue.wait)
        queue.watch(profiler)
        for _ in range(SOFTWARE_COPIES if info.kind == "software" else GPU_COPIES):
            copy()
        queue.wait()
    return 8 * count / statistics.median(event.duration for event in profiler.events(info))

"""Looking into an operator's passes."""

from contextlib import contextmanager

import hostrt
from hostrt.runtime.graph import Capture


@contextmanager
def watched(dev):
    """Gives the `steps` of the block, and keeps their scratch."""
    dev.queue.watch(capture := Capture())
    try:
        yield capture
    finally:
        capture.active = False


def buffer_of(dev, capture, kernel, name):
    """What a buffer of the kernel's last step holds."""
    step = next(each for each in reversed(capture.steps) if each.origin.kernel.name.startswith(kernel))
    storage = list(capture.roles)[step.roles[step.origin.kernel.arguments[name].binding]]
    return hostrt.Tensor(dev, storage, step.origin.specs[name]).numpy()

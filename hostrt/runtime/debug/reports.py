"""How a built-in kernel reports an error that only the device can see. The host raises it at the next wait or read.

An operator passes `**reporting(plan, ...)` to a kernel that calls `report_error` of shaders/runtime/reports.slang.
"""

import threading
from typing import Any

import numpy as np

from hostrt.backends.protocol import Backend
from hostrt.errors import Error
from hostrt.runtime.spec import make_spec
from hostrt.runtime.storage import Storage

# The first word is the number of the message, or zero. The kernel's details follow.
REPORT_WORDS = 5
# A plan that allocates this is given its queue's one report.
REPORT = make_spec(REPORT_WORDS, np.uint32)._replace(layout="report")

_numbers: dict[tuple[type[Error], str], int] = {}
_numbers_lock = threading.Lock()


def reporting(plan: Any, kind: type[Error], message: str) -> dict[str, Any]:
    """The arguments `report` and `message` of a kernel that may raise `kind`. `plan` is a Builder or a device.

    In the message, `{0}` to `{3}` stand for the kernel's details, `{signed[0]}` reads one as an int32, and `{wide}` is
    the first two as an int64. Messages are kept for good, so what changes from call to call belongs in the details.
    """
    with _numbers_lock:
        number = _numbers.setdefault((kind, message), len(_numbers) + 1)
    return {"report": plan.allocate(REPORT).view(REPORT_WORDS), "message": number}


class Report:
    """A queue's buffer for the first error since the host last looked. Use it only within a call of the guard."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.storage = Storage(backend.allocate(REPORT.nbytes), backend.release)
        self._reset()

    def __call__(self) -> Error | None:
        """Wait for the kernels that may report, and take their error."""
        words = np.empty(REPORT_WORDS, np.uint32)
        self._backend.download(self.storage.buffer, words.view(np.uint8))
        if not words[0]:
            return None
        self._reset()
        kind, message = list(_numbers)[int(words[0]) - 1]
        signed, wide = words[1:].view(np.int32).tolist(), words[1:3].view(np.int64)[0]
        return kind(message.format(*words[1:].tolist(), signed=signed, wide=wide))

    def _reset(self) -> None:
        self._backend.upload(self.storage.buffer, np.zeros(REPORT.nbytes, np.uint8))

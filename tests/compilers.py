"""Slang's worker processes, kept from one compile to the next. Starting one takes ten times as long as a compile."""

import importlib
import os
from contextlib import suppress

from hostrt.compiler.frontend.slang import Slang

_idle = []


class SharedSlang(Slang):
    """Borrows an idle worker, and gives it back unless it was stopped in the middle of a job."""

    _is_working = False

    def _ask(self, *request):
        with suppress(IndexError):
            self._worker = self._worker or _idle.pop()
        self._is_working = True
        reply = super()._ask(*request)
        self._is_working = False
        return reply

    def close(self):
        if self._worker and not self._is_working:
            _idle.append(self._worker)
            self._worker = None
        super().close()


def share_workers(config):
    """In this process only: the tests' subprocesses start their own workers, as any program does."""
    for name in ("build", "unit"):
        importlib.import_module(f"hostrt.compiler.{name}").Slang = SharedSlang
    os.register_at_fork(after_in_child=_idle.clear)
    config.add_cleanup(_stop_workers)


def _stop_workers():
    while _idle:
        _idle.pop().communicate()

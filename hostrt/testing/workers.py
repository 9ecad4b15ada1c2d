"""Running checks in processes of their own, since a first run is spent compiling pipelines, one to a core."""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from multiprocessing.connection import wait
from operator import itemgetter
from typing import Any

from hostrt.runtime.debug.checked import Mode
from hostrt.testing.checks import Check
from hostrt.testing.suite import CheckDevice, Result, failed, run_check

Task = tuple[Mode, Check]
Opener = Callable[..., CheckDevice]  # which takes `checked`


def in_this_process(open_device: Opener, tasks: Iterable[Task]) -> Generator[Result, None, None]:
    for mode, own in groupby(tasks, itemgetter(0)):
        device = open_device(checked=mode)
        try:
            for _, check in own:
                if device.queue.guard.backend.lost:
                    device = open_device(checked=mode)
                yield run_check(device, check)
        finally:
            device.close()


def in_workers(open_device: Opener, tasks: Iterable[Task], count: int) -> Generator[Result, None, None]:
    """The results as they come. A driver that crashes fails one check. Closing this ends the workers at once."""
    context, waiting = multiprocessing.get_context("spawn"), list(tasks)
    workers: dict[Any, Any] = {}  # by the pipe to each
    running: dict[Any, Task] = {}

    def start_worker() -> Any:
        pipe, far_end = context.Pipe()
        process = context.Process(target=_serve, args=(open_device, far_end), daemon=True)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # which it inherits, so that Ctrl-C is ours alone
        try:
            process.start()
            workers[pipe] = process
        finally:
            signal.signal(signal.SIGINT, handler)
        far_end.close()
        return pipe

    def give_task(pipe: Any, last: Task | None = None) -> None:
        running[pipe] = waiting.pop(next_task(waiting, running.values(), last))
        with suppress(ConnectionError):  # which reading will show
            pipe.send(running[pipe])

    try:
        while waiting or running:
            while waiting and len(running) < count:
                give_task(start_worker())
            for pipe in list[Any](wait(list(running))):
                task = running.pop(pipe)
                try:
                    result = pipe.recv()
                except (EOFError, ConnectionError):
                    workers[pipe].join()
                    yield failed(*task, f"its process ended with the status {workers[pipe].exitcode}")
                    continue
                if waiting:
                    give_task(pipe, task)
                else:
                    pipe.close()
                yield result
        for process in workers.values():
            process.join()
    finally:
        for process in workers.values():
            process.kill()


def next_task(waiting: Sequence[Task], running: Iterable[Task], last: Task | None) -> int:
    """The cases of one function share pipelines, so a worker keeps to its own, and joins another's only at the end."""

    def family(task: Task) -> tuple[Mode, str]:
        return task[0], task[1].name.partition(" ")[0]

    own, taken, families = last and family(last), set(map(family, running)), list(map(family, waiting))
    return min(range(len(waiting)), key=lambda at: (families[at] != own, families[at] in taken))


def _serve(open_device: Opener, pipe: Any) -> None:
    with suppress(EOFError, ConnectionError):
        for result in in_this_process(open_device, iter(pipe.recv, None)):
            pipe.send(result)

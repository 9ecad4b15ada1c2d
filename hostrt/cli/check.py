"""`hostrt check`."""

import os
import sys
from argparse import Namespace
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm import tqdm

from hostrt.backends.protocol import DeviceInfo
from hostrt.cli.options import Commands, add_command, add_device_options, check_outputs
from hostrt.errors import ArgumentError
from hostrt.files import write_atomically
from hostrt.registry import Registry
from hostrt.runtime.debug.checked import STRICT, Mode
from hostrt.tables import printable, table
from hostrt.testing import checks
from hostrt.testing.junit import junit_xml
from hostrt.testing.suite import CheckDevice, judge
from hostrt.testing.workers import in_this_process, in_workers

MAX_JOBS, GPU_BYTES_PER_JOB = 32, 512 * 2**20
_MODES: dict[str, Mode] = {"plain": False, "checked": True, "strict": STRICT}


def register(commands: Commands) -> None:
    parser = add_command(commands, "check", run)
    add_device_options(parser)
    parser.add_argument("--only", choices=_MODES, help="default: run the kernels both plain and in strict mode")
    parser.add_argument(
        "--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML, a test case for each kernel"
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=int,
        metavar="N",
        help="worker processes, or 0 for none. Default: one for each core, up to 32, "
        "and at most one for each 512 MiB of a GPU's memory",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="hide the progress bar")


def run(options: Namespace) -> int:
    """Run every built-in kernel against its NumPy reference, plain and in strict checked mode."""
    if (options.jobs or 0) < 0:
        raise ArgumentError(f"check: --jobs must be 0 or more, got {options.jobs}")
    if options.junit:
        options.junit.parent.mkdir(parents=True, exist_ok=True)
        check_outputs([options.junit])
    open_device = partial(CheckDevice, options.backend, options.device)
    with open_device(checked=False) as device:
        title, info = f"{device.name} on {device.backend}", device.info
    modes = [options.only] if options.only else ["plain", "strict"]
    print(printable(f"{title}, {' and '.join(modes)}"), flush=True)
    # Those of VQ come last and take longest, so starting with them keeps every core busy to the end.
    tasks = [(_MODES[mode], check) for mode in modes for check in reversed(checks.CHECKS)]
    jobs, results = _default_jobs(info) if options.jobs is None else options.jobs, []
    with closing(in_workers(open_device, tasks, jobs) if jobs else in_this_process(open_device, tasks)) as coming:
        for result in tqdm(coming, "check", len(tasks), leave=False, unit=" cases", disable=options.quiet):
            results.append(result)
            if result.failure:
                tqdm.write(printable(f"FAIL {result.failure}"), sys.stderr)
    verdicts = judge(results, Registry.builtin(), info)
    rows = [(each.subject, each.checks, each.outcome, each.skipped or "") for each in verdicts]
    print(table(("kernel", "checks", "result", ""), rows))
    for failure in dict.fromkeys(failure for verdict in verdicts for failure in verdict.failures):
        print(printable(failure))
    counts = Counter(verdict.outcome if verdict.ok else "fail" for verdict in verdicts)
    print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped")
    if options.junit:
        write_atomically(options.junit, junit_xml(title, verdicts))
    return int(counts["fail"] > 0)


def _default_jobs(info: DeviceInfo) -> int:
    room = MAX_JOBS if info.kind == "software" else max(info.memory_bytes // GPU_BYTES_PER_JOB, 1)
    return min(os.cpu_count() or 1, room, MAX_JOBS)

"""`hostrt bench`."""

import json
import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hostrt import backends
from hostrt.backends.protocol import DeviceInfo
from hostrt.bench import report
from hostrt.bench.suites import SUITES
from hostrt.bench.timing import Bench, cuda_torch
from hostrt.cli.options import Commands, add_command, add_device_options, check_outputs
from hostrt.errors import ArgumentError, Error
from hostrt.files import write_atomically
from hostrt.runtime import Device
from hostrt.runtime.debug.bandwidth import copy_bandwidth
from hostrt.tables import printable

LARGEST_TENSOR_BYTES = 2**29
SOFTWARE_SHRINK = 256


def register(commands: Commands) -> None:
    parser = add_command(commands, "bench", run)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; default: all")
    add_device_options(parser)
    parser.add_argument("--shrink", type=int, metavar="N", help="divide the sizes by N; default: to suit the device")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure as JSON")


def run(options: Namespace) -> None:
    """Measure the wall time of kernels, pooling and VQ on this device, beside PyTorch, CuPy and FlashLib on CUDA.

    Every installed backend takes part, unless one is chosen. Each result is checked before it is timed.
    """
    if unknown := [name for name in options.suites if name not in SUITES]:
        raise ArgumentError(f"bench: a suite must be one of {', '.join(SUITES)}, got {unknown[0]!r}")
    if options.shrink is not None and options.shrink < 1:
        raise ArgumentError(f"bench: --shrink must be at least 1, got {options.shrink}")
    if options.json:
        check_outputs([options.json])
    chosen = options.backend or os.environ.get("HOSTRT_BACKEND")
    with ExitStack() as stack:
        names = [chosen] if chosen else backends.installed()
        devices = [stack.enter_context(Device(name, options.device, checked=False)) for name in names]
        try:
            _measure(devices, options)
        except AssertionError as error:
            raise Error(f"bench: a result is wrong, so it was not timed: {error}") from None


def _measure(devices: list[Device], options: Namespace) -> None:
    info, torch = devices[0].info, cuda_torch()
    bandwidth = copy_bandwidth(info.index)
    peer = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}" if torch else None
    print(printable(f"{info.name}, {info.driver}: copies at {bandwidth / 1e9:,.1f} GB/s"))
    print(f"Beside {peer}" if peer else "PyTorch is left out, as it is missing or has no GPU")
    results: dict[str, Any] = {"device": info.name, "peer": peer, "bandwidth": bandwidth}
    for name in dict.fromkeys(options.suites or SUITES):
        suite, results[name] = SUITES[name], []
        if suite.needs_torch and not torch:
            print(f"\n{name}: left out, as it needs PyTorch with a GPU")
            continue
        shrink = options.shrink or _fitting_shrink(info, suite.gigabytes * 2**30)
        records = suite.measure(Bench(devices, torch, shrink, compiles=not options.no_compile))
        results[name] += tqdm(records, name, unit=" cases", leave=False, disable=None)
        title = name if shrink == 1 else f"{name}, at 1/{shrink} of its size"
        print(f"\n{title}: microseconds a call, by wall time and then GPU time")
        print(report.details(results[name]), flush=True)
        if suite.is_sample:
            print(f"\n{report.spread(results[name])}")
        if options.json:  # after each suite, so that an interruption keeps what is finished
            write_atomically(options.json, json.dumps(results, indent=1).encode())
    if summary := report.summary({name: results[name] for name in SUITES if results.get(name)}):
        print(f"\nSpeed as a multiple of the peer's: geometric mean (and the least)\n{summary}")


def _fitting_shrink(info: DeviceInfo, needed_bytes: int) -> int:
    if info.kind == "software":
        return SOFTWARE_SHRINK
    excess = max((needed_bytes - 1) // info.memory_bytes, (LARGEST_TENSOR_BYTES - 1) // info.max_buffer_bytes)
    return 1 << excess.bit_length()

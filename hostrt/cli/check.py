"""`hostrt check`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from hostrt.cli.options import Commands, add_command, add_device_options, check_outputs
from hostrt.files import write_atomically
from hostrt.registry import Registry
from hostrt.runtime.debug.checked import STRICT, Mode
from hostrt.tables import printable, table
from hostrt.testing import checks
from hostrt.testing.junit import junit_xml
from hostrt.testing.suite import CheckDevice, Verdict, run_checks

_MODES: dict[str, Mode] = {"plain": False, "checked": True, "strict": STRICT}


def register(commands: Commands) -> None:
    parser = add_command(commands, "check", run)
    add_device_options(parser)
    parser.add_argument("--only", choices=_MODES, help="default: run the kernels both plain and in strict mode")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")


def run(options: Namespace) -> int:
    """Run every built-in kernel against its NumPy reference, plain and in strict checked mode."""
    if options.junit:
        options.junit.parent.mkdir(parents=True, exist_ok=True)
        check_outputs([options.junit])
    verdicts: list[Verdict] = []
    for mode in [options.only] if options.only else ["plain", "strict"]:
        with CheckDevice(options.backend, options.device, checked=_MODES[mode]) as device:
            title = f"{device.name} on {device.backend}"
            print(f"{title}, {mode}", flush=True)
            verdicts = run_checks(device, checks.CHECKS, Registry.builtin(), verdicts)
    rows = [(each.subject, each.checks, each.outcome, each.skipped or "") for each in verdicts]
    print(table(("kernel", "checks", "result", ""), rows))
    for failure in dict.fromkeys(failure for verdict in verdicts for failure in verdict.failures):
        print(printable(failure))
    counts = Counter(verdict.outcome if verdict.ok else "fail" for verdict in verdicts)
    print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped")
    if options.junit:
        write_atomically(options.junit, junit_xml(title, verdicts))
    return int(counts["fail"] > 0)

"""`hostrt check`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from hostrt.cli.options import Commands, add_command, add_device_options
from hostrt.files import write_atomically
from hostrt.registry import Registry
from hostrt.tables import printable, table


def register(commands: Commands) -> None:
    parser = add_command(commands, "check", run)
    add_device_options(parser)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")


def run(options: Namespace) -> int:
    """Run every built-in kernel against its NumPy reference."""
    from hostrt.testing.checks import builtin_checks
    from hostrt.testing.junit import junit_xml
    from hostrt.testing.suite import CheckDevice, run_checks

    with CheckDevice(options.backend, options.device) as device:
        title = f"{device.name} on {device.backend}"
        print(title, flush=True)
        verdicts = run_checks(device, builtin_checks(), Registry.builtin())
    print(
        table(("kernel", "checks", "result", ""), [(v.subject, v.checks, v.outcome, v.skipped or "") for v in verdicts])
    )
    for failure in dict.fromkeys(failure for verdict in verdicts for failure in verdict.failures):
        print(printable(failure))
    counts = Counter(verdict.outcome if verdict.ok else "fail" for verdict in verdicts)
    print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped")
    if options.junit:
        options.junit.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(options.junit, junit_xml(title, verdicts))
    return int(counts["fail"] > 0)

"""`hostrt check` as a user sees it, with its workers."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from hostrt.cli import main
from hostrt.testing import checks
from hostrt.testing.workers import next_task
from tests.environments import ROOT


def meet(folder, device):
    """Passes only if another process is in this check at the same time."""
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 60
    while len(os.listdir(folder)) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert device.zeros(3).tolist() == [0, 0, 0]


def crash(device):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(device):
    raise AssertionError(os.getpid())


def hang(device):
    time.sleep(600)


def test_checks_run_side_by_side_and_a_crash_fails_only_its_own(monkeypatch, capsys, tmp_path):
    cases = {"first": partial(meet, tmp_path), "second": partial(meet, tmp_path), "fatal": crash}
    monkeypatch.setattr(checks, "CHECKS", [checks.Check(*case) for case in cases.items()])
    assert main(["check", "--only", "plain", "--jobs", "2", "--backend", "vulkan"]) == 1
    output, errors = capsys.readouterr()
    assert "0/3" in errors
    assert "FAIL fatal: its process ended with the status -9" in errors
    assert [line.split()[-2:] for line in output.splitlines() if line.startswith("fill_words")] == [["2", "pass"]]


def test_a_failure_shows_at_once_and_ctrl_c_ends_every_process():
    script = """if True:
        import signal, sys
        from hostrt.cli import main
        from hostrt.testing import checks
        from tests.cli.test_check_workers import fail, hang
        signal.signal(signal.SIGINT, signal.default_int_handler)
        checks.CHECKS[:] = [checks.Check("endless", hang), checks.Check("wrong", fail)]
        sys.exit(main(["check", "--quiet", "--jobs", "1"]))"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            failure, _, worker = process.stderr.readline().partition(": ")
            assert failure == "FAIL wrong"
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            assert process.communicate(timeout=60)[1] == ""
            assert process.returncode == 130
            assert not Path("/proc", worker.strip()).exists()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_worker_keeps_to_the_cases_whose_pipelines_it_has():
    sort, second_sort, scan, second_scan = (
        (False, checks.Check(name, fail)) for name in ("sort 1", "sort 2", "scan 1", "scan 2")
    )
    assert next_task([second_sort, scan], [sort], None) == 1
    assert next_task([sort, second_scan], [], scan) == 1
    assert next_task([second_sort, second_scan], [sort, scan], None) == 0


def test_a_negative_count_of_jobs_is_refused(capsys):
    assert main(["check", "--jobs", "-1"]) == 1
    assert "--jobs must be 0 or more, got -1" in capsys.readouterr().err

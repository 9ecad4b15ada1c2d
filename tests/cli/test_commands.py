"""`hostrt kernels`, `show`, `doctor`, `setup` and `check`."""

import json
import re
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import hostrt
from hostrt import Registry, backends, cli
from hostrt.cli import doctor, main
from hostrt.testing import checks
from tests.environments import ROOT, run_python
from tests.made_up import kernel_like, save

ODD = 'a<b>&"\x1b[2J'


@pytest.fixture
def command(capsys):
    """Runs `hostrt`, asserts its exit status, and gives what it printed with single spaces."""

    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


@pytest.fixture
def folder(tmp_path):
    kernels = [
        kernel_like(name="fill", domain="mine", dtype="u32", status="stable", source="fill.slang"),
        kernel_like(name="fill", domain="mine", dtype="f32", variant="wide", requires=("gpu",)),
        kernel_like(name=ODD, domain="odd"),
    ]
    return save(tmp_path, kernels)


def test_kernels_lists_and_filters(command, folder):
    assert len(command("kernels").splitlines()) == 1 + len(Registry.builtin())
    listing = command("kernels", "--registry", folder)
    assert "\nfill mine generic u32 stable fill.slang\n" in listing
    assert 'a<b>&"\\x1b[2J odd' in listing
    assert [
        each["name"] for each in json.loads(command("kernels", "--registry", folder, "--domain=odd", "--json"))
    ] == [ODD]
    assert "there are mine, odd" in command("kernels", "--registry", folder, "--domain", "ml")


def test_show_gives_the_arguments(command):
    shown = command("show", "vq_ema_update")
    for line in (
        "vq_ema_update (functional_state, f32)",
        "latent buffer, read f32 rows * code_dim",
        "needs: Vulkan 1.1",
    ):
        assert line in shown
    assert "codebook_input buffer, unused" in shown
    assert "codebook_output buffer, overwritten" in shown


def test_show_takes_every_built_in_name(command):
    registry = Registry.builtin()
    for name in {kernel.name for kernel in registry}:
        shown = command("show", name)
        assert all(kernel.label in shown for kernel in registry.variants(name))


@pytest.mark.parametrize("choice", ["--variant=wide", "--dtype=f32", "--dtype=float32"])
def test_show_filters(command, folder, choice):
    (record,) = json.loads(command("show", "fill", "--registry", folder, choice, "--json"))
    assert record["requires"] == ["gpu"]


def test_misses_are_one_line_each(command, folder):
    assert "Did you mean 'max_pool_2d'" in command("show", "max_pool2d", status=1)
    assert "it has generic, wide" in command("show", "fill", "--registry", folder, "--variant=x", status=1)
    (folder / "registry.json").write_text("{")
    assert re.fullmatch("hostrt: error: .* is corrupt .*\n", command("kernels", "--registry", folder, status=1))


def test_doctor_proves_each_backend_and_notes_only_loops_that_are_cut(command, monkeypatch):
    monkeypatch.setattr(backends, "list_devices", lambda: [hostrt.default_device().info])
    report = command("doctor")
    assert all(f"{name}: ok, a dispatch gave the right result" in report for name in backends.NAMES)
    assert f"largest buffer: {hostrt.default_device().info.max_buffer_bytes:,} bytes" in report
    if "Mesa 22.3" in report:
        assert "ends a thread's loops after 65,535 iterations" in report
    monkeypatch.setattr(doctor, "_LONG_LOOP", 1000)
    assert "loops" not in command("doctor")


def test_doctor_fails_on_wrong_data_and_names_a_missing_backend(command, monkeypatch):
    monkeypatch.setattr(backends, "installed", lambda: ["vulkan"])
    dispatch = hostrt.Device.dispatch
    monkeypatch.setattr(
        hostrt.Device, "dispatch", lambda dev, name, **given: name == "copy_words" or dispatch(dev, name, **given)
    )
    report = command("doctor", status=1)
    assert "vulkan: FAILED: a copy kernel gave wrong data" in report
    assert "kompute: not installed (optional): `hostrt setup kompute`" in report


def test_doctor_says_what_to_install_without_a_driver():
    result = run_python("-m", "hostrt", "doctor", env={"VK_DRIVER_FILES": "none", "VK_ICD_FILENAMES": "none"})
    assert result.returncode == 1
    assert re.fullmatch("hostrt: error: no Vulkan driver .*mesa-vulkan-drivers.*\n", result.stderr)


def test_setup_says_what_to_install_without_a_compiler(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install cmake g++" in command("setup", "kompute", status=1)


def test_new_says_when_pytest_is_missing(command, monkeypatch, tmp_path):
    assert "pip install" not in command("new", "first", "-o", tmp_path)
    monkeypatch.setitem(sys.modules, "pytest", None)
    assert "pip install pytest" in command("new", "second", "-o", tmp_path)


@pytest.mark.parametrize("name", [*cli._MODULES, "show", "vq train", "vq encode", "vq decode", "vq search"])
def test_every_command_is_in_the_manual_and_explains_its_flags(capsys, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        main([*name.split(), "--help"])
    assert f"`hostrt {name}" in (ROOT / "docs" / "cli.md").read_text()
    flags = re.findall(r"^  (-.*(?:\n   .*)?)", capsys.readouterr().out, re.MULTILINE)
    assert flags
    assert [flag for flag in flags if "  " not in flag] == []


def fill(device, kernel, count=4, expected=7):
    result = device.empty(4, "u32")
    device.dispatch(kernel, result=result, count=count, value=7)
    assert (result.numpy() == expected).all(), f"wrong {ODD}"


@pytest.fixture
def check(command, monkeypatch, tmp_path):
    """Runs `hostrt check` on made-up kernels and checks, and gives its output and its JUnit suite."""

    def run(kernels, cases, *words, status):
        monkeypatch.setattr("hostrt.cli.check.Registry", SimpleNamespace(builtin=lambda: Registry(kernels)))
        monkeypatch.setattr(checks, "CHECKS", [checks.Check(*case) for case in cases.items()])
        report = tmp_path / "reports" / "check.xml"
        output = command("check", "--junit", report, "--jobs", 0, "--quiet", *words, status=status)
        return output, ElementTree.parse(report).find("testsuite")

    return run


@pytest.mark.parametrize(
    ("name", "mode"),
    [("kompute", "plain"), ("vulkan", "plain"), pytest.param("vulkan", "strict", marks=pytest.mark.exhaustive)],
)
def test_the_built_in_kernels_pass_their_checks(command, name, mode):
    """Strict mode takes minutes to compile, and rewrites a kernel alike for both backends."""
    output = command("check", "--backend", name, "--only", mode, "--quiet")
    assert f"on {name}, {mode}" in output
    assert re.search(r"\d\d passed, 0 failed, \d+ skipped\n$", output)
    assert [line for line in output.splitlines() if " skip " in line and "(cooperative" not in line] == []


def test_check_passes_and_skips(check, backend):
    good, exotic = kernel_like(name="good"), kernel_like(name="exotic", capabilities=("Geometry",))
    output, suite = check([good, exotic], {"fills": partial(fill, kernel=good)}, "--backend", backend, status=0)
    assert f"on {backend}, plain" in output
    assert f"{good.label} 2 pass" in output
    assert output.endswith("1 passed, 0 failed, 1 skipped\n")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "0", "1"]
    assert suite.find("testcase/skipped").get("message") == "it needs the SPIR-V capability Geometry"


@pytest.mark.parametrize("fault", [{"expected": 8}, {"count": 3}], ids=["mismatch", "element never written"])
def test_check_fails_on_a_wrong_result(check, fault):
    good, bad = kernel_like(name="good"), kernel_like(name=ODD)
    cases = {"spoilt": partial(fill, kernel=bad, **fault), "fine": partial(fill, kernel=good)}
    output, suite = check([good, bad], cases, "--only", "plain", status=1)
    assert "\n1 passed, 1 failed, 0 skipped\nFAIL spoilt: wrong" in output  # the last is on standard error
    assert "\x1b" not in output
    (failed,) = suite.findall("testcase[failure]")
    assert failed.get("name").startswith('a<b>&"\\x1b[2J')
    assert failed.find("failure").get("message").startswith('spoilt: wrong a<b>&"\\x1b[2J')


def test_check_fails_on_a_kernel_that_no_check_launches(check):
    lonely = kernel_like(name="lonely")

    def launch_nothing(device):
        device.dispatch(lonely, result=device.empty(1, "u32"), count=0, value=0)

    output, suite = check([lonely], {"idle": launch_nothing}, "--only", "plain", status=1)
    assert f"{lonely.label} 0 NO CHECK" in output
    assert suite.find("testcase/failure").get("message") == "no check runs this kernel"


def test_check_fails_on_an_overrun_and_on_a_check_that_cannot_start(check):
    honest = kernel_like()
    careless = kernel_like(name="careless", buffers=(replace(honest.buffers[0], count="1"),))

    def overrun(device):
        fill(device, careless, count=5)

    cases = {"overrun": overrun, "misuse": partial(fill, kernel=honest, count=-1)}
    output, suite = check([careless], cases, "--only", "checked", status=1)
    assert re.search(r"overrun \(checked\): .* writes result\[4\], out of bounds", output)
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == [careless.label, "misuse"]


def test_check_refuses_an_unwritable_report_before_it_starts(command, tmp_path):
    assert command("check", "--junit", tmp_path, status=1).startswith(
        "hostrt: error: the output must be a regular file"
    )


def test_show_prints_each_layout(command, tmp_path):
    command("compile", str(ROOT / "tests" / "kernels" / "binding"), "-o", str(tmp_path))
    output = " ".join(command("show", "move", "--registry", str(tmp_path)).split())
    assert "each element of particles has 32 bytes" in output
    assert "16 speed f32[2] 4 24 flags.low bits 0 to 2 24 flags.high bits 3 to 31" in output
    assert "params_turn scalar f32 2 x 2" in output

"""Builds are incremental and reproducible, and never leave a broken registry."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

import hostrt
from hostrt.compiler import SourceTree, build, compile_cached
from hostrt.registry import store
from tests.environments import ROOT, run_python

KERNEL = """// Größe
import storage;
RWByteAddressBuffer result;
[shader("compute")] [numthreads(1, 1, 1)] void main() {{ store_u32(result, 0, {}); }}
"""
SOURCES = {
    "plain.slang": KERNEL.format(1),
    "deep/user.slang": "import outer;\n" + KERNEL.format("outer()"),
    "../lib/outer.slang": "import inner;\npublic uint outer() { return inner() + 10; }",
    "../lib/inner.slang": "public uint inner() { return 2; }",
}


def run(folder):
    return build(SourceTree(folder / "src", [folder / "lib"]), folder / "out")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def answer(registry, name):
    dev = hostrt.default_device()
    result = dev.empty(1, "u32")
    dev.dispatch(registry.find(name), 1, result=result)
    return result.numpy().item()


def write_sources(folder, **encoding):
    for name in ("src/deep", "lib"):
        (folder / name).mkdir(parents=True)
    for name, text in SOURCES.items():
        (folder / "src" / name).write_text(text, **encoding)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_sources(folder, encoding="utf-8")
    assert run(folder).compiled == ["deep/user.slang", "plain.slang"]
    return folder


@pytest.fixture
def project(original, tmp_path):
    """A copy of a built project, whose files have new times."""
    return shutil.copytree(original, tmp_path / "project", copy_function=shutil.copy)


def test_nothing_is_compiled_or_written_without_a_change(project):
    before = (project / "out" / "registry.json").stat()
    assert run(project).compiled == []
    assert (project / "out" / "registry.json").stat().st_ino == before.st_ino


def test_an_indirect_import_counts_by_content_not_by_time(project):
    inner = project / "lib" / "inner.slang"
    stamp = inner.stat().st_mtime_ns
    inner.write_text(inner.read_text().replace("2", "5"))
    os.utime(inner, ns=(stamp, stamp))
    result = run(project)
    assert result.compiled == ["deep/user.slang"]
    assert (answer(result.registry, "user"), answer(result.registry, "plain")) == (15, 1)
    assert len(list((project / "out").glob("*.spv"))) == 2


def test_a_new_file_that_hides_an_import_counts(project):
    (project / "src" / "deep" / "outer.slang").write_text("public uint outer() { return 7; }")
    assert answer(run(project).registry, "user") == 7


def test_a_new_spelling_of_a_module_counts(tmp_path):
    (tmp_path / "a.slang").write_text("import my_lib;\n" + KERNEL.format("value()"))
    for number, name in enumerate(["my-lib.slang", "my_lib.slang"]):
        (tmp_path / name).write_text(f"public uint value() {{ return {number}; }}")
        assert answer(hostrt.compile(tmp_path / "a.slang"), "a") == number


@pytest.mark.parametrize(
    ("line", "link", "target"),
    [('#include "config.h"', "config.h", "v{}/lib.slang"), ("import vendor.lib;", "vendor", "v{}")],
)
def test_a_link_with_a_new_target_counts(tmp_path, line, link, target):
    (tmp_path / "a.slang").write_text(f"{line}\n" + KERNEL.format("value()"))
    for number in (1, 2):
        (tmp_path / f"v{number}").mkdir()
        (tmp_path / f"v{number}" / "lib.slang").write_text(f"public uint value() {{ return {number}; }}")
    for number in (1, 2):
        (tmp_path / link).unlink(missing_ok=True)
        (tmp_path / link).symlink_to(target.format(number))
        assert answer(hostrt.compile(tmp_path / "a.slang"), "a") == number


def test_a_link_names_its_kernel(project):
    (project / "alias.slang").symlink_to("src/plain.slang")
    assert [kernel.name for kernel in hostrt.compile(project / "alias.slang")] == ["alias"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": ["a.slang"]}, "source must be the path of a file or a folder"),
        ({"source": ".", "include": None}, "include must be a list of folders, got None"),
        ({"source": ".", "defines": ["A"]}, "defines must map macro names to values"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        hostrt.compile(**arguments)


def test_a_define_counts(tmp_path):
    (tmp_path / "a.slang").write_text(KERNEL.format("VALUE"))
    for value in (3, 4):
        assert answer(build(SourceTree(tmp_path, defines={"VALUE": value}), tmp_path / "out").registry, "a") == value


def test_a_deleted_source_goes_and_other_files_stay(project):
    (project / "src" / "plain.slang").unlink()
    (project / "out" / "mine.spv").write_text("mine")
    assert [kernel.name for kernel in run(project).registry] == ["user"]
    assert sorted(name.partition(".")[0] for name in contents(project / "out")) == ["mine", "registry", "user"]


def test_hidden_files_and_python_environments_are_not_sources(project):
    for name in (".git/a.slang", ".#plain.slang", "venv/pyvenv.cfg", "venv/lib/a.slang"):
        (project / "src" / name).parent.mkdir(exist_ok=True)
        (project / "src" / name).write_text("not a shader")
    assert run(project).compiled == []


def test_a_fragment_need_not_compile_alone(tmp_path):
    (tmp_path / "body.slang").write_text(KERNEL.format("VALUE"))
    (tmp_path / "nine.slang").write_text('#define VALUE 9\n#include "body.slang"\n')
    assert answer(hostrt.compile(tmp_path), "nine") == 9


def test_output_is_the_same_from_another_checkout_with_no_driver(original, tmp_path):
    elsewhere = tmp_path / "Zoë's files (2) 漢"
    write_sources(elsewhere, encoding="utf-8")
    for name in ("hostrt", "tools", "shaders/core"):
        shutil.copytree(ROOT / name, elsewhere / name, ignore=shutil.ignore_patterns("_builtin"))
    env = {"PYTHONPATH": "", "VK_DRIVER_FILES": "none", "VK_ICD_FILENAMES": "none"}
    result = run_python("tools/compile_shaders.py", "src", "-I", "lib", "-o", "out", env=env, cwd=elsewhere)
    assert result.stdout == "2 kernels in out (files compiled: 2)\n", result.stderr
    assert contents(elsewhere / "out") == contents(original / "out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_give_the_same_kernels(original, tmp_path, encoding):
    write_sources(tmp_path, encoding=encoding, newline="\r\n")
    assert list(run(tmp_path).registry) == list(hostrt.Registry.load(original / "out"))


@pytest.mark.parametrize(
    ("name", "comment", "encoding"),
    [
        ("src/plain.slang", "// résumé", "cp1252"),
        ("src/plain.slang", "/* café */", "cp1252"),
        ("lib/inner.slang", "// 初期値", "euc-jp"),
    ],
)
def test_a_comment_in_another_encoding_hides_no_code(project, name, comment, encoding):
    path = project / name
    path.write_bytes(f"\n{comment}\nstatic const uint seen = oops; /* */\n".encode(encoding) + path.read_bytes())
    with pytest.raises(hostrt.CompileError, match=rf"{name}:3:.*undefined identifier"):
        run(project)


def test_a_failed_build_keeps_the_old_registry(project, original):
    (project / "src" / "plain.slang").write_text(KERNEL.format(8))
    (project / "lib" / "inner.slang").write_text("\npublic uint inner() { return oops; }")
    with pytest.raises(hostrt.CompileError, match=r"inner.slang:2:.*undefined identifier"):
        run(project)
    assert contents(project / "out") == contents(original / "out")


# Dies as by `kill -9` just before the given step of writing: a rename of new SPIR-V or of the index, or a deletion.
KILLED_BUILD = """
import os, pathlib, sys
from hostrt.compiler import SourceTree, build

steps = iter(range(int(sys.argv[1])))

def count(event, arguments):
    if event in ("os.rename", "os.remove") and str(arguments[event == "os.rename"]).endswith((".spv", ".json")):
        if next(steps, None) is None:
            os.kill(os.getpid(), 9)

sys.addaudithook(count)
build(SourceTree("src", ["lib"]), pathlib.Path("out"))
"""


@pytest.mark.parametrize(("steps", "expected"), [(0, 1), (1, 1), (2, 8)])
def test_a_killed_build_leaves_a_whole_registry_and_the_next_tidies_up(project, steps, expected):
    source = project / "src" / "plain.slang"
    source.write_text(KERNEL.format(8))
    assert run_python("-c", KILLED_BUILD, steps, cwd=project).returncode == -9
    assert answer(hostrt.Registry.load(project / "out"), "plain") == expected
    assert answer(run(project).registry, "plain") == 8
    assert len(contents(project / "out")) == 3


def test_concurrent_builds_compile_once(project):
    (project / "src" / "plain.slang").write_text(KERNEL.format(8))
    command = [sys.executable, "-m", "hostrt", "compile", "src", "-I", "lib", "-o", "out"]
    builds = [subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    reports = sorted(each.communicate()[0] for each in builds)
    assert reports == [f"2 kernels in out ({work})\n" for work in ("files compiled: 1", "up to date", "up to date")]
    assert answer(hostrt.Registry.load(project / "out"), "plain") == 8


def test_a_damaged_registry_is_built_again(project, original):
    next((project / "out").glob("plain.*")).write_bytes(b"damaged")
    run(project)
    assert contents(project / "out") == contents(original / "out")


@pytest.mark.parametrize("text", ['{"mirrors": []}', f'{{"format": "{store.FORMAT}", "version": 99}}'])
def test_a_foreign_or_newer_index_is_not_overwritten(project, text):
    (project / "out" / "registry.json").write_text(text)
    with pytest.raises(hostrt.RegistryError, match="it is left as it is"):
        run(project)
    assert (project / "out" / "registry.json").read_text() == text


def test_the_cache_is_used_and_is_not_needed(project, monkeypatch):
    source = project / "src" / "plain.slang"
    assert [compile_cached(SourceTree(source)).compiled for _ in range(2)] == [["plain.slang"], []]
    monkeypatch.setenv("HOSTRT_CACHE", str(source / "no folder can be made here"))
    assert answer(hostrt.compile(source), "plain") == 1


@pytest.mark.parametrize("damage", ["foreign", "newer", "folder", "lock", "full"])
def test_no_state_of_the_cache_fails_a_compile(project, monkeypatch, damage):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    source = project / "src" / "plain.slang"
    monkeypatch.setenv("HOSTRT_CACHE", str(project / "cache"))
    compile_cached(SourceTree(source))
    (index,) = (project / "cache").rglob("registry.json")
    index.unlink()
    if damage in ("foreign", "newer"):
        index.write_text('{"format": "hostrt-registry", "version": 99}' if damage == "newer" else "{}")
    elif damage == "full":
        monkeypatch.setattr(os, "fsync", refuse)
    else:
        blocked = index if damage == "folder" else index.with_name(".lock")
        blocked.unlink(missing_ok=True)
        blocked.mkdir()
    assert answer(hostrt.compile(source), "plain") == 1
    assert (compile_cached(SourceTree(source)).compiled == []) == (damage in ("foreign", "newer"))

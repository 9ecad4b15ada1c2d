import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import hostrt
from hostrt.cli import main
from tests.environments import ROOT

HOSTRT = f"{sys.executable} -m hostrt"
KERNEL = """
import helper;
[[vk::binding(0)]] RWStructuredBuffer<float> result;
[shader("compute")] [numthreads(1, 1, 1)] void main() { result[0] = value(); }
"""
AWKWARD = r"""
import attributes;
import storage;
struct Push {
    uint source_index; float errno; float3 origin; uint result_index;
    uint padding; double auto; bool NULL; uint taps[2];
};
[[vk::push_constant]] Push push;
[[vk::binding(0)]] RWByteAddressBuffer buffers[];
[vk::constant_id(7)] const uint width = 32;
void work() {
    store_f32(buffers[push.result_index], 0, load_f32(buffers[push.source_index], push.taps[1]) + push.origin.z);
}
[dtype("f32")] [grid("padding / 2")] [shader("compute")] [numthreads(width, 2, 1)] void blur() { work(); }
[kernel_name("../a*/\"; ??/\n#error é")] [shader("compute")] [numthreads(1, 1, 1)] void odd() { work(); }
[kernel_name("a-b")] [shader("compute")] [numthreads(1, 1, 1)] void first() { work(); }
[kernel_name("a+b")] [shader("compute")] [numthreads(1, 1, 1)] void second() { work(); }
"""
PROGRAM = """
#include <errno.h>
#include <stdio.h>
#include "kernels.h"
#include "kernels.h"
#define BLUR(part) hostrt_blur_generic_f32_##part
int main(void) {
    BLUR(push) push;
    push.errno_ = push.origin[2] = 1;
    printf("%d %d %d ", BLUR(binding_source), BLUR(binding_result), BLUR(constant_width));
    printf("%d %d|", BLUR(workgroup_x), BLUR(push_size));
    printf("%d %d %d|", (int)offsetof(BLUR(push), origin), (int)offsetof(BLUR(push), result_index),
           (int)sizeof push.taps);
    printf("%s|%s|", BLUR(grid), hostrt_a_error_generic_any_name);
    printf("%s %s|", hostrt_a_b_generic_any_name, hostrt_a_b_generic_any_2_name);
    fwrite(BLUR(spirv), sizeof BLUR(spirv), 1, stdout);
    return 0;
}
"""


def shell(command, folder):
    result = subprocess.run(command, shell=True, cwd=folder, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_helper(path, value):
    path.write_text(f"public float value() {{ return {value}; }}")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("header")
    (folder / "awkward.slang").write_text(AWKWARD)
    (folder / "main.c").write_text(PROGRAM)
    assert main(["compile", str(folder), "-o", str(folder / "build"), "--header", str(folder / "kernels.h")]) == 0
    return folder


@pytest.mark.parametrize("compiler", ["gcc -std=c11", "g++ -x c++ -std=c++11"])
def test_the_header_compiles_and_holds_the_kernel(awkward, compiler):
    output = shell(f"{compiler} -Wall -Wextra -pedantic -Werror main.c -o main && ./main", awkward)
    *texts, spirv = output.split(b"|", 5)
    kernel = hostrt.Registry.load(awkward / "build").find("blur")
    assert [text.decode() for text in texts] == [
        f"0 1 0 32 {kernel.push_size}",
        "16 28 8",
        "padding / 2",
        '../a*/"; ??/\n#error é',
        "a+b a-b",
    ]
    assert spirv == kernel.spirv
    assert {path.parent for path in awkward.rglob("*.spv")} == {awkward / "build"}


def test_the_static_asserts_catch_a_field_that_moved(awkward, tmp_path):
    header = (awkward / "kernels.h").read_text()
    (tmp_path / "moved.c").write_text(header.replace("float errno_;", "double errno_;"))
    assert b"static assertion failed" in shell("! gcc -fsyntax-only moved.c 2>&1", tmp_path)


BUILD_FILES = {
    "make": (
        "Makefile",
        f"out/kernels.h:\n\t{HOSTRT} compile src -I 'my lib' -o out --header $@ --depfile out/k.d\n-include out/k.d\n",
    ),
    "ninja": (
        "build.ninja",
        f"rule slang\n  command = {HOSTRT} compile src -I 'my lib' -o out --depfile k.d\n"
        "  depfile = k.d\n  deps = gcc\nbuild out/registry.json: slang\n",
    ),
    "cmake --build out": (
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(demo NONE)\n"
        f"add_custom_command(OUTPUT kernels.h DEPFILE k.d VERBATIM COMMAND {HOSTRT} compile ${{CMAKE_SOURCE_DIR}}/src\n"
        '  -I "${CMAKE_SOURCE_DIR}/my lib" -o . --header kernels.h --depfile k.d)\n'
        "add_custom_target(kernels ALL DEPENDS kernels.h)\n",
    ),
}


@pytest.mark.parametrize("tool", BUILD_FILES)
def test_a_build_tool_rebuilds_exactly_when_a_source_changes(tmp_path, tool):
    if not shutil.which(tool.split()[0]):
        pytest.skip(f"needs {tool}")
    for folder in ("src", "my lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src" / "first #1 $x.slang").write_text(KERNEL)
    helper = tmp_path / "my lib" / "helper.slang"
    write_helper(helper, 1)
    name, text = BUILD_FILES[tool]
    (tmp_path / name).write_text(text)
    if tool.startswith("cmake"):
        shell("cmake -B out", tmp_path)

    def build():
        output = shell(tool, tmp_path).decode()
        time.sleep(0.02)  # file times are coarser than the clock
        return output

    assert "1 kernel in" in build()
    assert "kernel in" not in build()
    write_helper(helper, 2)
    assert "files compiled: 1" in build()
    helper.touch()
    assert "1 kernel in" in build()
    assert "kernel in" not in build()
    (tmp_path / "src" / "second.slang").write_text(KERNEL)
    assert "2 kernels in" in build()
    (tmp_path / "src" / "second.slang").unlink()
    assert "1 kernel in" in build()


@pytest.mark.parametrize("name", ["a\nall: evil", "a;b"])
def test_a_path_that_make_would_misread_is_refused(tmp_path, capsys, name):
    (tmp_path / f"{name}.slang").write_text(KERNEL.replace("import helper;", "").replace("value()", "1"))
    assert main(["compile", str(tmp_path), "-o", str(tmp_path / "out"), "--depfile", str(tmp_path / "k.d")]) == 1
    assert "cannot write a depfile" in capsys.readouterr().err
    assert not (tmp_path / "k.d").exists()


def test_a_header_never_replaces_a_source(tmp_path):
    source = tmp_path / "kernel.slang"
    source.write_text(KERNEL)
    assert main(["compile", str(source), "-o", str(tmp_path), "--header", str(source)]) == 1
    assert source.read_text() == KERNEL


def test_watching_survives_errors_and_follows_imports(tmp_path):
    for folder in ("src", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src" / "first.slang").write_text(KERNEL)
    command = [sys.executable, "-m", "hostrt", "compile", "src", "-I", "lib", "--watch", "--header", "src/k.h"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()

        def next_build():
            return "".join(itertools.takewhile(lambda line: not line.startswith("watching"), process.stdout))

        def save(path, text):
            (tmp_path / "draft").write_text(text)
            os.replace(tmp_path / "draft", tmp_path / path)

        try:
            assert "first.slang:2" in next_build()
            save("lib/helper.slang", "public float value() { return 1; }")
            assert "1 kernel in build" in next_build()
            header = (tmp_path / "src" / "k.h").read_text()
            save("lib/helper.slang", "public float value() { return oops; }")
            assert "oops" in next_build()
            assert len(hostrt.Registry.load(tmp_path / "build")) == 1
            save("lib/helper.slang", "public float value() { return 2; }")
            assert "files compiled: 1" in next_build()
            assert (tmp_path / "src" / "k.h").read_text() != header
            save("src/second.slang", KERNEL)
            assert "2 kernels in build" in next_build()
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == ("", 130)
        finally:
            watchdog.cancel()
            process.kill()


def test_the_header_covers_every_kind_of_binding(tmp_path):
    source = ROOT / "tests" / "kernels" / "binding"
    assert main(["compile", str(source), "-o", str(tmp_path / "build"), "--header", str(tmp_path / "kernels.h")]) == 0
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "kernels.h"
        #define OF(kernel, part) hostrt_##kernel##_generic_any_##part
        int main(void) {
            const uint32_t *types = OF(dim, descriptor_types);
            printf("%u %u ", types[OF(dim, binding_photo)], types[OF(dim, binding_picture)]);
            printf("%u %u|", types[OF(dim, binding_sampling)], types[OF(dim, binding_params)]);
            printf("%zu %zu|", sizeof(OF(move, element_moved)), offsetof(OF(move, element_moved), speed));
            printf("%zu %zu", offsetof(OF(move, block_params), params_gain), offsetof(OF(follow, push), result));
        }""")
    assert shell("gcc -Wall -Werror main.c -o main && ./main", tmp_path) == b"2 3 0 7|32 16|0 8"

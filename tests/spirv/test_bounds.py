"""The `bounds` attribute of a scalar argument."""

import pytest

import hostrt
from hostrt.cli import main

SOURCE = """
import attributes;
import storage;

struct PushConstants {
    [buffer("f32", "1")] uint result_index;
    [bounds(BOUNDS)] float share;
    [bounds("-2", "3")] int2 shift;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[grid("1")] [shader("compute")] [numthreads(1, 1, 1)]
void main() { store_f32(storage_buffers[push.result_index], 0, push.share + push.shift.x + push.shift.y); }
"""


def write(folder, bounds):
    path = folder / "bounded.slang"
    path.write_text(SOURCE.replace("BOUNDS", bounds))
    return path


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bounds"), '"0", "0.5"')


def test_values_on_the_bounds_pass_and_others_are_refused(dev, source):
    kernel, result = hostrt.compile(source).find("bounded"), dev.empty(1)
    dev.dispatch(kernel, result=result, share=0.5, shift=(-2, 3))
    assert result.numpy() == 1.5
    for share in (-0.1, 0.6, float("nan")):
        with pytest.raises(hostrt.ArgumentError, match=f"bounded: share must be from 0 to 0.5, got {share}"):
            dev.dispatch(kernel, result=result, share=share, shift=(0, 0))
    with pytest.raises(hostrt.ArgumentError, match="shift must be from -2 to 3"):
        dev.dispatch(kernel, result=result, share=0, shift=(0, 4))


def test_show_gives_the_bounds(source, tmp_path, capsys):
    assert main(["compile", str(source), "-o", str(tmp_path)]) == 0
    assert main(["show", "bounded", "--registry", str(tmp_path)]) == 0
    assert "2 values, from -2 to 3" in capsys.readouterr().out


@pytest.mark.parametrize("bounds", ['"1", "0"', '"0", "many"', '"0", "inf"'])
def test_bad_bounds_are_a_compile_error(tmp_path, bounds):
    with pytest.raises(hostrt.CompileError, match=r"bounded.slang:\d+.*bounds of 'share'"):
        hostrt.compile(write(tmp_path, bounds))

import shlex

import numpy as np
import pytest
from PIL import Image

import hostrt
from hostrt.cli import main
from tests.environments import NO_OTHER_PLUGINS, ROOT, run_python

SAMPLES = ROOT / "tests" / "kernels" / "workbench"
VALUES = np.array([1, -2, 3], np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VALUES)


@pytest.fixture
def run(capsys):
    def run(words, status=0):
        name, *rest = shlex.split(words)
        assert main(["run", name, "--source", str(SAMPLES), "--backend", "vulkan", *rest]) == status
        return capsys.readouterr()[status]

    return run


@pytest.mark.contract
def test_an_output_is_sized_and_printed(run, backend):
    assert run(f"twice source=x.npy --backend {backend} count=3 offset=0.5") == "result: float32[3]\n[ 2.5 -3.5  6.5]\n"


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_an_output_is_saved_in_the_dtype_of_the_input(run, dtype):
    np.save("x.npy", VALUES.astype(dtype))
    for _ in range(2):  # the second run finds the file there
        assert "saved to y.npy" in run("twice source=x.npy result=y.npy count=0x3")
        np.testing.assert_array_equal(np.load("y.npy"), 2 * VALUES.astype(dtype), strict=True)


def test_a_buffer_updated_in_place_keeps_its_file(run):
    np.save("total.npy", VALUES)
    assert "[ 2. -4.  6.]" in run("accumulate source=x.npy result=total.npy count=3")
    run("accumulate source=x.npy result=total.npy count=3 --save result=next.npy")
    np.testing.assert_array_equal(np.load("next.npy"), 2 * VALUES)
    np.testing.assert_array_equal(np.load("total.npy"), VALUES)
    assert "[ 1. -2.  3.]" in run("accumulate source=x.npy count=3")


def test_a_kernel_without_attributes(run):
    output = run(
        "split source=x.npy line=2,0.5 flip=true --threads 3 --shape scaled=3,1 --shape signs=3:i32 scaled=s.npy"
    )
    assert "signs: int32[3]\n[-1  1 -1]" in output
    assert np.load("s.npy").tolist() == [[2.5], [-3.5], [6.5]]


def test_a_built_in_kernel(capsys):
    assert main(["run", "fill_words", "count=2", "value=7"]) == 0
    assert "[7 7]" in capsys.readouterr().out


@pytest.mark.parametrize("word", ["blur", "blur.slang"])
def test_a_forgotten_source_is_suggested(capsys, word):
    main(["new", "blur"])
    assert main(["run", word]) == 1
    assert "hostrt run blur --source blur.slang" in capsys.readouterr().err


def test_a_function_without_attributes_is_run_by_its_name(capsys, tmp_path):
    (path := tmp_path / "bare.slang").write_text("RWStructuredBuffer<float> result; void bare() { result[0] = 3; }")
    assert main(["run", "bare", "--source", str(path), "--threads", "1", "--shape", "result=1"]) == 0
    assert "[3.]" in capsys.readouterr().out


def test_an_element_never_written_is_zero(run):
    np.save("x.npy", np.ones(8, np.float32))
    assert "[2. 3. 2. 7. 2. 2. 0. 2.]" in run("flawed --variant lazy source=x.npy count=8")


def test_profiling(run):
    output = run("twice source=x.npy count=3 --profile")
    assert "twice (generic, f32)" in output
    assert "checked" not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("twise", "Did you mean 'twice'"),
        ("twice source=x.npy", "missing argument count"),
        ("twice count=3", "missing argument source"),
        ("twice source=x.npy cuont=3", "Did you mean 'count'"),
        ("twice source=x.npy count", "must be name=value"),
        ("twice source=x.npy count=3 count=3", "given twice"),
        ("twice source=x.npy count=1.5", "count must be one u32, got '1.5'"),
        ("twice source=x.npy count=-1", "count must be an integer in the range of u32"),
        ("twice source=x.npy count=4 result=y.npy", "source must have at least 4 elements"),
        ("twice source=x.npy count=4000000000", "too large"),
        ("twice source=missing.npy count=3", "No such file"),
        ("twice source=text.npy count=3", "must be a .npy file"),
        ("twice source=objects.npy count=3", "must be a .npy file"),
        ("twice source=doubles.npy count=3", "float64"),
        ("twice source=complex.npy count=3", "source must be a .npy file of numbers, got 'complex.npy'"),
        ("twice source=both.npy count=3", "one array, but both.npy has"),
        ("twice source=x.npy count=3 result=./x.npy", "is also an input"),
        ("twice source=x.npy count=3 result=3", "must be a .npy file in a folder that exists"),
        ("twice source=x.npy count=3 --save result=y.png", "must be a .npy file"),
        ("twice source=x.npy count=3 result=no/y.npy", "a folder that exists"),
        ("twice source=x.npy count=3 --save source=y.npy", "take an output (result)"),
        ("twice source=x.npy count=3 --variant wide", "subgroup_size=4096"),
        ("twice source=x.npy count=3 --variant other", "no variant 'other'"),
        ("accumulate source=x.npy count=3 result=y.npy", "--save result=y.npy"),
        ("flawed --variant unguarded source=x.npy count=3 result=y.npy", "source[3], out of bounds"),
        ("split source=x.npy line=2 flip=0", "2 f32 values"),
        ("split source=x.npy line=2,1 flip=0 --threads 3", "pass --shape scaled="),
        ("split source=x.npy line=2,1 flip=0 --shape scaled=3 --shape signs=3", "pass --threads"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(run, tmp_path, words, message):
    (tmp_path / "text.npy").write_text("1 2 3")
    with open("both.npy", "wb") as file:
        np.save(file, VALUES)
        np.save(file, VALUES)
    np.save("objects.npy", np.array([{}]))
    np.save("doubles.npy", np.zeros(3))
    np.save("complex.npy", np.zeros(3, complex))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(words, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_new_kernel_passes_its_test_until_it_is_broken(tmp_path):
    def outcome():
        options = "-q", "-p", "hostrt.testing.plugin"
        return run_python("-m", "pytest", *options, "my kernels", cwd=tmp_path, env=NO_OTHER_PLUGINS).stdout

    assert main(["new", "lambda", "-o", "my kernels"]) == 0
    assert "6 passed" in outcome()
    kernel = tmp_path / "my kernels" / "lambda.slang"
    kernel.write_text(kernel.read_text().replace("< count", "<= count"))
    assert "source[1000], out of bounds" in outcome()


@pytest.mark.parametrize("name", ["../escape", 'a")]', "", "2d", "storage", "taken"])
def test_new_refuses_a_bad_name_and_overwrites_nothing(tmp_path, capsys, name):
    (tmp_path / "test_taken.py").write_text("mine")
    assert main(["new", name]) == 1
    assert "new: " in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["test_taken.py", "x.npy"]
    assert (tmp_path / "test_taken.py").read_text() == "mine"


@pytest.fixture
def scene(capsys, backend):
    def run(words, status=0):
        source = str(ROOT / "tests" / "kernels" / "binding")
        assert main(["run", *words.split(), "--source", source, "--backend", backend]) == status
        return capsys.readouterr()[status]

    return run


@pytest.mark.parametrize(("name", "mode"), [("in.png", "RGB"), ("IN.BMP", "P"), ("in.tiff", "L")])
def test_textures_are_read_and_written_as_pictures(scene, name, mode):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype="u1")).convert(mode)
    photo.save(name)
    scene(f"dim photo={name} picture=out.PNG width=5 height=3 gain=0.5 sampling=nearest")
    np.testing.assert_allclose(Image.open("out.PNG").convert("RGB"), np.asarray(photo.convert("RGB")) / 2, atol=0.51)
    assert "a picture or a .npy file" in scene(f"dim photo={name} picture=out.txt width=5 height=3 gain=1", status=1)
    assert "is not an image" in scene(f"dim photo={__file__} width=5 height=3 gain=1", status=1)


def test_structs_and_matrices(scene):
    fields = [("speed", "f8", 2), ("position", "f8", 3), ("flags", [("low_high", "u4")])]
    np.save("in.npy", np.array([((1, 2), (0, 0, 5), (0,))], fields))
    scene("move particles=in.npy moved=out.npy gain=10 turn=0,1,-1,0")
    assert np.load("out.npy")["position"].tolist() == [[20, -10, 5]]


def test_an_input_that_changes_once_it_is_open_keeps_its_values(run, monkeypatch):
    upload = hostrt.Device.tensor

    def late(*arguments, **options):
        np.save("x.npy", 0 * VALUES)
        return upload(*arguments, **options)

    monkeypatch.setattr(hostrt.Device, "tensor", late)
    assert "[ 2. -4.  6.]" in run("twice source=x.npy count=3")


def test_integers_are_not_clipped_to_fit_a_picture(tmp_path, capsys):
    (tmp_path / "ids.slang").write_text(
        '[shader("compute")] [numthreads(1, 1, 1)] void ids(RWTexture2D<uint> y, uniform uint n) { y[uint2(0)] = n; }'
    )
    words = ["run", "ids", "y=y.png", "--source", "ids.slang", "--threads", "1", "--shape", "y=1,1"]
    assert main([*words[:3], "n=200", *words[3:]]) == 0
    assert main([*words[:3], "n=1000", *words[3:]]) == 1
    assert "cannot hold integers from 1000" in capsys.readouterr().err
    assert np.asarray(Image.open("y.png")).tolist() == [[200]]

"""`hostrt demo`."""

import re

import numpy as np
import pytest
from PIL import Image

from hostrt import demo
from hostrt.cli import main

ORIENTATION = 0x0112


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(demo.read_photo(None)).resize((90, 67))


@pytest.mark.contract
def test_it_writes_the_photo_beside_each_result(photo, tmp_path, capsys, backend):
    photo.save(tmp_path / "my phötö.png")
    assert main(["demo", str(tmp_path / "my phötö.png"), "-o", str(tmp_path / "out.png"), "--backend", backend]) == 0
    output = capsys.readouterr().out
    assert f"backend: {backend}" in output
    assert "256-code" in output
    printed = [float(figure) for figure in re.findall(r" ms +([\d.]+) dB", output)]
    picture, pixels = np.asarray(Image.open(tmp_path / "out.png")), np.asarray(photo)
    original, largest, mean, coded = (
        panel[demo.CAPTION_HEIGHT :, :90][:67] for panel in np.split(picture[:, demo.MARGIN :], 4, axis=1)
    )
    assert (original == pixels).all()
    assert (largest[4:8, 8:12] == pixels[4:8, 8:12].max(axis=(0, 1))).all()
    assert (mean[64:, 88:] == np.rint(pixels[64:, 88:].mean(axis=(0, 1)))).all()
    errors = [np.mean((each.astype(float) - pixels) ** 2) for each in (largest, mean, coded)]
    assert printed == pytest.approx(10 * np.log10(255**2 / np.array(errors)), abs=0.01)
    assert printed[2] > printed[1] + 8


@pytest.mark.parametrize("size", [(1, 1), (3000, 2)])
def test_a_tiny_or_flat_image(tmp_path, capsys, size):
    Image.new("L", size, 77).save(tmp_path / "flat.png")
    assert main(["demo", str(tmp_path / "flat.png"), "-o", str(tmp_path / "out.png")]) == 0
    assert capsys.readouterr().out.count("inf dB") == 3


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("P", "gif"), ("CMYK", "jpg"), ("L", "jpg"), ("LAB", "tif")]
)
def test_photos_of_any_mode_look_as_they_should(photo, tmp_path, mode, suffix):
    photo.convert(mode).save(tmp_path / f"photo.{suffix}")
    expected = photo.convert("L").convert("RGB") if mode in ("L", "LA") else photo
    assert demo.psnr(np.asarray(expected), demo.read_photo(tmp_path / f"photo.{suffix}")) > 20


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 257), (np.int32, 4000), (np.float32, 1 / 255)])
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, dtype, scale):
    ramp = np.arange(256).reshape(16, 16)
    Image.fromarray((ramp * scale).astype(dtype)).save(tmp_path / "deep.tif")
    assert (demo.read_photo(tmp_path / "deep.tif") == ramp[..., None]).all()


def test_rotation_transparency_and_size(photo, tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    photo.resize((2700, 2010)).rotate(90, expand=True).save(tmp_path / "sideways.jpg", exif=exif)
    upright = demo.read_photo(tmp_path / "sideways.jpg")
    assert demo.psnr(upright, np.asarray(photo.resize((640, 476)))) > 30
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert (demo.read_photo(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize(
    ("name", "words"),
    [("missing.png", "No such file"), ("text.png", "not an image"), ("cut.png", "truncated"), ("out.png", "an input")],
)
def test_a_bad_image_is_an_error(photo, tmp_path, capsys, name, words):
    photo.save(tmp_path / "out.png")
    before = (tmp_path / "out.png").read_bytes()
    (tmp_path / "text.png").write_text("hello")
    (tmp_path / "cut.png").write_bytes(before[:2000])
    assert main(["demo", str(tmp_path / name), "-o", str(tmp_path / "out.png")]) == 1
    assert words in capsys.readouterr().err
    assert (tmp_path / "out.png").read_bytes() == before


def test_the_suffix_chooses_the_format(tmp_path, capsys):
    Image.new("L", (1, 1), 77).save(tmp_path / "flat.png")
    assert main(["demo", str(tmp_path / "flat.png"), "-o", str(tmp_path / "out.JPG")]) == 0
    with Image.open(tmp_path / "out.JPG") as picture:
        assert picture.format == "JPEG"
    assert main(["demo", str(tmp_path / "flat.png"), "-o", str(tmp_path / "out.txt")]) == 1
    assert "must be a picture" in capsys.readouterr().err

import os

import pytest

import hostrt
from hostrt.files import replacing, write_atomically
from tests.environments import run_python


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / "data"
    write_atomically(path, b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:  # noqa: PT012
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("data", b"old")]


@pytest.mark.parametrize(
    ("name", "error"), [("absent/data", FileNotFoundError), ("file/data", NotADirectoryError), ("folder", OSError)]
)
def test_an_error_names_the_file_that_was_asked_for(tmp_path, name, error):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(error) as caught:
        write_atomically(tmp_path / name, b"")
    assert caught.value.filename == str(tmp_path / name)
    assert ".partial" not in str(caught.value)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_link_and_the_mode_are_kept(tmp_path, mode):
    file, link = tmp_path / "data", tmp_path / "latest"
    link.symlink_to("data")
    write_atomically(link, b"old")
    file.chmod(mode)
    write_atomically(link, b"new")
    assert (file.read_bytes(), link.is_symlink(), file.stat().st_mode & 0o777) == (b"new", True, mode)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(hostrt.ArgumentError, match=r"Not a regular file.*pipe"):
        write_atomically(pipe, b"")
    assert pipe.is_fifo()


def test_what_a_killed_writer_left_goes_and_a_live_ones_stays(tmp_path):
    code = "import os, pathlib, hostrt.files\nwith hostrt.files.replacing(pathlib.Path('killed')): os._exit(0)"
    run_python("-c", code, cwd=tmp_path)
    assert len(os.listdir(tmp_path)) == 1
    with replacing(tmp_path / "slow") as file:
        write_atomically(tmp_path / "quick", b"")
        file.write(b"whole")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"slow": b"whole", "quick": b""}

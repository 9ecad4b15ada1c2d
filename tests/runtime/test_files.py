import pytest

from hostrt.files import replacing, write_atomically


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / "data"
    write_atomically(path, b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:  # noqa: PT012
        partial.write_bytes(b"half")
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

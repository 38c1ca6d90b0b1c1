import os

import pytest

from sapper_config.files import replace_atomically, write_atomically


def test_a_replaced_file_keeps_its_mode_unless_one_is_given(tmp_path):
    path = tmp_path / "a.txt"
    write_atomically(path, "old")
    path.chmod(0o640)
    write_atomically(path, "né")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("né".encode(), 0o640)
    write_atomically(path, b"secret", mode=0o600)
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_symbolic_link_is_followed_and_a_pipe_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_atomically(tmp_path / "pipe", "new")

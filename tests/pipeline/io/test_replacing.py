import errno
import os

import pytest

from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    files.write_text(file := tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), files.replacing(file) as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with files.replacing(tmp_path / "folder") as partial:
            partial.mkdir()
            (partial / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "second"]


def test_a_wrapped_lack_of_room_names_the_file_and_the_cause(tmp_path):
    expected = pytest.raises(UserError, match=r"a\.pt cannot be written \(File too large\)")
    with expected, files.replacing(tmp_path / "a.pt"):
        raise RuntimeError("unexpected pos") from OSError(errno.EFBIG, os.strerror(errno.EFBIG))


def test_what_is_set_aside_twice_is_kept_twice(tmp_path):
    for text in ("one", "two"):
        (tmp_path / "run").write_text(text)
        files.set_aside(tmp_path / "run", tmp_path)
    assert [file.read_text() for file in sorted(tmp_path.glob("set-aside/*"))] == ["one", "two"]

"""Writing results replaces our own files, and never the user's."""

import pytest

from tilewright.api.folder import check_folder, write_folder
from tilewright.program.errors import InputError

FIRST = {"kernel.py": b"first", "proof/a.smt2": b"a", "proof/b.smt2": b"b"}
SECOND = {"kernel.py": b"second", "proof/c.smt2": b"c"}


def contents(folder):
    paths = [path for path in folder.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_stale_proofs_go_and_the_users_files_stay(tmp_path):
    write_folder(tmp_path, FIRST)
    mine = {"proof/mine.smt2": b"mine", "proof/b.smt2": b"edited", "notes.txt": b"notes"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    write_folder(tmp_path, SECOND)
    assert contents(tmp_path) == SECOND | mine


def test_edited_kernel_is_not_overwritten(tmp_path):
    write_folder(tmp_path, FIRST)
    (tmp_path / "kernel.py").write_bytes(b"tuned by hand")
    with pytest.raises(InputError, match="would be lost"):
        check_folder(tmp_path, ("kernel.py", "report.json", "trace.json"))
    with pytest.raises(InputError, match="would be lost"):
        write_folder(tmp_path, SECOND)
    assert contents(tmp_path) == FIRST | {"kernel.py": b"tuned by hand"}


def test_file_in_the_place_of_the_proofs_is_refused(tmp_path):
    (tmp_path / "proof").write_bytes(b"mine")
    with pytest.raises(InputError, match="not a folder"):
        write_folder(tmp_path, FIRST)
    assert contents(tmp_path) == {"proof": b"mine"}

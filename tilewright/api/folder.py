"""Writing a result's files into a folder without losing anything of the user's.

A hidden list of checksums says which files are ours. Only those are ever replaced or removed."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tilewright.program.errors import InputError
from tilewright.server.job import CANDIDATES, KERNEL_FILES, PROOFS
from tilewright.server.store.blobs import digest

CHECKSUMS = ".tilewright.sha256"


def check_folder(folder: Path, names: Sequence[str]) -> None:
    """Refuse now what `write_folder` would refuse after a search."""
    with explained(folder):
        check_writable(folder / PROOFS)
        ours = _our_files(folder)
        check_writable(folder / CANDIDATES)
        kernels = (Path(name) for name in names if name in KERNEL_FILES.values())
        ranked = (
            p for kernel in kernels for p in folder.glob(f"{CANDIDATES}/[1-9]{kernel.suffix}")
        )
        for name in (*names, *(f"{CANDIDATES}/{path.name}" for path in ranked)):
            _check_replaceable(folder, name, ours)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with explained(folder):
        check_writable(folder / PROOFS)
        ours = _our_files(folder)
        for name in files:
            _check_replaceable(folder, name, ours)
        new = [_entry(name, content) for name, content in files.items()]
        # Listing both first leaves every file known as ours, wherever the writing is interrupted.
        write_whole(folder / CHECKSUMS, "".join([*ours.values(), *new]).encode())
        for name, content in files.items():
            write_whole(folder / name, content)
        for name in ours.keys() - files.keys():
            _remove(folder, Path(name))
        write_whole(folder / CHECKSUMS, "".join(new).encode())


def check_writable(folder: Path) -> None:
    """The folder must exist or be possible to make."""
    nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
    if not nearest.is_dir():
        raise InputError("cannot_write", f"{nearest} is not a folder", "Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError("cannot_write", f"{nearest} is not writable", "Choose another path.")


def write_whole(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".tilewright-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write {path}: {error.strerror or error}"
        raise InputError("cannot_write", cause, "Choose another path.") from None


def _entry(name: str, content: bytes) -> str:
    return f"{digest(content)}  {name}\n"


def _our_files(folder: Path) -> dict[str, str]:
    """The entry of each listed file that is still as we wrote it."""
    if not (folder / CHECKSUMS).is_file():
        return {}
    listed = set((folder / CHECKSUMS).read_text("utf-8", "replace").splitlines(keepends=True))
    known = (entry.rstrip("\n").partition("  ")[2] for entry in sorted(listed))
    names = [name for name in known if _is_file_inside(folder, name)]
    entries = {name: _entry(name, (folder / name).read_bytes()) for name in names}
    return {name: entry for name, entry in entries.items() if entry in listed}


def _is_file_inside(folder: Path, name: str) -> bool:
    """The list may have been edited, and must never lead to a file elsewhere."""
    if "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
        return False
    path = folder / name
    return os.path.isfile(path) and path.parent.resolve().is_relative_to(folder.resolve())


def _remove(folder: Path, name: Path) -> None:
    """The file, and the folders that it leaves empty."""
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in name.parents[:-1]:
            (folder / parent).rmdir()


def _check_replaceable(folder: Path, name: str, ours: Mapping[str, str]) -> None:
    if name not in ours and os.path.lexists(folder / name):
        cause = f"{folder / name} would be lost: Tilewright did not write it, or it has been edited"
        raise InputError("would_overwrite", cause, "Move it away, or choose another folder.")

"""Writing a result's files into a folder without losing anything of the user's.

A hidden list of checksums says which files are ours. Only those are ever replaced or removed."""

from __future__ import annotations

import glob
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.hardware.trials import SCRIPT
from tilewright.program.errors import InputError
from tilewright.synthesis.driver.compile import KERNELS, PROOFS, REPORT, TRACE, kernel_file
from tilewright.synthesis.plans.storage import PLAN, WEIGHTS
from tilewright.synthesis.results.certificate import CERTIFICATE
from tilewright.synthesis.results.naming import CANDIDATES

CHECKSUMS = ".tilewright.sha256"
PROOF_INDEX = f"{PROOFS}/index.json"


def check_folder(folder: Path, names: Sequence[str]) -> None:
    """Refuse now what `write_folder` would refuse after a search. `names` may be patterns."""
    with explained(folder):
        check_writable(folder / PROOFS)
        ours = _our_files(folder)
        check_writable(folder / CANDIDATES)
        for name in names:
            found = (path.relative_to(folder).as_posix() for path in folder.glob(name))
            for one in (name, *found):
                _check_replaceable(folder, one, ours)


def check_kernel_folder(folder: Path, target: Target) -> None:
    kernel = kernel_file(target)
    ranked = f"{CANDIDATES}/[1-9]{Path(kernel).suffix}"
    names = kernel, REPORT, TRACE, PROOF_INDEX, f"{PROOFS}/{CERTIFICATE}", ranked
    check_folder(folder, (*names, *scripts(target)))


def check_plan_folder(folder: Path, target: Target) -> None:
    """Its kernels have no names yet, but will most likely get those of an earlier plan's."""
    own = f"{KERNELS}/", f"{CANDIDATES}/"
    with explained(folder):
        earlier = [glob.escape(name) for name in _listed(folder) if name.startswith(own)]
    check_folder(folder, (PLAN, WEIGHTS, REPORT, *earlier, *scripts(target)))


def scripts(target: Target) -> list[str]:
    return [SCRIPT] if backend_of(target).script_writer else []


def not_ours(paths: Iterable[Path]) -> Iterator[Path]:
    """Those that Tilewright did not write, or that have been edited since."""
    listed = cache(_listed)

    def is_ours(path: Path) -> bool:
        with suppress(OSError):
            for folder in path.parents:
                entries = listed(folder).get(name := path.relative_to(folder).as_posix())
                if entries and _entry(name, path.read_bytes()) in entries:
                    return True
        return False

    return (path for path in paths if not is_ours(path.absolute()))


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
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".tilewright-{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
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
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"


def _listed(folder: Path) -> dict[str, set[str]]:
    """The entries for each file that is listed and there. An interrupted writing leaves two."""
    found: dict[str, set[str]] = {}
    if (folder / CHECKSUMS).is_file():
        for entry in (folder / CHECKSUMS).read_text("utf-8", "replace").splitlines(keepends=True):
            found.setdefault(entry.rstrip("\n").partition("  ")[2], set()).add(entry)
    return {name: entries for name, entries in found.items() if _is_file_inside(folder, name)}


def _our_files(folder: Path) -> dict[str, str]:
    """The entry of each listed file that is still as we wrote it."""
    listed = _listed(folder)
    entries = {name: _entry(name, (folder / name).read_bytes()) for name in listed}
    return {name: entry for name, entry in entries.items() if entry in listed[name]}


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

"""The `.npz` files that `run` reads and writes."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.api.arrays import Signature
from tilewright.api.folder import check_writable, explained, write_whole
from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError, Place


def read_arguments(path: Path, signature: Signature) -> list[Array]:
    try:
        return signature.arguments(load_arrays(path, signature.names))
    except InputError as error:
        raise error.at(Place(str(path))) from None


def check_results_path(path: Path, inputs: Path) -> None:
    """Only an archive is replaced, and never that of the inputs."""
    with explained(path):
        check_writable(path.parent)
        if not path.exists():
            return
        if not path.is_file():
            raise InputError("cannot_write", f"{path} is not a file", "Name an .npz file.")
        if path.samefile(inputs) or (path.stat().st_size and not _is_archive(path)):
            what = "holds the inputs" if path.samefile(inputs) else "is not an .npz file"
            cause = f"{path} would be lost, and it {what}"
            raise InputError("would_overwrite", cause, "Choose another path for --outputs.")


def write_results(path: Path, results: Sequence[Array]) -> None:
    archive = io.BytesIO()
    np.savez(archive, *results)
    with explained(path):
        write_whole(path.resolve(), archive.getvalue())


def _is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def load_arrays(path: Path, wanted: Sequence[str]) -> dict[str, Array | None]:
    """Every name in the archive, with its array if it is wanted. Pickles are never loaded."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name] if name in wanted else None for name in archive.files}
    except Exception as error:  # a damaged archive raises anything from zlib's errors to EOFError
        cause = f"cannot read it as an .npz file: {getattr(error, 'strerror', None) or error}"
        remedy = "Save the arguments by name, as in np.savez('in.npz', x=x, w=w)."
        raise InputError("bad_array", cause, remedy) from None

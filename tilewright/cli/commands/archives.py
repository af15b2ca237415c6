"""The `.npz` files that `run` reads and writes."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilewright.api.arrays import Signature
from tilewright.api.folder import check_writable, explained, write_whole
from tilewright.program.errors import InputError, Place
from tilewright.program.ir.dtypes import Array
from tilewright.server.store.blobs import digest


@dataclass(frozen=True)
class Archives:
    inputs: Path
    outputs: Path
    overwrite: bool = False

    def read_arguments(self, signature: Signature) -> list[Array]:
        try:
            return signature.arguments(load_arrays(self.inputs, signature.names))
        except InputError as error:
            raise error.at(Place(str(self.inputs))) from None

    def check_outputs(self) -> None:
        """Only earlier results are replaced unasked, and the inputs never."""
        with explained(path := self.outputs):
            check_writable(path.parent)
            if not path.exists():
                return
            if not path.is_file():
                raise InputError("cannot_write", f"{path} is not a file", "Name an .npz file.")
            if self.inputs.exists() and path.samefile(self.inputs):
                cause = f"{path} would be lost, and it holds the inputs"
                raise InputError("would_overwrite", cause, "Choose another path for --outputs.")
            if not self.overwrite and path.stat().st_size and not _is_ours(path):
                cause = f"{path} would be lost: Tilewright did not write it, or it has been edited"
                remedy = "Choose another path for --outputs, or add --overwrite."
                raise InputError("would_overwrite", cause, remedy)

    def write_results(self, results: Sequence[Array]) -> None:
        content = io.BytesIO()
        np.savez(content, *results)
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = _mark(archive)
        self.check_outputs()  # again, since a search takes minutes
        with explained(self.outputs):
            write_whole(self.outputs.resolve(), content.getvalue())


def _mark(archive: zipfile.ZipFile) -> bytes:
    """An archive's comment, which NumPy passes over. It no longer fits once an array changes."""
    members = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    return f"tilewright {digest(json.dumps(members).encode())}".encode()


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _mark(archive)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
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

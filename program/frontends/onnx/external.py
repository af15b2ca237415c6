"""A model's external data, kept inside its own folder. A client uses this without `onnx`."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

from tilewright.program.errors import InputError

Content: TypeAlias = bytes | memoryview | mmap.mmap
Resolver: TypeAlias = Callable[[str], Content | None]
LARGEST_MODEL = 2**31 - 1  # protobuf's own limit
# An entry of a tensor's `external_data` (field 13) with the key "location", up to its value.
_LOCATION = re.compile(rb"\x6a[\x80-\xff]?[\0-\x7f]\x0a\x08location\x12([\x80-\xff]?[\0-\x7f])")


def require_model_size(size: int) -> None:
    if size > LARGEST_MODEL:
        cause = "the file is past the 2 GiB that an ONNX file can hold"
        raise InputError("model_too_large", cause, "Save its weights as external data.")


def external_names(content: Content) -> list[str]:
    """The relative names of a model's data files, found in its bytes without parsing them."""
    names = set()
    for found in _LOCATION.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        names.add(bytes(content[found.end() : found.end() + length]).decode(errors="replace"))
    return sorted(set(map(relative_name, names)))


def _escape(name: str) -> InputError:
    cause = f"the external data {name[:200]!r} is outside the model's own folder"
    return InputError("external_data_outside", cause, "Keep it beside the model, or below it.")


def relative_name(location: str) -> str:
    """The location with `/` between its parts. It may not climb, by any system's rules."""
    path = PureWindowsPath(location)
    if path.anchor or ".." in path.parts or "\0" in location or not path.parts:
        raise _escape(location)
    return path.as_posix()


def folder_resolver(model: Path) -> Resolver:
    """Maps files from the model's folder. Where the model is a link, as in a hub's cache, its data
    may be a link into the same folder as it is."""
    homes = model.parent.resolve(), model.resolve().parent

    def resolve(name: str) -> Content | None:
        path = Path(os.path.realpath(model.parent / name))
        if not (path.is_relative_to(homes[0]) or path.parent == homes[1]):
            raise _escape(name)
        try:
            if not path.is_file():
                return None
            with path.open("rb") as stream:
                size = os.fstat(stream.fileno()).st_size
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        except OSError as error:
            cause = f"the external data {name[:200]!r} cannot be read: {error.strerror}"
            raise InputError("file_unreadable", cause, "Check its permissions.") from None

    return resolve

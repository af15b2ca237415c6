"""Tells models and saved plans from programs, without loading what reads any of them."""

from __future__ import annotations

import os
from pathlib import Path

from tilewright.program.errors import InputError, Place

_HEAD = 4096


def is_model(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".onnx")


def refuse_function(model: str | os.PathLike[str], function: str | None) -> None:
    if function is not None:
        cause = "`function` chooses among those of a Python file, but this is a model"
        raise InputError("bad_argument", cause, "Leave it out.", Place(os.fspath(model)))


def is_plan(path: Path) -> bool:
    """By its first field, since a JSON graph may have any name."""
    return path.suffix.lower() == ".json" and b'"tilewright-plan"' in head_of(path)


def head_of(path: Path) -> bytes:
    """A file's first ASCII characters, also if it is in UTF-16; nothing if it cannot be read."""
    try:
        if not path.is_file():  # looking into a pipe would empty it
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD).replace(b"\0", b"")
    except (OSError, ValueError):
        return b""

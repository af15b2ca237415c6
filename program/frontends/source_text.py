"""The bytes of a program file as text, and places in that text."""

from __future__ import annotations

import os
from importlib.util import decode_source
from pathlib import Path

from tilewright.program.errors import InputError, Place
from tilewright.program.limits import DEFAULT_LIMITS, Limits
from tilewright.program.spelling import suggestion

_SHOWN = 160


def decode(source: str | bytes, file: str, limits: Limits, python: bool = False) -> str:
    """The text, without a byte order mark and with plain line ends. Bytes are UTF-8, or with
    `python` what Python takes them for. That lets a file choose a codec that takes quadratic
    time, so it is not for uploads."""
    try:
        limits.require("source_bytes", len(source), "the file")
        if isinstance(source, str):
            limits.require("source_bytes", len(source.encode()), "the file")
            text = source
        else:
            text = decode_source(source) if python else source.decode("utf-8-sig")
    except InputError as error:
        raise error.at(Place(file)) from None
    except UnicodeDecodeError as error:
        raise _not_text(file, error.object.count(b"\n", 0, error.start) + 1) from None
    except (SyntaxError, ValueError, LookupError):
        raise _not_text(file) from None
    if "\0" in text:
        raise _not_text(file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InputError("empty_source", "the file is empty", "Put a program in it.", Place(file))
    return text


def _not_text(file: str, line: int = 0) -> InputError:
    cause = "the file is binary, or text in another encoding than UTF-8"
    return InputError("not_text", cause, "Save it as UTF-8 text.", Place(file, line))


def place_in(file: str, line: int, text: str, column: int, width: int = 1) -> Place:
    """A place whose text is short enough to show. `column` counts characters from 1."""
    if column > _SHOWN:
        return Place(file, line, column, width)
    shown = text[:_SHOWN].replace("\t", " ").rstrip()
    return Place(file, line, column, max(min(width, len(shown) - column + 1), 1), shown)


def read_bytes(file: str, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """The file's content, cut off as soon as it is too long to be a program."""
    try:
        with open(file, "rb") as stream:
            return stream.read(limits.source_bytes + 1)
    except (FileNotFoundError, NotADirectoryError):
        remedy = f"{suggestion(Path(file).name, _neighbours(file))}Check the path."
        raise InputError("file_not_found", "there is no such file", remedy, Place(file)) from None
    except (OSError, ValueError) as error:
        if os.path.isdir(file):
            remedy = "Name a program file in it."
            raise InputError("not_a_file", "this is a folder", remedy, Place(file)) from None
        cause = f"the file cannot be read: {getattr(error, 'strerror', error)}"
        raise InputError("file_unreadable", cause, "Check its permissions.", Place(file)) from None


def _neighbours(file: str) -> list[str]:
    try:
        return os.listdir(Path(file).parent)
    except OSError:
        return []

"""The bytes of a program file as text, and places in that text."""

from __future__ import annotations

import codecs
import io
import tokenize

from tilewright.program.errors import InputError, Place
from tilewright.program.limits import Limits

_SHOWN = 160


def decode(source: str | bytes, file: str, limits: Limits) -> str:
    """The text, without a byte order mark and with plain line ends."""
    try:
        limits.require("source_bytes", len(source), "the file")
        if isinstance(source, str):
            limits.require("source_bytes", len(source.encode()), "the file")
        text = source if isinstance(source, str) else source.decode(_encoding(source))
    except InputError as error:
        raise error.at(Place(file)) from None
    except (SyntaxError, ValueError, LookupError):
        raise _not_text(file) from None
    if "\0" in text:
        raise _not_text(file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InputError("empty_source", "the file is empty", "Put a program in it.", Place(file))
    return text


def _encoding(source: bytes) -> str:
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    name = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    if codecs.lookup(name).name in ("punycode", "idna"):  # these decode in quadratic time
        raise LookupError(name)
    return name


def _not_text(file: str) -> InputError:
    cause = "the file is binary, or text in an encoding that it does not declare"
    return InputError("not_text", cause, "Save the program as UTF-8 text.", Place(file))


def place_in(file: str, line: int, text: str, column: int, width: int = 1) -> Place:
    """A place whose text is short enough to show. `column` counts characters from 1."""
    if column > _SHOWN:
        return Place(file, line, column, width)
    shown = text[:_SHOWN].replace("\t", " ").rstrip()
    return Place(file, line, column, max(min(width, len(shown) - column + 1), 1), shown)

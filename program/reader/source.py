"""Source text: its encoding, its syntax tree, and places in it."""

from __future__ import annotations

import ast
import codecs
import io
import threading
import tokenize
from functools import cached_property

from tilewright.program.errors import InputError, Place
from tilewright.program.limits import Limits

_SHOWN = 160
_TOO_DEEP = ("too many nested", "too many levels", "too many statically nested")
# CPython before 3.11.8 shares one recursion counter among all threads that build syntax trees.
_PARSER = threading.Lock()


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


class Source:
    def __init__(self, text: str, file: str, limits: Limits) -> None:
        self.text, self.file, self.limits = text, file, limits

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def parse(self) -> ast.Module:
        try:
            return parse(self.text, self.limits)
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            column = max(error.offset or 1, 1)
            width = (error.end_offset or 0) - column if error.end_lineno == line else 1
            place = place_in(self.file, line, self.lines[line - 1], column, width)
            if error.msg.startswith(_TOO_DEEP):
                raise self.limits.exceeded("nesting").at(place) from None
            remedy = "Correct it: a program file must be valid Python."
            raise InputError("syntax_error", error.msg, remedy, place) from None

    def place(self, node: ast.stmt | ast.expr | ast.arg) -> Place:
        line = self.lines[node.lineno - 1]
        raw = line.encode()  # the tree counts columns in bytes
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(raw[:at].decode(errors="ignore")) for at in (node.col_offset, end))
        return place_in(self.file, node.lineno, line, start + 1, stop - start)


def parse(text: str, limits: Limits) -> ast.Module:
    try:
        with _PARSER:
            return ast.parse(text)
    except (RecursionError, MemoryError):
        raise limits.exceeded("nesting") from None

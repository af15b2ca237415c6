"""Source text with its syntax tree."""

from __future__ import annotations

import ast
import itertools
import re
import threading
from functools import cached_property

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.source_text import place_in
from tilewright.program.limits import Limits

_TOO_DEEP = ("too many nested", "too many levels", "too many statically nested")
# CPython before 3.11.8 shares one recursion counter among all threads that build syntax trees.
_PARSER = threading.Lock()
_TOKENS_PER_STEP = 3
_STRINGS = [rf"{q * 3}(?:\\.|[^\\])*?(?:{q * 3}|\Z)|{q}(?:\\.|[^\\{q}\n])*+{q}?" for q in "'\""]
_TOKEN = re.compile(rf"(?:\s|#[^\n]*)*+(?:{'|'.join(_STRINGS)}|[\w.]+|.|\Z)", re.DOTALL)


class Source:
    def __init__(self, text: str, file: str, limits: Limits) -> None:
        self.text, self.file, self.limits = text, file, limits

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def parse(self) -> ast.Module:
        # Parsing megabytes of dense code takes many seconds, and cannot be interrupted.
        most = self.limits.steps * _TOKENS_PER_STEP
        if len(self.text) > most and any(itertools.islice(_TOKEN.finditer(self.text), most, None)):
            raise self.limits.exceeded("steps", "the amount of code in the file")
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

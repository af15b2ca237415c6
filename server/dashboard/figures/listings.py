"""Code as highlighted lines, and two kernels side by side."""

from __future__ import annotations

from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

MOST_COMPARED = 2000  # lines of each side: comparing takes quadratic time
_MOST_HIGHLIGHTED = 200_000  # characters; more would keep the reader waiting for seconds
_LEXERS = {"py": "python", "c": "c", "json": "json", "smt2": "scheme"}


class Line(NamedTuple):
    number: int
    code: Markup


class Pair(NamedTuple):
    left: Line | None
    right: Line | None
    differs: bool


def highlighted(text: str, name: str = "py") -> list[Markup]:
    """The file's name chooses the language."""
    lexer = _LEXERS.get(name.rpartition(".")[2])
    if lexer is None or len(text) > _MOST_HIGHLIGHTED:
        html = str(escape(text))
    else:
        html = highlight(text, get_lexer_by_name(lexer, stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]


def side_by_side(left: str, right: str, name: str = "py") -> list[list[Pair]]:
    """Each stretch that differs, with a few lines around it."""
    texts = [text.removesuffix("\n").split("\n")[:MOST_COMPARED] for text in (left, right)]
    lefts, rights = (
        [Line(*line) for line in enumerate(highlighted("\n".join(text), name), start=1)]
        for text in texts
    )
    return [
        [
            Pair(one, other, change != "equal")
            for change, start, stop, other_start, other_stop in stretch
            for one, other in zip_longest(lefts[start:stop], rights[other_start:other_stop])
        ]
        for stretch in SequenceMatcher(None, texts[0], texts[1]).get_grouped_opcodes(3)
    ]

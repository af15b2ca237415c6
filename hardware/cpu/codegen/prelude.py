"""Picks from the C headers in `include/` the definitions that a kernel's code needs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Each uses those before it.
_HEADERS = (
    "vectors.h",
    "lanes.h",
    "dtypes.h",
    "memory.h",
    "functions.h",
    "integers.h",
    "nibbles.h",
    "longs.h",
    "dots.h",
    "loops.h",
)
_NAME = re.compile(r"\b(?:tw|TW)_\w+")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DEFINED = re.compile(
    r"\s*(?:#define |TW_(?:INLINE|LIBM) \w+ |typedef (?:TW_OF\(.*\)|\w+) )((?:tw|TW)_\w+)"
)


@dataclass(frozen=True)
class _Paragraph:
    text: str
    defines: str | None  # none: every kernel needs it
    uses: frozenset[str]


def prelude(body: str) -> str:
    """A `#define TW_LANES` above it fixes the lanes; otherwise the compiler's flags do."""
    needed, chosen = set(_NAME.findall(body)), []
    for paragraph in reversed(_paragraphs()):
        if paragraph.defines is None or paragraph.defines in needed:
            needed |= paragraph.uses
            chosen.append(paragraph.text)
    return "\n\n".join(reversed(chosen)) + "\n"


@cache
def _paragraphs() -> tuple[_Paragraph, ...]:
    texts = ((Path(__file__).with_name("include") / name).read_text("utf-8") for name in _HEADERS)
    bodies = (_COMMENT.sub("", text, count=1).strip() for text in texts)
    return tuple(_paragraph(text) for body in bodies for text in body.split("\n\n"))


def _paragraph(text: str) -> _Paragraph:
    code = _COMMENT.sub("", text)
    defined = _DEFINED.match(code)
    return _Paragraph(text, defined[1] if defined else None, frozenset(_NAME.findall(code)))

"""A stage's schedule in words, from the report's shorthand for any back end."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

_TIMES = "\N{MULTIPLICATION SIGN}"
_PHRASES = {
    r"(\d+) deep": r"in blocks \1 deep",
    "packed": "one factor packed into panels",
    "copied": "factors copied into blocks",
    "scalar": "One result at a time",
}


def loops(stage: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each axis with how it is cut, the outermost first."""
    order = [*stage["order"], *(axis for axis in stage["axes"] if axis not in stage["order"])]
    return [(axis, _cut(stage["axes"][axis], stage["blocks"].get(axis))) for axis in order]


def _cut(extent: int, block: int | None) -> str:
    if block is None or block >= extent:
        return f"all {extent:,} at once"
    return f"{extent:,}, one at a time" if block == 1 else f"{extent:,} in blocks of {block:,}"


def in_words(written: Sequence[str]) -> list[str]:
    """Spells out such as `6 i x 16 j, packed`, and leaves an instruction's name as it is."""
    counted = Counter(", ".join(map(_phrase, text.split(", "))) for text in written)
    return [text if n == 1 else f"{text} ({n} reductions)" for text, n in counted.items()]


def _phrase(part: str) -> str:
    for pattern, phrase in _PHRASES.items():
        if match := re.fullmatch(pattern, part):
            return match.expand(phrase)
    if not re.fullmatch(r"\d+ \S+( x \d+ \S+)*", part):
        return part
    sides = [side.partition(" ") for side in part.split(" x ")]
    sizes, axes = (f" {_TIMES} ".join(side[n] for side in sides) for n in (0, 2))
    return f"A register tile of {sizes} along {axes}"

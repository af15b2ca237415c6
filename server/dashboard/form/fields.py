"""Reads the form's short fields, also as they are pasted from advice or from a command line."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tilewright.program.errors import InputError

_QUOTES = "`'\""
_FLAG = re.compile(r"(?:^|(?<=[\s`]))--(?:dim|input|function|const|grad)[ =]")
# A model's axis may be called `past + tokens`, and a type may be a bare shape.
_PAIR = re.compile(r"([^=]+)= ?((?:[^\s,;=\[]+ ?)?\[[^\]]*\]|[^\s,;=\[]+)[ ,;.]*")
_LONGEST = 10_000  # characters


def words(text: str, field: str) -> str:
    if len(text) > _LONGEST:
        cause = f"{field} is past the form's limit of {_LONGEST:,} characters"
        raise InputError("bad_argument", cause, "Send the request to /v1/runs instead.")
    return " ".join(re.sub(f"[{_QUOTES}]", "", _FLAG.sub("", text)).split())


def names(text: str, field: str) -> list[str]:
    return re.findall(r"[^\s,;.]+", words(text, field))


def number(kind: type[float], text: str, what: str, example: str) -> Any:
    """Messages write large numbers with commas."""
    plain = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", words(text, what)).removesuffix(".")
    try:
        return kind(plain) if plain else None
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        remedy = f"Give {wanted}, such as `{example}`."
        raise InputError("bad_argument", f"{what} cannot be {text[:100]!r}", remedy) from None


def pairs(text: str, field: str, example: str) -> dict[str, str]:
    rest, found = words(text, field), dict[str, str]()
    while rest:
        if (pair := _PAIR.match(rest)) is None:
            cause = f"in {field}, {rest[:100]!r} is not NAME=VALUE"
            raise InputError("bad_argument", cause, f"Write them as in `{example}`.")
        if found.setdefault(name := pair[1].strip(), pair[2]) != pair[2]:
            raise InputError("bad_argument", f"{field} gives {name} two values", "Give it one.")
        rest = rest[pair.end() :]
    return found


def written(given: Mapping[str, object]) -> str:
    """What `pairs` reads."""
    return ", ".join(f"{name}={value}" for name, value in given.items())

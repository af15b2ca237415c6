"""What the flags of `optimize` and `run` ask for, before any file is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.program.errors import InputError
from tilewright.synthesis.policy import Policy


@dataclass(frozen=True)
class Request:
    file: Path
    function: str | None
    target: str
    dims: Mapping[str, int]
    types: Mapping[str, str]
    policy: Policy
    cache: bool = True
    as_json: bool = False
    grad: Sequence[str] = ()


def read_overrides(
    dims: Sequence[str] | None, types: Sequence[str] | None
) -> tuple[dict[str, int], dict[str, str]]:
    sizes = {name: _size(name, text) for name, text in pairs("--dim", dims or [], "M=512").items()}
    return sizes, pairs("--input", types or [], '"x=bf16[512,2048]"')


def pairs(flag: str, words: Sequence[str], example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            remedy = f"Write it as in {flag} {example}."
            raise InputError("bad_argument", f"{flag} {word!r} is not NAME=VALUE", remedy)
        if found.setdefault(name, value) != value:
            raise InputError("bad_argument", f"{flag} gives {name} two values", "Give it one.")
    return found


def _size(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        cause = f"--dim {name} cannot be {text[:100]!r}"
        raise InputError("bad_argument", cause, f"Give an integer, as in {name}=512.") from None

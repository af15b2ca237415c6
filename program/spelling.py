"""How people spell dtypes and names, and what they may have meant."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterable

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import STORAGE_DTYPES, DType

DTYPES = {name: d for d in STORAGE_DTYPES for name in (d.value, d.numpy_name, *d.record.aliases)}


def suggestion(word: str, known: Iterable[str]) -> str:
    """`Did you mean ...? ` if one of the known words is close, to put before a remedy."""
    lowered = {name.lower(): name for name in itertools.islice(known, 2000) if len(name) < 80}
    close = difflib.get_close_matches(word[:80].lower(), lowered, n=1, cutoff=0.7)
    return f"Did you mean `{lowered[close[0]]}`? " if close else ""


def listing(words: Iterable[str], most: int = 12) -> str:
    shown = list(itertools.islice(words, most + 1))
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def parse_dtype(name: str) -> DType:
    """One of `STORAGE_DTYPES`, by its short or long name, in any case."""
    if (dtype := DTYPES.get(name.strip().lower())) is None:
        remedy = f"Use one of {listing(STORAGE_DTYPES)}."
        raise InputError("unknown_dtype", f"there is no dtype `{name[:40]}`", remedy)
    return dtype

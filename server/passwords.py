"""Keeping the password of a URL out of messages, however a library splits that URL."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, unquote

ESCAPING = "In a password, write @ as %40, / as %2F, ? as %3F and # as %23."
# With one `@`, no delimiter before it and no password after it, every parser finds the same parts.
_PLAIN = re.compile(r"[^:]*://([^@/?#]*@)?[^@]*")
_PARAMETER = re.compile(r"password=(.*)", re.IGNORECASE | re.DOTALL)
_CREDENTIALS = re.compile(r"://[^:]*:(.*)@", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")


def is_plain(url: str) -> bool:
    """Whether no piece of a password can be taken for the host, the database or an option."""
    parameter = _PARAMETER.search(unquote(url))
    return bool(_PLAIN.fullmatch(url)) and not (parameter and "&" in parameter[1])


def is_in_place(url: SplitResult) -> bool:
    """Whether all of its password, if it has one, is before the host."""
    rest = f"{url.path}{url.query}{url.fragment}"
    return "@" not in rest and not _PARAMETER.search(unquote(rest))


def redacted(text: str, url: str) -> str:
    """Without any word that may be part of the password. A plain URL's is never in a message."""
    if is_plain(url):
        return text
    spellings = url, unquote(url)
    spans = (pattern.search(s) for pattern in (_PARAMETER, _CREDENTIALS) for s in spellings)
    words = {word.lower() for span in spans if span for word in _WORD.findall(span[1])}
    return _WORD.sub(lambda word: "***" if word[0].lower() in words else word[0], text)

"""The cache of verdicts that a search may be given."""

from __future__ import annotations

from typing import Protocol


class Memo(Protocol):
    """Remembers verdicts on rewrite steps from one search to the next."""

    def recall(self, key: str) -> str | None: ...

    def remember(self, key: str, verdict: str) -> None: ...

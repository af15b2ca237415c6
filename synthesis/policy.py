"""What a caller gives a search, and what it hears while the search runs. Loads no solver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

# Part of every cache key: raise it when a search could find another winner than before.
OPTIMIZER_VERSION = "1"


@dataclass(frozen=True)
class Policy:
    budget: float = 60.0  # seconds, after which the best kernel so far is proved and returned


class Memo(Protocol):
    """Remembers verdicts on rewrite steps from one search to the next."""

    def recall(self, key: str) -> str | None: ...

    def remember(self, key: str, verdict: str) -> None: ...


@dataclass(frozen=True)
class Progress:
    stage: str
    seconds: float
    enumerated: int
    proved: int
    profiled: int
    best_us: float | None


class NoProvedKernel(Exception):
    """The program was understood, but no candidate for it could be proved."""

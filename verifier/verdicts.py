"""What the verifier answers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    """SMT-LIB declarations and assertions that Z3 found unsatisfiable, and what that shows."""

    claim: str
    assertions: str

    @property
    def script(self) -> str:
        return f"; {self.claim}\n(set-logic ALL)\n{self.assertions}\n(check-sat)\n"


@dataclass(frozen=True)
class Proved:
    queries: tuple[Query, ...]
    preconditions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unknown:
    reason: str


Verdict = Proved | Unknown


class Unproved(Exception):
    """Ends an attempt at a proof. It never leaves the verifier, which answers `Unknown`."""

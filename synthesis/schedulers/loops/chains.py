"""Directly nested reductions, which one loop nest computes together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.program.ir.terms import Apply, Reduction, Term


@dataclass(frozen=True)
class Chain:
    """Directly nested reductions of one function, or one scan."""

    term: Reduction
    axes: tuple[str, ...]
    body: Term

    @staticmethod
    def of(term: Reduction) -> Chain:
        axes, body = [term.variable], term.body
        while isinstance(body, Reduction) and body.function == term.function:
            if term.stop.free or body.stop.free:
                break
            axes, body = [*axes, body.variable], body.body
        return Chain(term, tuple(axes), body)

    @property
    def scanned(self) -> str | None:
        return (self.term.stop - 1).variable

    @property
    def factors(self) -> tuple[Term, ...]:
        """None unless it is a sum of products."""
        body = self.body
        multiplies = isinstance(body, Apply) and body.function == "multiply"
        sums = self.term.function == "add" and not self.scanned
        return body.children if multiplies and sums else ()

    def sides(self, lanes: str | None) -> tuple[frozenset[str], frozenset[str]]:
        """The axes that the factor along the lanes lacks, and those that the other lacks."""
        own, factors = self.term.free, sorted(self.factors, key=lambda f: lanes not in f.free)
        if not factors or lanes not in factors[0].free:
            return frozenset(), frozenset()
        return own - factors[0].free, own - factors[1].free


def chains_in(terms: Iterable[Term]) -> list[Chain]:
    """Those that are no part of a longer one."""
    chains = [Chain.of(term) for term in terms if isinstance(term, Reduction)]
    inner = {chain.term.body for chain in chains if chain.axes[1:]}
    return [chain for chain in chains if chain.term not in inner]

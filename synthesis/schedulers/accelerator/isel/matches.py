"""The instructions that could compute the top of a term, whatever its layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tilewright.hardware.isa.instruction import Instruction
from tilewright.hardware.target import Target
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Lookup, Position, Reduction, Term, substitute
from tilewright.synthesis.fusion.masks import guard_of, selection
from tilewright.synthesis.instructions.patterns import patterns, variable
from tilewright.synthesis.instructions.table import Form, Kind, Match, instruction_table

LONGEST_WHOLE_SCAN = 2**13  # a longer one may be cut into blocks, with a carry


@dataclass(frozen=True, eq=False)
class Operation:
    """A match, with the terms that its inputs then are."""

    match: Match
    inputs: Mapping[str, Term]
    body: Term  # what is reduced or scanned, or else the term itself
    reduced: tuple[str, ...] = ()
    scanned: str | None = None

    @cached_property
    def form(self) -> Form:
        return self.match.form

    @cached_property
    def instruction(self) -> Instruction:
        return self.match.form.instruction


@lru_cache(maxsize=4096)
def operations(term: Term, target: Target) -> list[Operation]:
    found = [Operation(*matched) for matched in _matched(None, term, target)]
    # A sum over no axis is an outer product, or with ones a broadcast.
    sums = _matched(("add", False), term, target)
    found += [Operation(*matched) for matched in sums if matched[0].form.accumulates]
    if isinstance(term, Lookup):
        matches = instruction_table(target).lookups
        return found + [Operation(match, match.inputs(term.children), term) for match in matches]
    if not isinstance(term, Reduction):
        return found
    if along := (term.stop - 1).variable:
        body = substitute(term.body, {term.variable: Index.of(along)})
        scans = _matched((term.function, True), body, target)
        return found + [Operation(*matched, scanned=along) for matched in scans]
    for reduced, body in _reductions(term):
        reductions = _matched((term.function, False), body, target)
        found += [Operation(*matched, reduced) for matched in reductions]
    return found


def _reductions(term: Reduction) -> Iterator[tuple[tuple[str, ...], Term]]:
    """The outermost reduction alone, then together with ever more of those directly inside it."""
    reduced: tuple[str, ...] = ()
    body: Term = term
    while isinstance(body, Reduction) and body.function == term.function:
        if body.stop.free or body.variable in reduced:
            return
        reduced, body = (*reduced, body.variable), body.body
        yield reduced, body


def _matched(
    kind: Kind, body: Term, target: Target
) -> Iterator[tuple[Match, dict[str, Term], Term]]:
    for shape, operands in patterns(body):
        for match in instruction_table(target).matches(kind, shape):
            yield match, match.inputs(operands), body


def selections(term: Term, target: Target) -> Iterator[Operation]:
    """The instructions that compare the position and select in one."""
    if guard := guard_of(term):
        operands = Position(guard), *term.children[1:]
        for match in instruction_table(target).matches(None, selection(*map(variable, range(3)))):
            yield Operation(match, match.inputs(operands), term)

"""Proofs as JSON, and from JSON again with no search.

The JSON may be forged. The laws hold only of well-formed terms, so no others are built from it."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from tilewright.hardware.ir.serialize import TermTable, dump_index, load_index, load_terms
from tilewright.program.ir.functions import FUNCTIONS, SYMBOLS
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import REDUCTIONS
from tilewright.program.ir.terms import LINEAR, Apply, Link, Reduction, Symbol, Term
from tilewright.verifier.kernels.lookups import LOOKUP
from tilewright.verifier.logic.laws import HUGE, LAWS
from tilewright.verifier.logic.lemmas import Argument, Citation, Instance, Lemma, Obligation, Prover
from tilewright.verifier.logic.meaning import REQUIRING
from tilewright.verifier.smt.context import Proof
from tilewright.verifier.verdicts import Proved, Unproved

Json = dict[str, Any]
_ARITIES = {name: function.arity for name, function in FUNCTIONS.items()}
_ARITIES |= {"implies": 2, "iff": 2, REQUIRING: 2, LOOKUP: 2, "itself": 1}
_VARIADIC = "and", "or"
_LARGEST_INTEGER = 1024  # among the arguments of a law


def dump_proof(proof: Proved, table: TermTable) -> Json:
    def value(given: object) -> object:
        if isinstance(given, Term):
            return table.place(given)
        if isinstance(given, Index):
            return dump_index(given)
        if isinstance(given, dict):
            return {name: value(item) for name, item in given.items()}
        return [*map(value, given)] if isinstance(given, tuple) else given

    digests = [_digest(query.assertions) for query in proof.queries]
    return {"answers": value(proof.hints), "queries": digests}


def _digest(assertions: str) -> str:
    return hashlib.sha256(assertions.encode()).hexdigest()[:12]


class Replay:
    """A prover that gives the stored answers in order, with terms from these rows."""

    def __init__(self, rows: list[Any]) -> None:
        self._terms, self._answers = load_terms(rows), list[Any]()
        for place, term in enumerate(self._terms):
            _expect(_is_well_formed(term), f"term {place} is malformed")

    def proved(self, require: Callable[[Proof, Prover], None], stored: Json) -> Proved:
        """What is proved if the queries are unsatisfiable, which the caller must still find out.
        Their digests only steer it along the way that the search took."""
        digests, self._answers = set(stored["queries"]), stored["answers"][::-1]
        require(proof := Proof(lambda assertions: _digest(assertions) in digests), self)
        if self._answers or [*map(_digest, proof.queries)] != stored["queries"]:
            raise Unproved("its stored proof is one of something else")
        return Proved(tuple(proof.queries.values()), tuple(proof.preconditions))

    def arguments(self, obligation: Obligation) -> Iterator[Argument]:
        if (answer := self._next()) is not None:
            yield tuple(self._lemma(*lemma) for lemma in answer)

    def invariant(self, *question: Any) -> Term:
        if (answer := self._next()) is None:
            raise Unproved("a loop has no invariant")
        return self.term(answer)

    def term(self, place: object) -> Term:
        term = self._terms[_below(len(self._terms), place)]
        _expect(not isinstance(term, Link), f"term {place} is a link outside a scan")
        return term

    def _next(self) -> Any:
        if not self._answers:
            raise Unproved("its stored proof ends too early")
        return self._answers.pop()

    def _lemma(self, claims: Any, cited: Any, instances: Any, opaque: Any, *flags: Any) -> Lemma:
        citations = (
            Citation(_below(2**31, number), {name: _index(i) for name, i in values.items()})
            for number, values in cited
        )
        return Lemma(
            tuple(map(self.term, claims)),
            tuple(citations),
            tuple(self._instance(*instance) for instance in instances),
            tuple(self._terms[_below(len(self._terms), place)] for place in opaque),
            *map(bool, flags),
        )

    def _instance(self, law: str, arguments: Sequence[Any]) -> Instance:
        _expect(law in LAWS, f"there is no law {law!r}")
        pairs = zip(_kinds(law, len(arguments)), arguments, strict=True)
        return Instance(law, tuple(self._argument(*pair) for pair in pairs))

    def _argument(self, kind: type, data: Any) -> object:
        if kind is int:
            return _below(_LARGEST_INTEGER + 1, data, least=1)
        found = _index(data) if kind is Index else data if kind is str else self.term(data)
        _expect(isinstance(found, kind), f"a law is given something else for a {kind.__name__}")
        return found


@cache
def _kinds(law: str, count: int) -> list[type]:
    """The types of a law's arguments, if it is given so many."""
    kinds: list[type] = []
    for given in inspect.signature(LAWS[law], eval_str=True).parameters.values():
        repeats = count - len(kinds) if given.kind is given.VAR_POSITIONAL else 1
        kinds += [given.annotation] * repeats
    _expect(len(kinds) == count, f"the law {law} does not take {count} arguments")
    return kinds


def _is_well_formed(term: Term) -> bool:
    """If its children are."""
    if not all(map(_is_canonical, term.indices)):
        return False
    has_link = any(isinstance(child, Link) for child in term.children)
    match term:
        case Reduction(function, variable, body=Link(initial=initial)):
            return function == LINEAR and variable not in initial.free
        case Reduction(function):
            return function in REDUCTIONS
        case Apply(function, arguments):
            name, _, part = function.partition(" ")  # see `meaning.py`: a function of an infinity
            operands = 1 if part and name == "multiply" else _ARITIES.get(name, 0)
            arity = operands * {"": 1, "value": 3, "defined": 3}.get(part, 0)
            fits = function in _VARIADIC or len(arguments) == arity
            return bool(arguments) and fits and (function == "equal" or not has_link)
        case Symbol(name):
            return name in SYMBOLS or term is HUGE
    return not has_link


def _is_canonical(index: Index) -> bool:
    return index.is_affine or index.substitute({}) == index


def _index(data: Any) -> Index:
    _expect(_is_canonical(index := load_index(data)), "an index is not in its canonical form")
    return index


def _below(stop: int, number: object, least: int = 0) -> int:
    if type(number) is not int or not least <= number < stop:
        raise ValueError(f"{number!r:.40} is no number from {least} to {stop - 1}")
    return number


def _expect(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)

"""Writes indices, conditions on them and terms as SMT-LIB text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from tilewright.program.ir.index import Atom, Index, Quotient
from tilewright.program.ir.terms import (
    Apply,
    Case,
    Link,
    Number,
    Position,
    Read,
    Reduction,
    Symbol,
    Term,
)

_LEAST = "(define-fun least ((a Int) (b Int)) Int (ite (< a b) a b))"
_ARITHMETIC = {"add": "+", "multiply": "*"}


class Condition(NamedTuple):
    text: str
    variables: frozenset[str] = frozenset()


ALWAYS, NEVER = Condition("true"), Condition("false")


def _integer(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _real(value: Fraction) -> str:
    text = f"{abs(value.numerator)}.0"
    text = text if value.denominator == 1 else f"(/ {text} {value.denominator}.0)"
    return text if value >= 0 else f"(- {text})"


def _atom(atom: Atom) -> str:
    if isinstance(atom, str):
        return f"|{atom}|"
    if isinstance(atom, Quotient):
        return f"(div {index_text(atom.dividend)} {atom.divisor})"
    *others, text = map(index_text, atom.options)
    for other in others:
        text = f"(least {other} {text})"
    return text


@lru_cache(maxsize=4096)
def index_text(index: Index) -> str:
    parts = [_atom(a) if f == 1 else f"(* {_integer(f)} {_atom(a)})" for a, f in index.parts]
    parts += [_integer(index.constant)] if index.constant or not parts else []
    return parts[0] if len(parts) == 1 else f"(+ {' '.join(parts)})"


def nonnegative(index: Index) -> Condition:
    if not index.parts:
        return ALWAYS if index.constant >= 0 else NEVER
    return Condition(f"(>= {index_text(index)} 0)", index.free)


def equal(left: Index, right: Index) -> Condition:
    if not (left - right).parts:
        return ALWAYS if left == right else NEVER
    return Condition(f"(= {index_text(left)} {index_text(right)})", left.free | right.free)


def within(index: Index, stop: Index | int) -> Condition:
    return all_of([nonnegative(index), nonnegative(-index - 1 + stop)])


def _joined(word: str, conditions: Iterable[Condition], unit: Condition) -> Condition:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != unit]
    if negation(unit) in kept:
        return negation(unit)
    if len(kept) < 2:
        return kept[0] if kept else unit
    text = f"({word} {' '.join(condition.text for condition in kept)})"
    return Condition(text, frozenset().union(*(condition.variables for condition in kept)))


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _joined("and", conditions, ALWAYS)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _joined("or", conditions, NEVER)


def negation(condition: Condition) -> Condition:
    if condition in (ALWAYS, NEVER):
        return NEVER if condition == ALWAYS else ALWAYS
    return Condition(f"(not {condition.text})", condition.variables)


def counterexample(
    assumptions: Sequence[Condition], goal: Condition, definitions: Sequence[str] = ()
) -> str:
    """Assertions that are unsatisfiable exactly if the assumptions imply the goal."""
    variables = goal.variables.union(*(assumption.variables for assumption in assumptions))
    lines = [f"(declare-const |{name}| Int)" for name in sorted(variables)]
    lines += definitions
    lines += [f"(assert {assumption.text})" for assumption in assumptions]
    lines += [f"(assert (not {goal.text}))"]
    return "\n".join([_LEAST, *lines] if any("(least " in line for line in lines) else lines)


class Definitions:
    """Names each term once. Tensors and functions other than + and * are uninterpreted, and a
    reduction is a number about which nothing is known."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.variables: set[str] = set()
        self._names: dict[Term, str] = {}
        self._declared: set[str] = set()

    def equal(self, left: Term, right: Term) -> Condition:
        text = f"(= {self.name(left)} {self.name(right)})"
        return Condition(text, frozenset(self.variables))

    def name(self, term: Term) -> str:
        if isinstance(term, Number):
            return _real(term.value)
        if term not in self._names:
            self.variables.update(*(index.free for index in term.indices))
            text = self._text(term)
            name = self._names[term] = f"$t{len(self._names)}"
            if isinstance(term, Reduction):
                self.lines.append(f"(declare-const {name} Real) ; {text}")
            else:
                self.lines.append(f"(define-fun {name} () Real {text})")
        return self._names[term]

    def _text(self, term: Term) -> str:
        children = [self.name(child) for child in term.children]
        match term:
            case Symbol(name):
                return self._uninterpreted(f"{name}()", "Real", [])
            case Position(index):
                return f"(to_real {index_text(index)})"
            case Read(tensor, index):
                return self._uninterpreted(f"{tensor}[]", "Int", list(map(index_text, index)))
            case Apply(function) if function in _ARITHMETIC:
                return f"({_ARITHMETIC[function]} {' '.join(children)})"
            case Apply(function):
                return self._uninterpreted(f"{function}()", "Real", children)
            case Link():
                return self._uninterpreted("link()", "Real", children)
            case Case(guards):
                return f"(ite {all_of(map(nonnegative, guards)).text} {' '.join(children)})"
            case Reduction(function, variable, start, stop):
                return f"{function} over {children[0]}, for {start} <= {variable} < {stop}"
        raise TypeError(term)

    def _uninterpreted(self, name: str, sort: str, arguments: list[str]) -> str:
        if name not in self._declared:
            self._declared.add(name)
            self.lines.append(f"(declare-fun |{name}| ({' '.join([sort] * len(arguments))}) Real)")
        return f"(|{name}| {' '.join(arguments)})" if arguments else f"|{name}|"

"""Writes normal forms for Z3, with what is true of each function and reduction in them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from fractions import Fraction

from tilewright.program.ir.functions import FUNCTIONS, Fact, having
from tilewright.program.ir.terms import Apply, Number, Reduction, Symbol, Term
from tilewright.verifier.algebra.definedness import Sign, Signs
from tilewright.verifier.algebra.polynomial import is_call
from tilewright.verifier.smt import text as smt

_MEANINGS = {
    "itself": "{0}",
    "maximum": "(ite (< {0} {1}) {1} {0})",
    "minimum": "(ite (< {0} {1}) {0} {1})",
    "less": "(ite (< {0} {1}) 1.0 0.0)",
    "less_equal": "(ite (<= {0} {1}) 1.0 0.0)",
    "equal": "(ite (= {0} {1}) 1.0 0.0)",
    "not_equal": "(ite (= {0} {1}) 0.0 1.0)",
    "where": "(ite (= {0} 0.0) {2} {1})",
    "floor": "(to_real (to_int {0}))",
}


def _odd_and_rising(bound: float | None) -> str:
    within = f"(< (- {float(bound)}) {{y}} {float(bound)}) " if bound else ""
    return f"(and {within}(= (> {{x}} 0.0) (> {{y}} 0.0)) (= (< {{x}} 0.0) (< {{y}} 0.0)))"


_TOTAL = {f for f in FUNCTIONS if not FUNCTIONS[f].definition} - having(Fact.UNDEFINED_BELOW_ZERO)
_RISING = sorted(f for f in _TOTAL & having(Fact.INCREASING) if f != "exp")  # it has its own law
# About y = f(x), where `size` is the absolute value of x. See `normal_form` for x <= 0.
_FACTS = {
    "reciprocal": "(ite (= {x} 0.0) (= {y} 0.0) (= (* {x} {y}) 1.0))",
    "sqrt": "(and (>= {y} 0.0) (= (* {y} {y}) {size}))",
    "exp": "(and (> {y} 0.0) (= (> {x} 0.0) (> {y} 1.0)) (= (< {x} 0.0) (< {y} 1.0)))",
    "log": "(ite (or (= {x} 0.0) (= {size} 1.0)) (= {y} 0.0)"
    " (ite (> {size} 1.0) (> {y} 0.0) (< {y} 0.0)))",
    **{f: _odd_and_rising(FUNCTIONS[f].bound) for f in having(Fact.ODD | Fact.INCREASING)},
}
# About y = f(x) and v = f(u).
_ORDERS = {
    "exp": "(and {rising} (=> (= (+ {x} {u}) 0.0) (= (* {y} {v}) 1.0)))",
    **dict.fromkeys(_RISING, "{rising}"),
    "log": "(=> (and (> {x} 0.0) (> {u} 0.0)) {rising})",
    "sqrt": "(=> (and (>= {x} 0.0) (>= {u} 0.0)) {rising})",
    "reciprocal": "(=> (and (> {x} 0.0) (> {u} 0.0)) {falling})",
}
_MOST_COMPARED = 8  # calls of one function; with more, no facts about their order are given
_HIGHEST_ROOT = 8


class Interpreted(smt.Definitions):
    """Choices and comparisons have their meanings. `facts` tells about the other functions."""

    def __init__(self) -> None:
        super().__init__()
        self._sign = Signs()

    @property
    def terms(self) -> list[Term]:
        return list(self._names)

    def _text(self, term: Term) -> str:
        if is_call(term, *_MEANINGS):
            return _MEANINGS[term.function].format(*map(self.name, term.arguments))
        return super()._text(term)

    def condition(self, text: str) -> smt.Condition:
        return smt.Condition(text, frozenset(self.variables))

    def facts(self) -> list[smt.Condition]:
        """True statements about the terms named so far."""
        texts = [text for term in self.terms for text in self._about(term)]
        for function in _ORDERS:
            calls = [term for term in self.terms if is_call(term, function)]
            for one, other in itertools.combinations(calls, 2):
                if len(calls) <= _MOST_COMPARED:
                    texts.append(self._ordered(one, other))
                if function == "exp":
                    texts += self._powers(one, other)
        return [self.condition(text) for text in texts]

    def _size(self, term: Term) -> str:
        x = self.name(term)
        return x if self._sign(term) else f"(ite (< {x} 0.0) (- {x}) {x})"

    def _about(self, term: Term) -> Iterator[str]:
        y = self.name(term)
        match term:
            case Symbol("pi"):
                yield f"(< 3.14159 {y} 3.1416)"
            case Apply(function, (x,)) if function in _FACTS:
                yield _FACTS[function].format(x=self.name(x), y=y, size=self._size(x))
                base, scale = _scale_of(x)
                if function == "exp" and base and is_call(base, "log"):
                    inner = base.arguments[0]
                    for fact in _power(y, self._size(inner), scale):
                        yield f"(or (= {self.name(inner)} 0.0) {fact})"
            case Apply("sin" | "cos", (x,)):
                sine, cosine = (self.name(Apply(function, (x,))) for function in ("sin", "cos"))
                yield f"(= (+ (* {sine} {sine}) (* {cosine} {cosine})) 1.0)"
            case Reduction("add", _, start, stop, body) if sign := self._sign(body):
                self.variables |= start.free | stop.free
                above = ">" if sign is Sign.POSITIVE else ">="
                yield f"(=> {smt.nonnegative(stop - start - 1).text} ({above} {y} 0.0))"

    def _ordered(self, one: Apply, other: Apply) -> str:
        x, u = (self.name(call.arguments[0]) for call in (one, other))
        y, v = self.name(one), self.name(other)
        rising, falling = (
            f"(and (= (< {x} {u}) (< {a} {b})) (= (< {u} {x}) (< {b} {a})))"
            for a, b in ((y, v), (v, y))
        )
        return _ORDERS[one.function].format(x=x, u=u, y=y, v=v, rising=rising, falling=falling)

    def _powers(self, one: Apply, other: Apply) -> Iterator[str]:
        (base, scale), (same, divisor) = _scale_of(one.arguments[0]), _scale_of(other.arguments[0])
        if base is same and divisor:
            yield from _power(self.name(one), self.name(other), scale / divisor)


def _scale_of(term: Term) -> tuple[Term | None, Fraction]:
    match term:
        case Apply("multiply", (base, Number(scale))):
            return base, scale
        case Number(scale):
            return None, scale
    return term, Fraction(1)


def _power(result: str, base: str, exponent: Fraction) -> Iterator[str]:
    """That `result` is the positive `base` to this power, if that takes only small powers."""
    up, down = exponent.as_integer_ratio()
    if max(abs(up), down) <= _HIGHEST_ROOT:
        sides = [result] * down + [base] * max(-up, 0), [base] * max(up, 0)
        left, right = (f"(* 1.0 {' '.join(side)})" if side else "1.0" for side in sides)
        yield f"(= {left} {right})"

"""Takes `inf` out of terms: it is a guard, and no number that arithmetic could be done on."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tilewright.program.ir.dtypes import STORAGE_FLOATS
from tilewright.program.ir.functions import ROUNDINGS
from tilewright.program.ir.terms import (
    INFINITY,
    NOUGHT,
    ONE,
    Apply,
    Case,
    Reduction,
    Term,
    apply,
    subterms,
)
from tilewright.verifier.algebra.definedness import REQUIRING
from tilewright.verifier.verdicts import Unproved

_FLOAT_CASTS = [ROUNDINGS[dtype].name for dtype in STORAGE_FLOATS]
_TESTS = ("less", "less_equal", "equal", "not_equal", "isnan")


class _Extended(NamedTuple):
    """`-inf` where `low` is 1, `inf` where `high` is 1, and `value` elsewhere."""

    value: Term
    low: Term = NOUGHT
    high: Term = NOUGHT

    @property
    def infinite(self) -> Term:
        return _either(self.low, self.high)

    def negated(self) -> _Extended:
        return _Extended(-self.value, self.high, self.low)


def real_parts(term: Term) -> tuple[Term, Term, Term]:
    """The term's value where it is finite and else 0, whether it is `-inf`, and whether `inf`."""
    if INFINITY not in subterms(term):
        return term, NOUGHT, NOUGHT

    @cache
    def visit(term: Term) -> _Extended:
        return _extended(term, [visit(child) for child in term.children])

    x = visit(term)
    return x.value * (ONE - x.infinite), x.low, x.high


def _both(x: Term, y: Term) -> Term:
    return NOUGHT if NOUGHT in (x, y) else x * y


def _either(x: Term, y: Term) -> Term:
    return x + y if NOUGHT in (x, y) else apply("maximum", x, y)


def _pick(flag: Term, then: Term, otherwise: Term) -> Term:
    """Unlike `where`, this is undefined if either side is."""
    return flag * then + (ONE - flag) * otherwise


def _unless(flag: Term, value: Term) -> Term:
    return value if flag is NOUGHT else Apply(REQUIRING, (apply("equal", flag, NOUGHT), value))


def _extended(term: Term, parts: list[_Extended]) -> _Extended:
    if term is INFINITY:
        return _Extended(NOUGHT, NOUGHT, ONE)
    if all(part.infinite is NOUGHT for part in parts):
        return _Extended(term.rebuilt(tuple(part.value for part in parts), term.indices))
    match term, parts:
        case Case(), [x, y]:
            return _Extended(*(term.rebuilt(pair, term.indices) for pair in zip(x, y, strict=True)))
        case Apply("where"), [test, x, y] if test.infinite is NOUGHT:
            pairs = zip(x, y, strict=True)
            return _Extended(
                *(a if a is b is NOUGHT else apply("where", test.value, a, b) for a, b in pairs)
            )
        case Apply("add"), [x, y]:
            low, high = _either(x.low, y.low), _either(x.high, y.high)
            return _Extended(_unless(_both(low, high), x.value + y.value), low, high)
        case Apply("multiply"), [x, y] if NOUGHT in (x.infinite, y.infinite):
            return _scaled(x, y.value) if y.infinite is NOUGHT else _scaled(y, x.value)
        case Apply("maximum"), [x, y]:
            return _maximum(x, y)
        case Apply("minimum"), [x, y]:
            return _maximum(x.negated(), y.negated()).negated()
        case Apply("exp"), [x]:
            return _Extended(_unless(x.high, (ONE - x.low) * apply("exp", x.value)))
        case Apply(function), [x] if function in _FLOAT_CASTS:
            return x._replace(value=apply(function, x.value))
        case Apply(function), _ if function in _TESTS:  # left unknown: they guard against floats
            unknown = Apply(f"extended_{function}", tuple(t for part in parts for t in part))
            return _Extended(apply("not_equal", unknown, NOUGHT))
        case Reduction() as reduction, [x]:
            return _folded(reduction, reduction.function, x)
    raise Unproved(f"an infinity may reach {getattr(term, 'function', 'a guard')}")


def _scaled(x: _Extended, scale: Term) -> _Extended:
    if scale is -ONE:
        return x.negated()
    up, down = apply("less", NOUGHT, scale), apply("less", scale, NOUGHT)
    low = _either(_both(x.low, up), _both(x.high, down))
    high = _either(_both(x.high, up), _both(x.low, down))
    value = _unless(_both(x.infinite, apply("equal", scale, NOUGHT)), x.value * scale)
    return _Extended(value, low, high)


def _maximum(x: _Extended, y: _Extended) -> _Extended:
    value = _pick(x.low, y.value, _pick(y.low, x.value, apply("maximum", x.value, y.value)))
    return _Extended(value, _both(x.low, y.low), _either(x.high, y.high))


def _folded(term: Reduction, function: str, x: _Extended) -> _Extended:
    def over(function: str, body: Term) -> Term:
        return (
            body
            if body is NOUGHT
            else Reduction(function, term.variable, term.start, term.stop, body)
        )

    if function == "minimum":
        return _folded(term, "maximum", x.negated()).negated()
    high = over("maximum", x.high)
    if function == "add":
        low = over("maximum", x.low)
        return _Extended(_unless(_both(low, high), over("add", x.value)), low, high)
    if term.variable in term.start.free | term.stop.free:
        raise Unproved("a maximum's range names its own variable")
    value = over("maximum", _pick(x.low, over("minimum", x.value), x.value))
    return _Extended(value, over("minimum", x.low), high)

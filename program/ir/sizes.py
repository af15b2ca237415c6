"""Sizes that are known only at run time. One stands in for an `int` wherever a size can be.

Two are equal only if they are the same polynomial. An ordering holds only if it holds throughout
the ranges, and asking for one that does not is an error, as is asking for a size as a number. Code
that is not trusted may lift that with `guessing`, and then gets the usual sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import cached_property, lru_cache, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.program.errors import InputError

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # a real `int` would give its value away unasked

_guesses = ContextVar("guesses", default=False)


class Dim(NamedTuple):
    """A named size. Both ends of its range are included."""

    name: str
    low: int
    usual: int
    high: int

    def __str__(self) -> str:
        return self.name


class Floor(NamedTuple):
    dividend: Size
    divisor: int


Monomial = tuple[Dim | Floor, ...]


class NeedsNumber(InputError):
    """Something depends on which size of its range a call has."""


def needs_number(size: int, use: str) -> NeedsNumber:
    assert isinstance(size, Size)
    dims = sorted(size.dims)
    ranges = " and ".join(f"{d.name} is {d.low} to {d.high}" for d in dims)
    remedy = f"Use array operations, narrow the range, or fix the size: {dims[0]}={dims[0].usual}."
    return NeedsNumber("run_time_size", f"{use}, but {ranges} until the kernel runs", remedy)


@contextmanager
def guessing(allowed: bool = True) -> Iterator[None]:
    token = _guesses.set(allowed)
    try:
        yield
    finally:
        _guesses.reset(token)


def _operation(compute: Callable[[Any, Any], Any], inexact: str) -> Any:
    """`compute` is for integers and sizes, and gives None if the ranges do not settle it."""

    def operation(self: Size, other: Any) -> Any:
        if isinstance(other, int | Size) and (found := compute(self, other)) is not None:
            return found
        if not isinstance(other, int | Size | float | Fraction):
            return NotImplemented
        if not _guesses.get():
            raise needs_number(self, inexact.format(self, other) + " is needed as a number")
        return compute(self.usual, other.usual if type(other) is Size else other)

    return operation


def _sum(left: Any, right: Any) -> Any:
    if not (type(left) is Size or type(right) is Size):
        return left + right
    return polynomial([*terms_of(left), *terms_of(right)])


def _product(left: Any, right: Any) -> Any:
    if not (type(left) is Size or type(right) is Size):
        return left * right
    pairs = itertools.product(terms_of(left), terms_of(right))
    return polynomial((tuple(sorted(a + b, key=repr)), m * n) for (a, m), (b, n) in pairs)


def _quotient(left: Any, right: Any) -> Any:
    if type(right) is Size:
        if (whole := exact_quotient(left, right)) is None and lowest(left) >= 0:
            return 0 if lowest(right - left) > 0 else None
        return whole
    if type(left) is not Size:
        return left // right
    if right < 0:
        return -left // -right
    whole = polynomial((m, n // right) for m, n in left.terms if not m or n % right == 0)
    rest = left - whole * right
    if lowest(rest) // right == highest(rest) // right:
        return whole + lowest(rest) // right
    if rest.terms[0][1] < 0:
        return whole - (right - 1 - rest) // right
    return whole + Size((((Floor(rest, right),), 1),))


def _remainder(left: Any, right: Any) -> Any:
    return None if (whole := _quotient(left, right)) is None else left - whole * right


def _is_less(left: Any, right: Any) -> bool | None:
    gap = right - left
    return True if lowest(gap) > 0 else False if highest(gap) <= 0 else None


def _is_at_most(left: Any, right: Any) -> bool | None:
    return None if (more := _is_less(right, left)) is None else not more


def _ratio(left: Any, right: Any) -> Any:
    return None if type(left) is Size or type(right) is Size else left / right


def _power(left: Any, right: Any) -> Any:
    if type(left) is not Size:
        return None if type(right) is Size else left**right
    return math.prod([left] * right) if type(right) is int and 0 <= right <= 8 else None


class Size(_Integer):
    """A polynomial in dims and their quotients that is no constant. Its constant comes last."""

    terms: tuple[tuple[Monomial, int], ...]

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)

    @staticmethod
    def of(dim: Dim) -> int:
        return Size((((dim,), 1),)) if dim.low < dim.high else dim.low

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.terms,)  # another process has other hashes

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    __add__ = __radd__ = _operation(_sum, "{} + {}")
    __mul__ = __rmul__ = _operation(_product, "({}) * {}")
    __sub__ = _operation(lambda a, b: a + -b, "{} - ({})")
    __rsub__ = _operation(lambda a, b: b + -a, "{1} - ({0})")
    __floordiv__ = _operation(_quotient, "({}) // ({})")
    __rfloordiv__ = _operation(lambda a, b: _quotient(b, a), "{1} // ({0})")
    __mod__ = _operation(_remainder, "({}) % ({})")
    __rmod__ = _operation(lambda a, b: _remainder(b, a), "{1} % ({0})")
    __truediv__ = _operation(_ratio, "({}) / ({})")
    __rtruediv__ = _operation(lambda a, b: _ratio(b, a), "{1} / ({0})")
    __pow__ = _operation(_power, "({}) ** ({})")
    __lt__ = _operation(_is_less, "{} < {}")
    __le__ = _operation(_is_at_most, "{} <= {}")
    __gt__ = _operation(lambda a, b: _is_less(b, a), "{} > {}")
    __ge__ = _operation(lambda a, b: _is_at_most(b, a), "{} >= {}")

    def __neg__(self) -> int:
        return polynomial((monomial, -n) for monomial, n in self.terms)

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __index__(self) -> int:
        if not _guesses.get():
            raise needs_number(self, f"{self} is needed as a number")
        return self.usual

    __round__ = __index__  # type: ignore[assignment]

    @cached_property
    def dims(self) -> frozenset[Dim]:
        atoms = (atom for monomial, _ in self.terms for atom in monomial)
        return frozenset().union(*([a] if isinstance(a, Dim) else a.dividend.dims for a in atoms))

    @cached_property
    def usual(self) -> int:
        return self.at({dim.name: dim.usual for dim in self.dims})

    def at(self, values: Mapping[str, int]) -> int:
        def value(atom: Dim | Floor) -> int:
            if isinstance(atom, Dim):
                return values[atom.name]
            return atom.dividend.at(values) // atom.divisor

        return sum(math.prod(map(value, monomial)) * n for monomial, n in self.terms)

    def spelt(self, name: Callable[[Dim], str] = str, floor: str = "(({}) // {})") -> str:
        """As Python source, or with another `floor` as C."""

        def word(atom: Dim | Floor) -> str:
            if isinstance(atom, Dim):
                return name(atom)
            return floor.format(atom.dividend.spelt(name, floor), atom.divisor)

        text = ""
        for monomial, n in sorted(self.terms, key=lambda term: term[1] < 0):
            words = [str(abs(n))] * (abs(n) != 1 or not monomial) + [*map(word, monomial)]
            text += f" {'-' if n < 0 else '+'} {' * '.join(words)}"
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def __str__(self) -> str:
        return self.spelt()

    def __repr__(self) -> str:
        return self.spelt(lambda dim: f"{dim.name}[{dim.low}:{dim.usual}:{dim.high}]")


def terms_of(size: int) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if type(size) is Size else (((), int(size)),)


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> int:
    summed: dict[Monomial, int] = {}
    for monomial, n in terms:
        summed[monomial] = summed.get(monomial, 0) + n
    kept = sorted(((m, n) for m, n in summed.items() if n), key=lambda t: (-len(t[0]), repr(t[0])))
    return Size(tuple(kept)) if kept and kept[0][0] else summed.get((), 0)


def exact_quotient(size: int, divisor: int) -> int | None:
    """None unless the divisor is plainly a factor."""
    (first, scale), whole = terms_of(divisor)[0], 0
    while size != 0:
        monomial, n = terms_of(size)[0]
        if n % scale or Counter(first) - Counter(monomial):
            return None
        part = polynomial([((*(Counter(monomial) - Counter(first)).elements(),), n // scale)])
        whole, size = whole + part, size - part * divisor
    return whole


def common_factor(one: int, other: int) -> int:
    """Like `math.gcd`, but it divides both at all sizes. It may not be the greatest that does."""
    for factor, multiple in ((one, other), (other, one)):
        if lowest(factor) > 0 and exact_quotient(multiple, factor) is not None:
            return factor
    monomials, numbers = zip(*terms_of(one), *terms_of(other), strict=True)
    shared: Counter[Dim | Floor] = reduce(operator.and_, map(Counter, monomials))
    return polynomial([((*shared.elements(),), math.gcd(*numbers))])


def usual(size: int) -> int:
    return size.usual if type(size) is Size else size


def lowest(size: int) -> int:
    """It is never less, though it may never be so low."""
    return _lowest(size) if type(size) is Size else size


def highest(size: int) -> int:
    return -_lowest(-size) if type(size) is Size else size


@lru_cache(maxsize=8192)
def _lowest(size: Size) -> int:
    by_terms = sum(min(n * end for end in _ends(monomial)) for monomial, n in size.terms)
    return max(by_terms, *(math.ceil(_from_corner(size, top)) for top in (False, True)))


def _ends(monomial: Monomial) -> list[int]:
    """Its least and its largest value are among these."""
    ends = (
        (a.low, a.high)
        if isinstance(a, Dim)
        else (lowest(a.dividend) // a.divisor, highest(a.dividend) // a.divisor)
        for a in monomial
    )
    return [*map(math.prod, itertools.product(*ends))]


def _from_corner(size: Size, top: bool) -> Fraction:
    """Multiplied out in each dim's distance from one end and each quotient's remainder, none of
    which is negative, a monomial is least where they are all 0, or all largest."""

    def expanded(size: Size) -> list[tuple[Monomial, Fraction]]:
        return [
            (sum((m for m, _ in chosen), ()), math.prod((c for _, c in chosen), start=Fraction(n)))
            for monomial, n in size.terms
            for chosen in itertools.product(*map(parts, monomial))
        ]

    def parts(atom: Dim | Floor) -> list[tuple[Monomial, Fraction]]:
        if isinstance(atom, Dim):
            return [
                ((), Fraction(atom.high if top else atom.low)),
                ((atom,), Fraction((-1) ** top)),
            ]
        exact = [*expanded(atom.dividend), ((atom,), Fraction(-1))]
        return [(monomial, n / atom.divisor) for monomial, n in exact]

    def reach(atom: Dim | Floor) -> int:
        return atom.high - atom.low if isinstance(atom, Dim) else atom.divisor - 1

    summed: dict[Monomial, Fraction] = {(): Fraction(0)}
    for monomial, n in expanded(size):
        key = tuple(sorted(monomial, key=repr))
        summed[key] = summed.get(key, Fraction(0)) + n
    constant = summed.pop(())
    return constant + sum(n * math.prod(map(reach, m)) for m, n in summed.items() if n < 0)


def smaller(one: int, other: int) -> int:
    """Unlike `min`, it knows the answer where they may be equal."""
    return one if lowest(other - one) >= 0 else other if other <= one else one


def larger(one: int, other: int) -> int:
    return -smaller(-one, -other)

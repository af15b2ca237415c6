"""The arithmetic in which each term of a compute statement is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum

from tilewright.hardware.ir.kernel import Compute
from tilewright.program.interpreter.terms import constant_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, IN_ONE_STEP
from tilewright.program.ir.integer_ranges import WRAPS
from tilewright.program.ir.terms import (
    INFINITY,
    ONE,
    Apply,
    Link,
    Lookup,
    Number,
    Position,
    Read,
    Reduction,
    Symbol,
    Term,
    subterms,
)


class Kind(IntEnum):
    """In order of promotion."""

    WHOLE = 0  # truths, positions and whole constants: float32 alone, and else as what they meet
    I32 = 1  # wraps around
    I64 = 2  # so does this
    F32 = 3
    F64 = 4


_STORED = {DType.BOOL: Kind.WHOLE} | dict.fromkeys(WRAPS.values(), Kind.I32) | {DType.I64: Kind.I64}
CONVERSIONS = {name: _STORED[dtype] for name, dtype in WRAPS.items()}
CONVERSIONS |= {"in_f32": Kind.F32, "in_f64": Kind.F64}
INTEGERS = Kind.I32, Kind.I64
_ORDERING = "maximum", "minimum", "less", "less_equal", "equal", "not_equal"
_COMMON = "add multiply maximum minimum where floor rint less less_equal equal not_equal"
_FUNCTIONS = {kind: frozenset(_COMMON.split()) for kind in (Kind.WHOLE, *INTEGERS)}
_FUNCTIONS[Kind.F64] = _FUNCTIONS[Kind.I32] | {*IN_ONE_STEP.values()}


def stored_kind(dtype: DType) -> Kind:
    return _STORED.get(dtype, Kind.F32)


class Kinds:
    def __init__(self, dtypes: Mapping[str, DType]) -> None:
        self.dtypes = dtypes
        self._known: dict[Term, Kind] = {}

    @staticmethod
    def in_compute(compute: Compute) -> Kinds:
        return Kinds({buffer.name: buffer.dtype for buffer in compute.sources})

    def of(self, term: Term) -> Kind:
        if term not in self._known:
            judges = isinstance(term, Apply) and FUNCTIONS[term.function].result == "bool"
            self._known[term] = Kind.WHOLE if judges else self.working(term)
        return self._known[term]

    def working(self, term: Term) -> Kind:
        """That of its operands once they are converted, and of its value unless that is a truth."""
        match term:
            case Read(tensor):
                return stored_kind(self.dtypes[tensor])
            case Number(value):
                return Kind.WHOLE if value.denominator == 1 else Kind.F32
            case Position() | Symbol():
                return Kind.WHOLE if isinstance(term, Position) or term is INFINITY else Kind.F32
            case Apply(function) if function in CONVERSIONS:
                return CONVERSIONS[function]
            case Lookup(start):
                return self.of(start)
            case Link():
                return Kind.F32
        widest = max(map(self.of, term.children[_chooses(term) :]))
        if isinstance(term, Apply) and term.function not in _FUNCTIONS.get(widest, ()):
            return Kind.F32
        return min(widest, Kind.F32) if isinstance(term, Reduction) else widest

    def operands(self, term: Term) -> list[tuple[Term, Kind]]:
        """Each child, and the kind that it is converted to."""
        if isinstance(term, Lookup):
            return [(child, self.of(child)) for child in term.children]
        working, chooses = self.working(term), _chooses(term)
        return [(c, Kind.F32 if n < chooses else working) for n, c in enumerate(term.children)]


def _chooses(term: Term) -> bool:
    return isinstance(term, Apply) and term.function == "where"


def silent_conversions(compute: Compute) -> Iterator[str]:
    """Where it would round an integer or a float64, or make an integer, with no term to say so."""
    kinds, result = Kinds.in_compute(compute), compute.result.buffer
    found, wanted = kinds.of(compute.value), stored_kind(result.dtype)
    if _loses(found, wanted) or (wanted in INTEGERS and found > wanted):
        yield f"{found.name.lower()} is stored in {result.name}, which is {result.dtype}"
    for term in subterms(compute.value):
        if not (isinstance(term, Apply) and term.function in CONVERSIONS):
            for child, kind in kinds.operands(term):
                if _loses(kinds.of(child), kind):
                    yield f"a compute statement converts {child} to {kind.name.lower()} unasked"
                elif _wraps(child, kind) and getattr(term, "function", "") in _ORDERING:
                    yield f"a compute statement compares {child} as {kind.name.lower()}"


def _wraps(term: Term, kind: Kind) -> bool:
    return kind is Kind.I32 and isinstance(term, Number) and not -(2**31) <= term.value < 2**31


def _loses(found: Kind, wanted: Kind) -> bool:
    widens = (found, wanted) == INTEGERS
    return found in (*INTEGERS, Kind.F64) and found is not wanted and not widens


def exact_integer(term: Term) -> int:
    """Of a constant. Float64 would round it above 2^53."""
    while isinstance(term, Apply) and term.function == "to_i64":
        (term,) = term.arguments
    return int(term.value if isinstance(term, Number) else constant_value(term))


def difference(term: Term) -> tuple[Term, Term] | None:
    return _operands(term, "add", negated)


def quotient(term: Term) -> tuple[Term, Term] | None:
    """A product with a reciprocal is always a division, even by a value that many elements
    share: the reciprocal of a denormal overflows, and `x * (1 / x)` is not always 1."""
    return _operands(term, "multiply", lambda t: t.children[0] if _is(t, "reciprocal") else None)


def negated(term: Term) -> Term | None:
    return term.children[0] if _is(term, "multiply") and term.children[1] is -ONE else None


def factors(term: Term) -> tuple[Term, ...]:
    """The two factors of a product that is no division, or nothing."""
    return term.children if _is(term, "multiply") and not quotient(term) else ()


def _is(term: Term, function: str) -> bool:
    return isinstance(term, Apply) and term.function == function


def _operands(
    term: Term, function: str, undo: Callable[[Term], Term | None]
) -> tuple[Term, Term] | None:
    """`(a, undo(b))`, if the term applies the function to `a` and `b` in either order."""
    for left, right in (term.children, term.children[::-1]) if _is(term, function) else ():
        if not right.is_constant and (plain := undo(right)):
            return left, plain
    return None

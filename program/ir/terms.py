"""The language of element expressions, in which operators and instructions say what they mean.

A term is a real number. Integers appear as `Index` values, truths as guards and as 0 or 1.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache

from tilewright.program.ir.index import Index
from tilewright.program.ir.interning import Interned
from tilewright.program.ir.sizes import Dim, usual

LINEAR = "linear"


class Term(metaclass=Interned):
    serial: int
    children: tuple[Term, ...]  # the terms among its fields, in order
    indices: tuple[Index, ...]  # and the indices

    def __post_init__(self) -> None:
        fields = vars(self)
        parts = [p for f in fields.values() for p in (f if type(f) is tuple else [f])]
        fields["children"] = tuple([part for part in parts if isinstance(part, Term)])
        fields["indices"] = tuple([part for part in parts if type(part) is Index])

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return self

    @cached_property
    def free(self) -> frozenset[str]:
        """The index variables that the value depends on."""
        return frozenset().union(*(p.free for p in self.children), *(i.free for i in self.indices))

    @cached_property
    def tensors(self) -> frozenset[str]:
        return frozenset().union(*(child.tensors for child in self.children))

    @cached_property
    def dims(self) -> frozenset[Dim]:
        """The run-time sizes that it depends on."""
        return frozenset().union(*(p.dims for p in self.children), *(i.dims for i in self.indices))

    @property
    def is_constant(self) -> bool:
        return not (self.free or self.tensors or self.dims)

    def __add__(self, other: Term | int) -> Term:
        return add(self, as_term(other))

    def __mul__(self, other: Term | int) -> Term:
        return multiply(self, as_term(other))

    def __neg__(self) -> Term:
        return self * -1

    def __sub__(self, other: Term | int) -> Term:
        return self + -as_term(other)

    def __truediv__(self, other: Term | int) -> Term:
        return self * inverse(as_term(other))


@dataclass(frozen=True, eq=False)
class Number(Term):
    value: Fraction

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, eq=False)
class Symbol(Term):
    """A constant that is no fraction: `pi`, `inf` or `nan`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Read(Term):
    tensor: str
    index: tuple[Index, ...]

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return Read(self.tensor, indices)

    @cached_property
    def tensors(self) -> frozenset[str]:
        return frozenset([self.tensor])

    def __str__(self) -> str:
        return f"{self.tensor}[{', '.join(map(str, self.index))}]" if self.index else self.tensor


@dataclass(frozen=True, eq=False)
class Lookup(Term):
    """The element that lies `pick` rows of `stride` elements past `start`, whose index is flat.
    The pick may count from the end of the `rows`. One outside them is an error."""

    start: Read
    pick: Term
    stride: Index
    rows: Index

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        start, pick = children
        assert isinstance(start, Read)
        return Lookup(start, pick, *indices)

    @property
    def spread(self) -> Index:
        """Stands in for its address where layouts are chosen: picks lie far apart."""
        apart = usual(self.stride.offset * self.rows.offset)
        return sum((Index.of(axis) * apart for axis in self.pick.free), self.start.index[0])

    def __str__(self) -> str:
        return f"{self.start.tensor}[{self.start.index[0]} + ({self.stride}) * {self.pick}]"


@dataclass(frozen=True, eq=False)
class Position(Term):
    """An index, used as a number."""

    index: Index

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return position(indices[0])

    def __str__(self) -> str:
        return f"({self.index})"


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """A primitive of `functions.FUNCTIONS`."""

    function: str
    arguments: tuple[Term, ...]

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return apply(self.function, *children)

    def __str__(self) -> str:
        if sign := {"add": " + ", "multiply": " * "}.get(self.function):
            return f"({sign.join(map(str, self.arguments))})"
        return f"{self.function}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True, eq=False)
class Reduction(Term):
    """`add`, `maximum` or `minimum` over `body`, for `start <= variable < stop`. Or `LINEAR`,
    whose body is a `Link`: that one alone depends on the order of its elements."""

    function: str
    variable: str
    start: Index
    stop: Index
    body: Term

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return reduction(self.function, self.variable, indices[0], indices[1], children[0])

    @cached_property
    def free(self) -> frozenset[str]:
        return self.body.free - {self.variable} | self.start.free | self.stop.free

    def over(self, start: Index, stop: Index, body: Term | None = None) -> Reduction:
        return Reduction(self.function, self.variable, start, stop, body or self.body)

    def at(self, index: Index) -> Term:
        return substitute(self.body, {self.variable: index})

    def renamed(self, variable: str) -> Reduction:
        """The same reduction over another variable, which must not be free in the body."""
        return Reduction(
            self.function, variable, self.start, self.stop, self.at(Index.of(variable))
        )

    def __str__(self) -> str:
        name = {"add": "sum", LINEAR: LINEAR}.get(self.function, self.function[:3])
        return f"{name}({self.start} <= {self.variable} < {self.stop}: {self.body})"


@dataclass(frozen=True, eq=False)
class Link(Term):
    """The body of a `LINEAR` reduction: each element turns the state into `decay * state + drive`.
    The state begins as `initial`, which does not depend on the reduction's variable."""

    decay: Term
    drive: Term
    initial: Term

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return Link(*children)

    def starting(self, initial: Term) -> Link:
        return Link(self.decay, self.drive, initial)

    @property
    def once(self) -> Term:
        """The state after this element alone."""
        return self.decay * self.initial + self.drive

    def __str__(self) -> str:
        return f"{self.decay} * state + {self.drive}, from {self.initial}"


@dataclass(frozen=True, eq=False)
class Case(Term):
    """`then` where every guard is at least 0. Only the branch that is taken is evaluated."""

    guards: tuple[Index, ...]
    then: Term
    otherwise: Term

    def rebuilt(self, children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
        return case(indices, *children)

    def __str__(self) -> str:
        guards = " and ".join(f"{guard} >= 0" for guard in self.guards)
        return f"({self.then} if {guards} else {self.otherwise})"


def number(value: Fraction | int) -> Term:
    return Number(Fraction(value))


def as_term(value: Term | int) -> Term:
    return value if isinstance(value, Term) else number(value)


NOUGHT, ONE, INFINITY = number(0), number(1), Symbol("inf")
IDENTITIES = {"add": NOUGHT, "maximum": Apply("multiply", (INFINITY, number(-1)))}
IDENTITIES |= {"minimum": INFINITY, "multiply": ONE, LINEAR: NOUGHT}
_EXACT_BITS = 4096  # folding stops here, or repeated squaring would fill the memory


def apply(function: str, *arguments: Term) -> Term:
    """Apply a primitive. Identities vanish, and arithmetic on fractions is done."""
    identity = IDENTITIES.get(function)
    if identity is not None and len(arguments) == 2 and identity in arguments:
        return arguments[arguments[0] is identity]
    if function in ("maximum", "minimum") and arguments[0] is arguments[1]:
        return arguments[0]
    values = [term.value for term in arguments if isinstance(term, Number)]
    if len(values) == len(arguments) and all(_is_small(value) for value in values):
        if function == "add" and len(values) == 2:
            return Number(values[0] + values[1])
        if function == "multiply" and len(values) == 2:
            return Number(values[0] * values[1])
        if function == "reciprocal" and values[0]:
            return Number(1 / values[0])
    return Apply(function, arguments)


def _is_small(value: Fraction) -> bool:
    return value.numerator.bit_length() + value.denominator.bit_length() < _EXACT_BITS


def add(left: Term, right: Term) -> Term:
    return apply("add", left, right)


def multiply(left: Term, right: Term) -> Term:
    if left.is_constant and not right.is_constant:
        left, right = right, left
    return apply("multiply", left, right)


def inverse(term: Term) -> Term:
    return apply("reciprocal", term)


def position(index: Index) -> Term:
    return Position(index) if index.parts else number(index.constant)


def reduction(function: str, variable: str, start: Index, stop: Index, body: Term) -> Term:
    if stop - start == Index.of(1):
        return substitute(body.once if isinstance(body, Link) else body, {variable: start})
    return Reduction(function, variable, start, stop, body)


def case(guards: Iterable[Index], then: Term, otherwise: Term) -> Term:
    open_guards = tuple(sorted({g for g in guards if g.parts or g.constant < 0}, key=str))
    if any(not guard.parts for guard in open_guards):
        return otherwise
    return Case(open_guards, then, otherwise) if open_guards and then is not otherwise else then


def unused(stem: str, taken: Collection[str]) -> str:
    return next(name for n in itertools.count() if (name := f"{stem}{n}") not in taken)


def substitute(term: Term, values: Mapping[str, Index]) -> Term:
    """Replace index variables, renaming any reduction that would capture a replacement."""
    done: dict[Term, Term] = {}

    def visit(term: Term) -> Term:
        if term.free.isdisjoint(values):
            return term
        if term not in done:
            indices = tuple([index.substitute(values) for index in term.indices])
            if isinstance(term, Reduction):
                done[term] = _substitute_under(term, values, indices)
            else:
                done[term] = term.rebuilt(tuple([visit(c) for c in term.children]), indices)
        return done[term]

    return visit(term)


def _substitute_under(
    term: Reduction, values: Mapping[str, Index], ends: tuple[Index, ...]
) -> Term:
    inner = {name: values[name] for name in term.body.free - {term.variable} if name in values}
    arriving = frozenset().union(*(value.free for value in inner.values()))
    variable = term.variable
    if variable in arriving:
        variable = unused("k", arriving | term.body.free)
        inner[term.variable] = Index.of(variable)
    return reduction(term.function, variable, ends[0], ends[1], substitute(term.body, inner))


def replace_reads(term: Term, tensors: Mapping[str, Callable[[tuple[Index, ...]], Term]]) -> Term:
    """Replace each read of these tensors by a function of its index.

    Besides that index, a replacement must mention no variable that a reduction of `term` binds."""
    done: dict[Term, Term] = {}

    def visit(term: Term) -> Term:
        if term.tensors.isdisjoint(tensors):
            return term
        if term not in done:
            if isinstance(term, Read):
                done[term] = tensors[term.tensor](term.index)
            else:
                done[term] = term.rebuilt(tuple([visit(c) for c in term.children]), term.indices)
        return done[term]

    return visit(term)


def subterms(*roots: Term) -> Iterator[Term]:
    """Every term under the roots once, each before its children."""
    seen, stack = set(), list(reversed(roots))
    while stack:
        term = stack.pop()
        if term not in seen:
            seen.add(term)
            yield term
            stack.extend(reversed(term.children))


def bottom_up(term: Term, step: Callable[[Term], Term]) -> Term:
    @cache
    def visit(term: Term) -> Term:
        return step(term.rebuilt(tuple(map(visit, term.children)), term.indices))

    return visit(term)


@lru_cache(maxsize=4096)
def is_literal(term: Term) -> bool:
    """Whether it can be printed as a number."""
    return term.is_constant and not any(isinstance(part, Reduction) for part in subterms(term))

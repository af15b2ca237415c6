"""Terms as C vectors. Each is computed once, in the outermost loop that fixes its value."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tilewright.hardware.kernel import Access, Buffer, Sweep
from tilewright.hardware.native.printing.scopes import Scope
from tilewright.hardware.target import Processor, Target
from tilewright.program.index import ZERO, Index, least
from tilewright.program.numeric import constant_value
from tilewright.program.terms import Apply, Case, Fold, Position, Read, Term, number

_MINUS_ONE = number(-1)
VECTOR = "const tw_vector "


@dataclass(frozen=True)
class Place:
    """One vector of a tile. Its first `count` lanes hold successive values of `lanes`."""

    lanes: str | None
    count: Index
    offsets: Mapping[str, Index]  # from the tile's corner
    sizes: Mapping[str, Index] = field(default_factory=dict)  # of the tile
    folded: str = ""  # the value of the sweep's fold here

    def at(self, index: Index) -> Index:
        """The index in the first lane."""
        for variable, offset in self.offsets.items():
            index += offset * index.factor(variable)
        return index

    def stride(self, index: Index) -> int:
        return index.factor(self.lanes) if self.lanes else 0


def literal(term: Term) -> str:
    """The nearest float32 to a constant."""
    with np.errstate(over="ignore"):
        value = np.float32(constant_value(term))
    if math.isnan(value):
        return '__builtin_nanf("")'
    return f"{value!s}f" if math.isfinite(value) else "-" * bool(value < 0) + "__builtin_inff()"


class Values:
    """Prints the terms of one sweep."""

    def __init__(self, sweep: Sweep, target: Target, processor: Processor) -> None:
        self.types, self.processor, self.width = target.syntax.dtypes, processor, processor.lanes
        self.sweep = sweep
        self.shared: set[Term] = set()  # by several steps of the fold being printed
        self.constants: dict[Term, str] = {}
        self.folding: dict[Term, bool] = {}

    def has_fold(self, term: Term) -> bool:
        if term not in self.folding:
            self.folding[term] = isinstance(term, Fold) or any(map(self.has_fold, term.children))
        return self.folding[term]

    def call(self, function: str, *arguments: str) -> str:
        return f"{self.processor.functions[function].print}({', '.join(arguments)})"

    def value(self, term: Term, scope: Scope, place: Place) -> str:
        """The name of a vector, or an expression that costs nothing."""
        if term in self.sweep.folds[:1]:
            return place.folded
        if term.is_constant and not self.has_fold(term):
            if term not in self.constants:
                self.constants[term] = f"tw_splat({literal(term)})"
            return self.constants[term]
        return self._once(term, scope, place, "", lambda home: self._new(term, home, place))

    def _once(
        self, term: Term, scope: Scope, place: Place, kind: Hashable, make: Callable[[Scope], str]
    ) -> str:
        offsets = tuple((v, offset) for v, offset in place.offsets.items() if v in term.free)
        across = (place.lanes, place.count) if place.lanes in term.free else None
        folded = self.has_fold(term) and place.folded
        key = term, kind, offsets, across, folded
        if name := scope.find(key):
            return name
        home = scope if folded else scope.home(term.free.union(*(o.free for _, o in offsets)))
        home.known[key] = make(home)
        return home.known[key]

    def _new(self, term: Term, scope: Scope, place: Place) -> str:
        if rows := self._transposed(term, scope, place):
            return rows
        match term:
            case Read():
                text = self._load(term, scope, place)
            case Position(index):
                text = f"tw_splat({scope.index(place.at(index))})"
                if stride := place.stride(index):
                    text += f" + tw_splat({stride}) * tw_iota()"
            case Apply():
                text = self._apply(term, scope, place)
            case Case(guards) if any(map(place.stride, guards)):
                text = self._padded(term, scope, place)
            case Case():
                return self._choice(term, scope, place)
            case _:
                raise ValueError(f"a sweep cannot compute {term}")
        return scope.define(VECTOR, "v", f"tw_hold({text})" if term in self.shared else text)

    def _apply(self, term: Apply, scope: Scope, place: Place) -> str:
        if pair := operands(term, "add", _negated):
            return " - ".join(self.value(part, scope, place) for part in pair)
        if pair := operands(term, "multiply", _inverted):
            return f"tw_divide({', '.join(self.value(part, scope, place) for part in pair)})"
        if negated := _negated(term):
            return f"-{self.value(negated, scope, place)}"
        arguments = [self.value(part, scope, place) for part in term.arguments]
        if term.function == "exp" and place.lanes in term.free:
            # An unused lane holds 0 less a maximum, whose exponential may be a slow denormal.
            arguments = [self.trimmed(arguments[0], scope, place, "0.0f")]
        return self.call(term.function, *arguments)

    def trimmed(self, vector: str, scope: Scope, place: Place, fill: str) -> str:
        """The vector with `fill` in its unused lanes."""
        if place.count == Index.of(self.width):
            return vector
        return f"tw_between({vector}, 0, {scope.index(place.count)}, {fill})"

    def pointer(self, buffer: Buffer, address: Index, scope: Scope) -> str:
        """Addresses that differ by a constant share a base."""
        base, moving = scope.names[buffer], Index(address.parts)
        if moving.parts:
            home, key = scope.home(moving.free), (buffer, moving)
            if not scope.find(key):
                kind = "const " * (buffer != self.sweep.result.buffer) + self.types[buffer.dtype]
                home.known[key] = home.define(f"{kind} *", "p", f"{base} + {home.factor(moving)}")
            base = scope.find(key) or base
        step = address.constant
        return f"{base} {'+' if step > 0 else '-'} {abs(step)}" if step else base

    def _access(self, read: Read) -> Access:
        return Access(next(b for b in self.sweep.sources if b.name == read.tensor), read.index)

    def _load(self, read: Read, scope: Scope, place: Place) -> str:
        access = self._access(read)
        pointer = self.pointer(access.buffer, place.at(access.address), scope)
        stride = place.stride(access.address)
        count = scope.index(place.count) if stride else self.width
        return f"tw_load_{access.buffer.dtype}({pointer}, {stride}, {count})"

    def _padded(self, term: Case, scope: Scope, place: Place) -> str:
        """A read in the lanes where the guards hold, and a constant in the others."""
        assert isinstance(term.then, Read) and term.otherwise.is_constant
        before, stops, others = [ZERO], [place.count], []
        for guard in term.guards:
            step, start = place.stride(guard), place.at(guard)
            if step > 0:
                before.append(start // step)
            elif step < 0:
                stops.append(start // -step + 1)
            else:
                others.append(guard)
        # Both ends are brought near the vector, so that they fit an int.
        first = scope.index(least(-least(*before), Index.of(self.width)))
        stop = scope.index(-least(-least(*stops), ZERO))
        if others:
            stop = f"{condition(tuple(others), scope, place)} ? {stop} : 0"
        access, fill = self._access(term.then), literal(term.otherwise)
        pointer = self.pointer(access.buffer, place.at(access.address), scope)
        arguments = f"{pointer}, {place.stride(access.address)}, {first}, {stop}, {fill}"
        return f"tw_load_between_{access.buffer.dtype}({arguments})"

    def _choice(self, term: Case, scope: Scope, place: Place) -> str:
        test = condition(term.guards, scope, place)
        if isinstance(term.then, Read) and term.otherwise.is_constant:
            then = self._load(term.then, scope, place)
            return scope.define(
                VECTOR, "v", f"{test} ? {then} : tw_splat({literal(term.otherwise)})"
            )
        name = scope.names.fresh("v")
        scope.add(f"tw_vector {name};")
        # The rest of the tile may lie where the guards fail.
        varying = frozenset().union(*(guard.free for guard in term.guards))
        alone = replace(place, sizes={v: n for v, n in place.sizes.items() if v not in varying})
        for head, branch in ((f"if ({test})", term.then), ("else", term.otherwise)):
            with scope.block(head, guarded=True) as inner:
                inner.add(f"{name} = {self.value(branch, inner, alone)};")
        return name

    def square(self, address: Index, place: Place) -> str | None:
        """A variable along which the address is contiguous, if it is not so along the lanes and
        the tile is cut into squares that can be transposed."""
        if abs(place.stride(address)) < 2 or place.count.parts:
            return None
        for variable, size in place.sizes.items():
            fits = self.sweep.tile.get(variable, 1) % self.width == 0 and size.constant > 1
            if fits and address.factor(variable) == 1 and not size.parts:
                return variable
        return None

    def _transposed(self, term: Term, scope: Scope, place: Place) -> str | None:
        """A strided read, perhaps padded, as one row of a transposed square."""
        read = term.then if isinstance(term, Case) and term.otherwise.is_constant else term
        along = isinstance(read, Read) and self.square(self._access(read).address, place)
        if not (along and place.lanes):
            return None
        lanes, row = place.lanes, place.offsets[along].constant % self.width
        corner = {**place.offsets, along: place.offsets[along] - row}
        count = least(place.sizes[along] - corner[along], Index.of(self.width))

        def square(home: Scope) -> str:
            starts = ({**corner, lanes: corner[lanes] + n} for n in range(place.count.constant))
            rows = [self.value(term, home, Place(along, count, start)) for start in starts]
            name = home.names.fresh("t")
            home.add(f"tw_vector {name}[{self.width}] = {{{', '.join(rows)}}};")
            home.add(f"tw_transpose({name});")
            return name

        return f"{self._once(term, scope, replace(place, offsets=corner), count, square)}[{row}]"


def condition(guards: tuple[Index, ...], scope: Scope, place: Place) -> str:
    tests = (place.at(guard) for guard in guards)
    return " && ".join(f"{scope.index(Index(t.parts))} >= {-t.constant}" for t in tests)


def operands(
    term: Term, function: str, undo: Callable[[Term], Term | None]
) -> tuple[Term, Term] | None:
    """`(a, undo(b))`, if the term applies the function to `a` and `b` in either order."""
    if isinstance(term, Apply) and term.function == function and len(term.arguments) == 2:
        for left, right in (term.arguments, term.arguments[::-1]):
            if not right.is_constant and (plain := undo(right)):
                return left, plain
    return None


def _negated(term: Term) -> Term | None:
    is_product = isinstance(term, Apply) and term.function == "multiply"
    return term.children[0] if is_product and term.children[1:] == (_MINUS_ONE,) else None


def _inverted(term: Term) -> Term | None:
    """A product with a reciprocal is always a division, even by a value that many elements
    share: the reciprocal of a denormal overflows, and `x * (1 / x)` is not always 1."""
    return term.children[0] if isinstance(term, Apply) and term.function == "reciprocal" else None


def factors(term: Term) -> tuple[Term, ...]:
    """The two factors of a product that is no division, or nothing."""
    is_product = isinstance(term, Apply) and term.function == "multiply"
    return term.children if is_product and not operands(term, "multiply", _inverted) else ()

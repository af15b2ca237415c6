"""Terms as C vectors. Each is computed once, in the outermost loop that fixes its value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from tilewright.hardware.cpu.codegen import arithmetic
from tilewright.hardware.cpu.codegen.arithmetic import (
    converted,
    declared,
    literal,
    splat,
    vector_type,
)
from tilewright.hardware.cpu.codegen.scopes import INDENT, Scope
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.arithmetic import (
    CONVERSIONS,
    INTEGERS,
    Kind,
    Kinds,
    difference,
    negated,
    quotient,
)
from tilewright.hardware.ir.kernel import Access, Buffer, Compute
from tilewright.program.ir.index import ZERO, Index, least
from tilewright.program.ir.integer_ranges import WRAPS
from tilewright.program.ir.terms import NOUGHT, Apply, Case, Lookup, Position, Read, Reduction, Term


@dataclass(frozen=True)
class Place:
    """One vector of a tile. Its first `count` lanes hold successive values of `lanes`."""

    lanes: str | None
    count: Index
    offsets: Mapping[str, Index]  # from the tile's corner
    sizes: Mapping[str, Index] = field(default_factory=dict)  # of the tile
    reduced: str = ""  # the value of the compute statement's reduction here

    def at(self, index: Index) -> Index:
        """The index in the first lane."""
        for variable, offset in self.offsets.items():
            index += offset * index.factor(variable)
        return index

    def stride(self, index: Index) -> int:
        return index.factor(self.lanes) if self.lanes else 0


def origins_of(compute: Compute) -> dict[Buffer, int]:
    """Where each pointer begins. Statements that differ only in this share their code."""
    accesses = (*compute.reads.values(), compute.result)
    whole = (access for access in accesses if not access.buffer.dtype.is_packed)
    return {access.buffer: max(0, access.address.constant) for access in whole}


class Values:
    """Prints the terms of one compute statement."""

    def __init__(self, compute: Compute, target: CpuTarget) -> None:
        self.types, self.target, self.width = target.dtypes, target, target.lanes
        self.compute, self.kinds = compute, Kinds.in_compute(compute)
        self.origins, self.sources = origins_of(compute), {b.name: b for b in compute.sources}
        self.shared: set[Term] = set()  # by several steps of the reduction being printed
        self.has_reduction: Callable[[Term], bool] = cache(self._has_reduction)

    def _has_reduction(self, term: Term) -> bool:
        return isinstance(term, Reduction) or any(map(self.has_reduction, term.children))

    def value(self, term: Term, kind: Kind, scope: Scope, place: Place) -> str:
        """The name of a vector of this kind, or an expression that costs little."""
        if term in self.compute.reductions[:1]:
            vector = place.reduced
        elif term.is_constant and not self.has_reduction(term):
            return splat(term, kind)
        else:
            vector = self._once(term, scope, place, "", lambda home: self._new(term, home, place))
        return converted(vector, self.kinds.of(term), kind)

    def _once(
        self, term: Term, scope: Scope, place: Place, role: Hashable, make: Callable[[Scope], str]
    ) -> str:
        offsets = tuple((v, offset) for v, offset in place.offsets.items() if v in term.free)
        across = (place.lanes, place.count) if place.lanes in term.free else None
        reduced = self.has_reduction(term) and place.reduced
        key = term, role, offsets, across, reduced
        if name := scope.find(key):
            return name
        home = scope if reduced else scope.home(term.free.union(*(o.free for _, o in offsets)))
        home.known[key] = make(home)
        return home.known[key]

    def _new(self, term: Term, scope: Scope, place: Place) -> str:
        if rows := self._transposed(term, scope, place):
            return rows
        match term:
            case Read():
                text = self._load(term, scope, place)
            case Lookup() if place.lanes in term.pick.free:
                return self._lane_by_lane(term, scope, place)
            case Lookup(start):
                text = self._load(start, scope, place, self._row(term, "0", scope, place))
            case Position(index):
                text = f"tw_splat({scope.index(place.at(index))})"
                if stride := place.stride(index):
                    text += f" + tw_splat({scope.size(stride)}) * tw_iota()"
            case Apply():
                text = self._apply(term, scope, place)
            case Case(guards) if any(map(place.stride, guards)):
                text = self._padded(term, scope, place)
            case Case():
                return self._choice(term, scope, place)
            case _:
                raise ValueError(f"a compute statement cannot compute {term}")
        kind = self.kinds.of(term)
        text = f"tw_hold({text})" if term in self.shared else text
        return scope.define(declared(kind), "v", text)

    def _apply(self, term: Apply, scope: Scope, place: Place) -> str:
        kind = self.kinds.working(term)

        def value(part: Term) -> str:
            return self.value(part, kind, scope, place)

        if term.function in CONVERSIONS:
            vector = value(term.arguments[0])
            wraps = kind in INTEGERS and WRAPS[term.function].bits < 32
            return f"{self.target.functions[term.function].print}({vector})" if wraps else vector
        if all(arithmetic.is_single(self.kinds.of(part)) for part in term.arguments):
            if pair := difference(term):
                return " - ".join(map(value, pair))
            if pair := quotient(term):
                return f"tw_divide({', '.join(map(value, pair))})"
            if positive := negated(term):
                return f"-{value(positive)}"
        arguments = [self.value(*operand, scope, place) for operand in self.kinds.operands(term)]
        if term.function == "exp" and place.lanes in term.free:
            # An unused lane holds 0 less a maximum, whose exponential may be a slow denormal.
            arguments = [self.trimmed(arguments[0], scope, place, NOUGHT, kind)]
        return arithmetic.call(term.function, kind, self.target, *arguments)

    def trimmed(self, vector: str, scope: Scope, place: Place, fill: Term, kind: Kind) -> str:
        """The vector with `fill` in its unused lanes."""
        if place.count == Index.of(self.width):
            return vector
        between = arithmetic.moving("between", kind)
        return f"{between}({vector}, 0, {scope.index(place.count)}, {literal(fill, kind)})"

    def pointer(self, buffer: Buffer, address: Index, scope: Scope, tap: Hashable = ()) -> str:
        """Addresses that differ by a constant share a base. Each `tap` has a hidden copy of it.
        For four-bit values it is the tensor's start and a position, as two arguments."""
        base, moving = scope.names[buffer], Index(address.parts)
        if buffer.dtype.is_packed:
            return f"{base}, {scope.index(address)}"
        if moving.parts:
            home, key = scope.home(moving.free), (buffer, moving)
            if not scope.find(key):
                kind = "const " * (buffer != self.compute.result.buffer) + self.types[buffer.dtype]
                home.known[key] = home.define(f"{kind} *", "p", f"{base} + {home.factor(moving)}")
            base = scope.find(key) or base
        if tap:
            if not scope.find((base, tap)):
                kind = f"const {self.types[buffer.dtype]} *"
                scope.known[base, tap] = scope.define(kind, "p", f"tw_hide({base})")
            base = scope.find((base, tap)) or base
        step = address.constant - self.origins.get(buffer, 0)
        return f"{base} {'+' if step > 0 else '-'} {abs(step)}" if step else base

    def _access(self, read: Read) -> Access:
        return Access(self.sources[read.tensor], read.index)

    def _tap(self, read: Read, place: Place) -> Hashable:
        """The step of the reduction, if the read is a held factor whose windows overlap."""
        reduced = [reduction.variable for reduction in self.compute.reductions]
        tiled = {v for v in self.compute.extents if self.compute.hints.tile.get(v, 1) > 1}
        slides = any(at.free & tiled and not at.free.isdisjoint(reduced) for at in read.index)
        return tuple(map(place.offsets.get, reduced)) if slides and read in self.shared else ()

    def _row(self, lookup: Lookup, lane: str, scope: Scope, place: Place) -> str:
        """How far the pick in that lane moves its lookup. A row for all lanes is found once."""
        kind = Kind.I64 if self.kinds.of(lookup.pick) is Kind.I64 else Kind.I32
        picks, rows = self.value(lookup.pick, kind, scope, place), scope.factor(lookup.rows)
        pick = f"{picks}[{lane}]" if kind is Kind.I64 else f"((tw_ints){picks})[{lane}]"
        text = f"{scope.factor(lookup.stride)} * tw_row({pick}, -{rows}, {rows}, stray)"
        if place.lanes in lookup.pick.free:
            return text
        role = lookup.stride, lookup.rows
        return self._once(
            lookup.pick, scope, place, role, lambda s: s.define("const ptrdiff_t ", "r", text)
        )

    def _lane_by_lane(self, lookup: Lookup, scope: Scope, place: Place) -> str:
        access, kind, lane = self._access(lookup.start), self.kinds.of(lookup), scope.names["lane"]
        pointer = self.pointer(access.buffer, place.at(access.address), scope)
        step = f"{lane} * {scope.size(place.stride(access.address))}"
        at = f"{pointer} + {step} + {self._row(lookup, lane, scope, place)}"
        name = scope.define(f"{vector_type(kind)} ", "v", "{0}")
        load = arithmetic.own_name(f"load_{access.buffer.dtype}", kind)
        scope.add(f"for (int {lane} = 0; {lane} < {scope.index(place.count)}; {lane}++)")
        scope.add(f"{INDENT}{name}[{lane}] = ({load}({at}, 0, {self.width}))[0];")
        return name

    def _load(self, read: Read, scope: Scope, place: Place, row: str = "") -> str:
        access, tap = self._access(read), self._tap(read, place)
        pointer = self.pointer(access.buffer, place.at(access.address), scope, tap)
        pointer, stride = f"{pointer} + {row}" if row else pointer, place.stride(access.address)
        count = scope.index(place.count) if stride else self.width
        load = arithmetic.own_name(f"load_{access.buffer.dtype}", self.kinds.of(read))
        return f"{load}({pointer}, {scope.size(stride)}, {count})"

    def words(self, read: Read, scope: Scope, place: Place) -> str:
        """A dot product's factor, with a group of elements in each lane."""

        def load(home: Scope) -> str:
            access = self._access(read)
            pointer = self.pointer(access.buffer, place.at(access.address), home)
            along = bool(place.stride(access.address))
            count = home.index(place.count) if along else self.width
            text = f"tw_load_f32({pointer}, {int(along)}, {count})"
            return home.define(declared(Kind.F32), "v", f"tw_hold({text})")

        return self._once(read, scope, place, "words", load)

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
        access, kind = self._access(term.then), self.kinds.of(term)
        pointer = self.pointer(access.buffer, place.at(access.address), scope)
        load = arithmetic.own_name(f"load_between_{access.buffer.dtype}", kind)
        stride, fill = place.stride(access.address), literal(term.otherwise, kind)
        masked = f"{load}({pointer}, {scope.size(stride)}, {first}, {stop}, {fill})"
        if place.count != Index.of(self.width):
            return masked
        # Most vectors are far from the padding, and a branch costs less than their masks.
        tightest = (guard + min(place.stride(guard), 0) * (self.width - 1) for guard in term.guards)
        inside = condition(tuple(tightest), scope, place)
        whole = converted(self._load(term.then, scope, place), self.kinds.of(term.then), kind)
        return f"__builtin_expect({inside}, 1) ? {whole} : {masked}"

    def _choice(self, term: Case, scope: Scope, place: Place) -> str:
        test, kind = condition(term.guards, scope, place), self.kinds.of(term)
        if isinstance(term.then, Read) and term.otherwise.is_constant:
            then = converted(self._load(term.then, scope, place), self.kinds.of(term.then), kind)
            return scope.define(
                declared(kind), "v", f"{test} ? {then} : {splat(term.otherwise, kind)}"
            )
        name = scope.names.fresh("v")
        scope.add(f"{vector_type(kind)} {name};")
        # The rest of the tile may lie where the guards fail.
        varying = frozenset().union(*(guard.free for guard in term.guards))
        alone = replace(place, sizes={v: n for v, n in place.sizes.items() if v not in varying})
        for head, branch in ((f"if ({test})", term.then), ("else", term.otherwise)):
            with scope.block(head, guarded=True) as inner:
                inner.add(f"{name} = {self.value(branch, kind, inner, alone)};")
        return name

    def _square(self, address: Index, place: Place) -> str | None:
        """A variable along which the address is contiguous, if it is not so along the lanes and
        the tile is cut into squares that can be transposed."""
        if place.stride(address) in (-1, 0, 1) or place.count.parts:
            return None
        for variable, size in place.sizes.items():
            fits = self.compute.hints.tile.get(variable, 1) % self.width == 0 and size.constant > 1
            if fits and address.factor(variable) == 1 and not size.parts:
                return variable
        return None

    def _transposed(self, term: Term, scope: Scope, place: Place) -> str | None:
        """A strided read, perhaps padded, as one row of a transposed square."""
        read = term.then if isinstance(term, Case) and term.otherwise.is_constant else term
        along = isinstance(read, Read) and self._square(self._access(read).address, place)
        if not (along and place.lanes) or self.kinds.of(term) is Kind.I64:
            return None
        lanes, row = place.lanes, place.offsets[along].constant % self.width
        corner = {**place.offsets, along: place.offsets[along] - row}
        count = least(place.sizes[along] - corner[along], Index.of(self.width))

        def square(home: Scope) -> str:
            starts = ({**corner, lanes: corner[lanes] + n} for n in range(place.count.constant))
            kind = self.kinds.of(term)
            rows = [self.value(term, kind, home, Place(along, count, s)) for s in starts]
            name = home.names.fresh("t")
            home.add(f"tw_vector {name}[{self.width}] = {{{', '.join(rows)}}};")
            home.add(f"tw_transpose({name});")
            return name

        return f"{self._once(term, scope, replace(place, offsets=corner), count, square)}[{row}]"


def condition(guards: tuple[Index, ...], scope: Scope, place: Place) -> str:
    tests = (place.at(guard) for guard in guards)
    return " && ".join(f"{scope.index(Index(t.parts))} >= {-t.constant}" for t in tests)

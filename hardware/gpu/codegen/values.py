"""Terms as Triton blocks. One that has several uses gets a name, and is computed once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.gpu.codegen.blocks import Axes, Value, computed_in, literal, spelt
from tilewright.hardware.gpu.codegen.functions import CASTS, SPELLINGS
from tilewright.hardware.gpu.codegen.scope import Scope
from tilewright.hardware.gpu.descriptors import Window, loading_window
from tilewright.hardware.gpu.launches import Dot, Launch, limits
from tilewright.hardware.gpu.target import REGISTERS
from tilewright.hardware.ir.arithmetic import Kinds, difference, quotient
from tilewright.hardware.ir.kernel import Access, Compute
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, ROUNDED_TO
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    Apply,
    Case,
    Lookup,
    Number,
    Position,
    Read,
    Reduction,
    Term,
    is_literal,
)

_LONGEST = 56  # characters of an expression that gets no name
_ON_TRUTHS = {"multiply": "&", "minimum": "&", "maximum": "|"}
_COMPARISONS = frozenset(["less", "less_equal", "equal", "not_equal"])
# Of integers, and of floats.
_REDUCERS = {"add": ("tl.sum", "tl.sum")}
_REDUCERS |= {"maximum": ("tl.max", "_largest"), "minimum": ("tl.min", "_smallest")}


class Guard(NamedTuple):
    """That all these indices are at least 0, or that not all are."""

    indices: tuple[Index, ...]
    holds: bool = True


@dataclass(frozen=True)
class Values:
    """Prints the terms of one compute statement. `ranges` has the extents of its variables, and
    `order` is that of their axes in a block."""

    scope: Scope
    compute: Compute
    ranges: Mapping[str, Index]
    order: Axes
    guards: tuple[Guard, ...] = ()

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds.in_compute(self.compute)

    @property
    def launch(self) -> Launch:
        return self.scope.launch

    def axes_of(self, variables: Iterable[str]) -> Axes:
        own = self.launch.axes(name for name in variables if name in self.ranges)
        return tuple(axis for axis in self.order if axis in own)

    def following(self, term: Term) -> Values:
        """With the axes as the largest block in registers that the term reads has them."""
        held = [
            self.scope.registers[name].axes
            for name in sorted(term.tensors)
            if name in self.scope.registers
        ]
        largest = [axis for axis in max(held, key=len, default=()) if axis in self.order]
        moved = iter(largest)
        return replace(self, order=tuple(next(moved) if a in largest else a for a in self.order))

    def of(self, term: Term, dtype: DType, typed: bool = False) -> Value:
        if is_literal(term):
            return literal(term, dtype, typed)
        return self.own(term).to(dtype)

    def whole(self, term: Term, dtype: DType, axes: Axes) -> Value:
        """With every element there, as an assignment or a reduction needs it."""
        shape = tuple(map(self.launch.width, axes))
        if is_literal(term) and not (value := literal(term, dtype)).text.startswith("tl."):
            return Value(f"tl.full({shape}, {value.text}, {spelt(dtype)})", axes, dtype)
        value = self.of(term, dtype, typed=True)
        if len(value.axes) == len(axes):
            return value.among(axes)
        return Value(f"tl.broadcast_to({value.among(axes).text}, {shape})", axes, dtype)

    def own(self, term: Term) -> Value:
        """In the dtype that comes naturally."""
        if isinstance(term, Read) and term.tensor in self.scope.registers:
            return self.scope.registers[term.tensor]
        ranges = tuple((name, n) for name, n in self.ranges.items() if name in term.free)
        key = term, ranges, (self.guards, self.compute in self.launch.copies)
        if known := self.scope.known.get(key):
            return known
        value = self._new(term)
        shared = self.scope.uses[term] > 1 or isinstance(term, Read | Lookup)
        if (
            (shared or len(value.text) > _LONGEST) and term is not self.compute.value
        ) or self.scope.uses[term] > 1:
            stem = self.scope.stem(term.tensor) if isinstance(term, Read) else "v"
            value = self.scope.known[key] = self.scope.named(stem, value)
        return value

    def _new(self, term: Term) -> Value:
        match term:
            case Read():
                return self._load(term)
            case Lookup():
                return self._lookup(term)
            case Position(index):
                axes, dtype = self.axes_of(index.free), self.scope.index_dtype
                text = self.index(index, axes)
                return (
                    Value(text, axes, dtype, " " in text)
                    if axes
                    else Value(f"tl.cast({text}, {spelt(dtype)})", (), dtype)
                )
            case Apply():
                return self._apply(term)
            case Case():
                return self._case(term)
            case Reduction():
                return self._reduction(term)
        raise ValueError(f"a compute statement cannot compute {term}")

    def _joined(self, text: str, operands: Sequence[Value], dtype: DType, infix: bool) -> Value:
        axes = tuple(a for a in self.order if any(a in operand.axes for operand in operands))
        spread = (operand.among(axes) for operand in operands)
        texts = (operand.operand if infix else operand.text for operand in spread)
        return Value(text.format(*texts), axes, dtype, infix)

    def _apply(self, term: Apply) -> Value:
        function, arguments = term.function, term.arguments
        dtype = computed_in(self.kinds.working(term))
        if function in CASTS:
            return self.of(arguments[0], dtype).to(CASTS[function])
        if function == "add" and (summed := self._onto(*arguments) or self._onto(*arguments[::-1])):
            return summed
        for sign, pair in (("-", difference(term)), ("/", quotient(term))):
            if pair and dtype is DType.F32:
                return self._joined(
                    f"{{}} {sign} {{}}", [self.of(t, dtype) for t in pair], dtype, True
                )
        own = {self.own(argument).dtype for argument in arguments if self._is_plain(argument)}
        if all(map(self._is_plain, arguments)) and own == {DType.BOOL} and function in _ON_TRUTHS:
            truths = [*map(self.own, arguments)]
            return self._joined(f"{{}} {_ON_TRUTHS[function]} {{}}", truths, DType.BOOL, True)
        if function in _COMPARISONS and all(map(_counts, arguments)):
            dtype = self.scope.index_dtype
        text, _, infix = SPELLINGS[function]
        if function == "ratio" and dtype is DType.F64:
            text, infix = "{} / {}", True
        if function == "exp" and self._is_among_halves:
            text = "_flushing_exp({})"
        if function in ("floor", "rint") and not dtype.is_float:
            return self.of(arguments[0], dtype)
        wanted = [DType.BOOL] * (function == "where") + [dtype] * len(arguments)
        typed = text.startswith("_") and function not in _REDUCERS
        operands = [self.of(*pair, typed) for pair in zip(arguments, wanted, strict=False)]
        if function == "to_bool" or FUNCTIONS[function].result == "bool":
            dtype = DType.BOOL
        elif dtype.is_float:
            dtype = ROUNDED_TO.get(function, dtype)
        return self._joined(text, operands, dtype, infix)

    @property
    def _is_among_halves(self) -> bool:
        """Whether it lies between two products on the tensor cores, as attention's weights do."""
        dots, compute = self.launch.dots, self.compute
        halves = all(c.reads[dot.left].buffer.dtype.is_narrow_float for c, dot in dots.items())
        return self.launch.chains_dots and halves and compute.result.buffer.memory == REGISTERS

    @staticmethod
    def _is_plain(term: Term) -> bool:
        """Whether it is a comparison, which Triton has as a truth."""
        truth = isinstance(term, Apply) and FUNCTIONS[term.function].result == "bool"
        return truth and not is_literal(term)

    def _onto(self, old: Term, new: Term) -> Value | None:
        """A product that is added onto an accumulator."""
        dot = self.launch.dots.get(self.compute)
        if (
            dot
            and new is self.compute.reductions[0]
            and self.axes_of(old.free) == self.axes_of(new.free)
        ):
            return self._dot(dot, self.whole(old, DType.F32, (dot.rows, dot.columns)))
        return None

    def _dot(self, dot: Dot, onto: Value | None = None) -> Value:
        sides = (dot.left, (dot.rows, dot.depth)), (dot.right, (dot.depth, dot.columns))
        factors = [
            self.masked(self.own(read).among(axes), dot.depth, NOUGHT) for read, axes in sides
        ]
        texts = [value.text for value in (*factors, onto) if value]
        texts += ['input_precision="ieee"'] * (factors[0].dtype is DType.F32)
        return Value(f"tl.dot({', '.join(texts)})", (dot.rows, dot.columns), DType.F32)

    def masked(self, value: Value, variables: Iterable[str], fill: Term) -> Value:
        """With `fill` beyond the extents of these variables."""
        clean = value.zeroed if fill is NOUGHT else frozenset()
        open_ = [name for name in variables if (name, self.ranges[name]) not in clean]
        if not (mask := " & ".join(self._tails(open_, value.axes))):
            return value
        other = "0.0" if value.dtype.is_narrow_float else literal(fill, value.dtype).text
        return Value(f"tl.where({mask}, {value.text}, {other})", value.axes, value.dtype)

    def _reduction(self, term: Reduction) -> Value:
        if dot := self.launch.dots.get(self.compute):
            return self._dot(dot)
        chain, dtype = self.compute.reductions, computed_in(self.kinds.of(term))
        reduced = [reduction.variable for reduction in chain]
        inside = self.following(chain[-1].body)
        value = inside.whole(chain[-1].body, dtype, inside.axes_of([*term.free, *reduced]))
        value = self.masked(value, reduced, IDENTITIES[term.function])
        for axis in reversed(inside.axes_of(reduced)):
            at, rest = value.axes.index(axis), tuple(a for a in value.axes if a != axis)
            reducer = _REDUCERS[term.function][dtype.is_float]
            value = Value(f"{reducer}({value.text}, {at})", rest, dtype)
        return value

    def _case(self, term: Case) -> Value:
        dtype, guard = computed_in(self.kinds.of(term)), Guard(term.guards)
        taken = replace(self, guards=(*self.guards, guard))
        if isinstance(term.then, Read) and term.otherwise is NOUGHT:
            return taken.own(term.then)
        other = replace(self, guards=(*self.guards, guard._replace(holds=False)))
        axes = self.axes_of(name for index in term.guards for name in index.free)
        test = Value(self._guard(guard, axes), axes, DType.BOOL, True)
        options = taken.of(term.then, dtype), other.of(term.otherwise, dtype)
        return self._joined(SPELLINGS["where"].text, [test, *options], dtype, False)

    # Addresses and masks.

    def index(self, index: Index, axes: Axes) -> str:
        return self.scope.index(
            index, {name: self._variable(name, axes) for name in index.free & self.ranges.keys()}
        )

    def _variable(self, name: str, axes: Axes) -> str:
        return Value(self.scope.names[name], self.launch.axes([name]), DType.I32).among(axes).text

    def _tails(self, variables: Iterable[str], axes: Axes) -> list[str]:
        return [
            f"({self._variable(name, axes)} < {self.scope.index(limit)})"
            for name in variables
            for limit in limits(self.ranges[name], self.launch.widths[name])
        ]

    def _guard(self, guard: Guard, axes: Axes) -> str:
        tests = (f"({self.index(Index(g.parts), axes)} >= {-g.constant})" for g in guard.indices)
        return " & ".join(tests) if guard.holds else f"~({' & '.join(tests)})"

    def _mask(self, variables: Collection[str], axes: Axes) -> str:
        tails = self._tails((name for name in self.ranges if name in variables), axes)
        tests = [*tails, *(self._guard(guard, axes) for guard in self.guards)]
        return tests[0][1:-1] if tests == tails and len(tests) == 1 else " & ".join(tests)

    def _guarded(self, variables: frozenset[str]) -> frozenset[str]:
        return variables.union(*(index.free for guard in self.guards for index in guard.indices))

    def place(
        self, access: Access, variables: frozenset[str], row: Value | None = None
    ) -> tuple[str, str, Axes]:
        """A block of pointers and its mask, with their axes. What a loop changes comes last."""
        address, axes = access.address, self.axes_of(variables := self._guarded(variables))
        block = Index(tuple(part for part in address.parts if part[0] in self.ranges))
        parts = [self.index(part, axes) for part in (block, address - block) if part != ZERO]
        parts += [row.among(axes).text] if row else []
        if {*axes} - {*self.axes_of(block.free), *(row.axes if row else ())}:
            parts.append(f"tl.zeros({tuple(map(self.launch.width, axes))}, tl.int32)")
        offsets = (f"({part})" if " + " in part or "-" in part else part for part in parts)
        pointer = " + ".join([self.scope.pointer(access.buffer), *offsets])
        return pointer, self._mask(variables, axes), axes

    def _load(
        self, read: Read, row: Value | None = None, picks: frozenset[str] = frozenset()
    ) -> Value:
        access, variables = self.compute.reads[read], read.free | picks
        copies = self.launch.copies  # see `launches._compiler_faults`
        again = self.compute not in copies and read in copies.values()
        if window := loading_window(self.compute, self.launch):
            zeroed = frozenset((name, self.ranges[name]) for name in window.exact)
            text = f"{self.scope.descriptor(window.descriptor)}.load({self.corner(window)})"
            return Value(
                text, self.launch.axes(window.variables), access.buffer.dtype, False, zeroed
            )
        if self.compute.row and access.buffer == self.compute.result.buffer:
            row = self.scattered_row()
        pointer, mask, axes = self.place(access, variables, row)
        other = "0.0" if access.buffer.dtype.is_float else "0"
        given = [pointer, mask, other] if mask else [pointer]
        given += ['eviction_policy="evict_last"'] * again  # or Triton would merge the two loads
        text = f"tl.load({', '.join(given)})"
        zeroed = frozenset((name, n) for name, n in self.ranges.items() if name in variables)
        return Value(text, axes, access.buffer.dtype, False, zeroed)

    def corner(self, window: Window) -> str:
        starts = map(self.scope.index, window.corner)
        narrow = "tl.cast({}, tl.int32)" if self.scope.index_dtype is DType.I64 else "{}"
        return f"[{', '.join(map(narrow.format, starts))}]"

    def _lookup(self, term: Lookup) -> Value:
        long = DType.I64 in (computed_in(self.kinds.of(term.pick)), self.scope.index_dtype)
        pick = self.of(term.pick, DType.I64 if long else DType.I32, typed=True)
        axes = self.axes_of(variables := self._guarded(term.pick.free))
        given = pick.among(axes).text, self.scope.index(term.rows), self._mask(variables, axes)
        text = f"_row({given[0]}, {given[1]}, {given[2] or True}, {self.scope.stray()})"
        row = self.scope.named("row", Value(text, axes, pick.dtype))
        moved = row._replace(text=f"({self.scope.index(term.stride)}) * {row.text}", infix=True)
        return self._load(term.start, moved, term.pick.free)

    def scattered_row(self) -> Value | None:
        """How far a scatter's result is moved. Its rows were checked before the launch."""
        if not ((row := self.compute.row) and (picked := self.compute.result.picked)):
            return None
        number = f"tl.load({self.scope.pointer(row.buffer)} + {self.scope.index(row.address)})"
        stride = self.scope.index(Index.of(picked.stride))
        return Value(f"({stride}) * {number}.to(tl.int64)", (), DType.I64)


def _counts(term: Term) -> bool:
    small = isinstance(term, Number) and term.value.denominator == 1 and abs(term.value) < 2**31
    return small or isinstance(term, Position)

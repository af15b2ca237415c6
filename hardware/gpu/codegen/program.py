"""Prints one launch as a Triton kernel: the code that each of its programs runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.hardware.gpu.codegen.blocks import Value, computed_in
from tilewright.hardware.gpu.codegen.functions import SPELLINGS
from tilewright.hardware.gpu.codegen.scope import Parameter, Scope
from tilewright.hardware.gpu.codegen.values import Values
from tilewright.hardware.gpu.descriptors import window_of
from tilewright.hardware.gpu.launches import Launch, is_fixed, only_loop, ranges_of
from tilewright.hardware.gpu.target import REGISTERS
from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Compute,
    Loop,
    computes,
    dims_of,
    statements,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import IN_ONE_STEP, ROUNDED_TO
from tilewright.program.ir.index import ZERO, Index, least
from tilewright.program.ir.sizes import guessing, highest
from tilewright.program.ir.terms import (
    IDENTITIES,
    Apply,
    Link,
    Position,
    Reduction,
    Term,
    substitute,
    subterms,
)

_LONGEST_INDEX = 2**31 - 2**21  # with room for the masked part of a block
_TO_THE_BIT = {*ROUNDED_TO, *IN_ONE_STEP.values(), "in_f64", "exp", "maximum", "minimum", "rint"}
_SHORT = 30  # characters of a value that is stored without a name


class Printed(NamedTuple):
    parameters: Mapping[Parameter, str]
    lines: Sequence[str]
    options: Mapping[str, int]
    programs: int

    def text(self, name: str) -> str:
        return "\n".join(
            ["@triton.jit", f"def {name}({', '.join(self.parameters.values())}):", *self.lines]
        )


@guessing(False)
def print_launch(
    launch: Launch, stems: Mapping[str, str], in_place: Collection[Buffer] = ()
) -> Printed:
    """`in_place` are the results that lie in arguments."""
    buffers = {b for compute in launch.computes for b in (compute.result.buffer, *compute.sources)}
    longest = max(highest(math.prod(buffer.shape)) for buffer in buffers)
    positions = (
        t.index for c in launch.computes for t in subterms(c.value) if isinstance(t, Position)
    )
    far = (max(map(abs, index.bounds(launch.trips | launch.widths))) for index in positions)
    dtype = DType.I64 if max([longest, *far]) > _LONGEST_INDEX else DType.I32
    scope = Scope(launch, stems, dtype, _uses(launch))
    _Printer(scope, in_place).print()
    options = {"num_warps": launch.hints.warps, "num_stages": launch.hints.stages}
    options |= {"enable_fp_fusion": _may_contract(launch), "enable_reflect_ftz": False}
    return Printed(scope.parameters, scope.lines, options, launch.programs)


def _may_contract(launch: Launch) -> bool:
    """It would change the last bit before a jump, and between an exponent and its extreme."""
    terms = subterms(*(compute.value for compute in launch.computes))
    return _TO_THE_BIT.isdisjoint(t.function for t in terms if isinstance(t, Apply | Reduction))


def _uses(launch: Launch) -> Counter[Term]:
    roots = [compute.value for compute in launch.computes]
    return Counter([*roots, *(child for term in subterms(*roots) for child in term.children)])


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


@dataclass
class _Printer:
    scope: Scope
    in_place: Collection[Buffer]

    def print(self) -> None:
        scope, launch = self.scope, self.scope.launch
        widen = ".to(tl.int64)" * (scope.index_dtype is DType.I64)
        for dim in dims_of((*launch.grid, *launch.body)) if widen else ():
            scope.add(f"{scope.size(dim)} = tl.cast({scope.size(dim)}, tl.int64)")
        for name in launch.widths:
            scope.names.give(name, name)
        own = f"tl.program_id(0){widen}"
        if not (count := launch.hints.programs):
            self._counters(launch.grid, own, "program")
        for axis in launch.axes(launch.widths):
            digits = [(name, Index.of(launch.widths[name])) for name in axis]
            self._digits(digits, f"tl.arange(0, {launch.width(axis)}){widen}", "".join(axis))
        if not count:
            self._body(launch.body)
            return
        # Flattened, the loads for one iteration begin while the last one is still being stored.
        turn, stop = scope.names.fresh("turn"), scope.index(Index.of(launch.iterations))
        with scope.block(f"for {turn} in tl.range({own}, {stop}, {count}, flatten=True):"):
            self._counters(launch.grid, turn, "turn")
            self._body(launch.body)

    def _counters(self, loops: Sequence[Loop], number: str, wish: str) -> None:
        for loop in loops:
            self.scope.names.give(loop.counter, _stem(loop.counter), numbered=True)
        used = frozenset().union(*map(_counters_of, self.scope.launch.computes))
        used = used.union(
            *(s.trips.free for s in statements(self.scope.launch.body) if isinstance(s, Loop))
        )
        digits = [(loop.counter, loop.trips) for loop in loops]
        self._digits([d for d in digits if d[0] in used or d[1] != Index.of(1)], number, wish)

    def _digits(self, digits: Sequence[tuple[str, Index]], number: str, wish: str) -> None:
        """Takes a number apart. The last digit runs fastest."""
        scope = self.scope
        if len(digits) > 1:
            number = scope.named(wish, Value(number, (), scope.index_dtype)).text

        def operand(size: int) -> str:
            return f"({text})" if " " in (text := scope.index(Index.of(size))) else text

        for at, (name, base) in enumerate(digits):
            step = math.prod(later.offset for _, later in digits[at + 1 :])
            text = number + (f" // {operand(step)}" if step != 1 else "")
            scope.add(
                f"{scope.names[name]} = {text}" + (f" % {operand(base.offset)}" if at else "")
            )

    def _body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Compute):
                self._compute(statement)

    def _loop(self, loop: Loop) -> None:
        """Directly nested loops become one, since Triton pipelines only the innermost."""
        scope, nest = self.scope, [loop]
        while is_fixed(loop) and (inner := only_loop(nest[-1].body)):
            nest.append(inner)
        changed = {compute.result.buffer.name for compute in computes(loop.body)}
        scope.forget(changed)
        for name in changed & scope.registers.keys():
            scope.registers[name] = scope.registers[name]._replace(zeroed=frozenset())
        trips = scope.index(loop.trips * math.prod(inner.trips.offset for inner in nest[1:]))
        if scope.index_dtype is DType.I64:
            trips = f"tl.cast({trips}, tl.int64)"
        counter = (
            scope.names.fresh("step")
            if nest[1:]
            else scope.names.give(loop.counter, _stem(loop.counter), True)
        )
        if (stages := scope.launch.hints.stages) > 1 and not scope.launch.dots:
            trips += f", num_stages={stages}"  # the launch's option is only for products
        with scope.block(f"for {counter} in tl.range({trips}):"):
            if nest[1:]:
                self._counters(nest, counter, "step")
            self._body(nest[-1].body)

    def _values(self, compute: Compute, ranges: Mapping[str, Index]) -> Values:
        values = Values(self.scope, compute, ranges, self.scope.launch.axes(ranges))
        return values.following(compute.value)

    def _compute(self, compute: Compute) -> None:
        if self.scope.launch.is_chunked(compute):
            self._chunked(compute)
            return
        values = self._values(compute, ranges_of(compute))
        self._store(values, self._scan(values) if compute.scan else None)

    def _store(self, values: Values, value: Value | None = None) -> None:
        """Of the statement's own value, unless one is given."""
        scope, compute = self.scope, values.compute
        access, buffer = compute.result, compute.result.buffer
        window = None if compute.scan else window_of(access, values.ranges, scope.launch)
        if buffer.memory == REGISTERS:
            axes = scope.launch.axes(str(digit.variable) for digit in access.index)
        elif window and len(window.exact) == len(compute.extents) == 2:
            axes = scope.launch.axes(window.variables)
        else:
            axes, window = values.axes_of(compute.extents), None
        if value:
            value = value.to(buffer.dtype).among(axes)
        else:
            value = values.whole(compute.value, buffer.dtype, axes)
        if buffer.memory == REGISTERS:
            name = scope.names.give(buffer, _stem(buffer.name), numbered=True)
            scope.add(f"{name} = {value.text}")
            scope.registers[buffer.name] = value._replace(text=name, infix=False)
            scope.forget([buffer.name])
            return
        overwrites = buffer in self.in_place or buffer in compute.sources
        if overwrites or len(value.text) > _SHORT:
            value = scope.named("v", value)
        if overwrites:  # other threads may be at the old elements
            scope.add("tl.debug_barrier()")
        if window:
            descriptor = scope.descriptor(window.descriptor)
            scope.add(f"{descriptor}.store({values.corner(window)}, {value.text})")
        else:
            pointer, mask, _ = values.place(
                access, frozenset(compute.extents), values.scattered_row()
            )
            scope.add(f"tl.store({', '.join(filter(None, [pointer, value.text, mask]))})")
        if compute.row:
            scope.add("tl.debug_barrier()")

    def _scan(self, values: Values, carry: Value | None = None) -> Value:
        compute, scan = values.compute, values.compute.scan
        assert scan
        *others, along = compute.extents
        dtype, axes = computed_in(values.kinds.of(scan)), values.axes_of([*others, scan.variable])
        if isinstance(scan.body, Link):
            assert carry
            decay, drive = (values.whole(part, dtype, axes) for part in scan.body.children[:2])
            text = f"{decay.operand} * {carry.among(axes).operand} + {drive.operand}"
        else:
            body, at = values.whole(scan.body, dtype, axes), axes.index((scan.variable,))
            text = f"tl.cumsum({body.text}, {at})"
            if scan.function != "add":
                text = f"tl.associative_scan({body.text}, {at}, _{scan.function})"
            if carry:
                text = SPELLINGS[scan.function].text.format(carry.among(axes).operand, text)
        renamed = tuple((along,) if axis == (scan.variable,) else axis for axis in axes)
        return self.scope.named("scan", Value(text, renamed, dtype, True))

    def _chunked(self, compute: Compute) -> None:
        """Each block of the scanned axis begins from the last element of the one before."""
        scope, scan, (*others, along) = self.scope, compute.scan, compute.extents
        assert scan
        width, length, counter = scope.launch.widths[along], compute.extents[along], "chunk.0"
        done = Index.of(counter) * width
        extent = (
            least(Index.of(width), length - done)
            if length.split(width)[1] != ZERO
            else Index.of(width)
        )
        body = substitute(scan.body, {scan.variable: done + Index.of(scan.variable)})
        index = tuple(
            digit.substitute({along: done + Index.of(along)}) for digit in compute.result.index
        )
        part = replace(
            compute,
            extents={**compute.extents, along: extent},
            result=Access(compute.result.buffer, index),
            value=scan.over(scan.start, scan.stop, body),
        )
        values = self._values(part, ranges_of(part))
        dtype, axes = computed_in(values.kinds.of(scan)), values.axes_of(others)
        carry = scope.named("carry", values.whole(IDENTITIES[scan.function], dtype, axes))
        scope.uses.update(child for term in subterms(body) for child in term.children)
        name, trips = (
            scope.names.give(counter, "chunk"),
            scope.index((length + (width - 1)) // width),
        )
        if scope.index_dtype is DType.I64:
            trips = f"tl.cast({trips}, tl.int64)"
        with scope.block(f"for {name} in tl.range({trips}):"):
            value = self._scan(values, carry)
            last = f"{values.index(Index.of(along), value.axes)} == {width - 1}"
            at = value.axes.index((along,))
            scope.add(f"{carry.text} = tl.sum(tl.where({last}, {value.text}, 0), {at})")
            self._store(values, value)


def _counters_of(compute: Compute) -> frozenset[str]:
    row = compute.row.address.free if compute.row else frozenset()
    return compute.value.free | compute.result.address.free | compute.shaping | row

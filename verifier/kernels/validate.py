"""Validates a kernel against a graph by running it once, with symbols for its loop counters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import or_

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.arithmetic import silent_conversions
from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Compute,
    Kernel,
    Loop,
    calls,
    computes,
    statements,
)
from tilewright.hardware.target import Target
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.index import ZERO, Index, flatten, unflatten
from tilewright.program.ir.operators import At, Scatter
from tilewright.program.ir.terms import Read, Term, replace_reads, substitute, subterms
from tilewright.verifier.kernels.integers import require_ranges
from tilewright.verifier.kernels.invariants import Recurrence
from tilewright.verifier.kernels.lookups import ROWS, KernelElements, for_proof
from tilewright.verifier.kernels.loops import (
    Iteration,
    mapped,
    with_own_tiles_read,
)
from tilewright.verifier.kernels.memory import (
    Lost,
    Write,
    never_collide,
    read_back,
    require_covered,
    whole,
)
from tilewright.verifier.kernels.overwrites import require_read_first
from tilewright.verifier.kernels.precision import Precision
from tilewright.verifier.kernels.scatters import Row, peeled, row_name
from tilewright.verifier.kernels.statements import Instance, compute_write, with_hazards
from tilewright.verifier.logic.laws import HUGE
from tilewright.verifier.logic.lemmas import Prover
from tilewright.verifier.logic.meaning import LARGEST, Hazards, require_refinement, with_limit
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Proof, Reader
from tilewright.verifier.verdicts import Unproved


def require_kernel(
    kernel: Kernel,
    graph: Graph,
    target: Target,
    holds: Mapping[str, Node],
    proof: Proof,
    prover: Prover,
) -> None:
    """The kernel obeys the target's rules, and its results are the graph's.

    `holds` may say which node a scratch buffer off the chip is meant to hold. That is proved, not
    believed: it only lets the proof go one stage at a time."""
    for violation in backend_of(target).faults(kernel):
        raise Unproved(violation)
    for buffers, nodes in ((kernel.arguments, graph.inputs), (kernel.results, graph.outputs)):
        if [(buffer.dtype, buffer.shape) for buffer in buffers] != [n.type for n in nodes]:
            raise Unproved("the kernel's arguments or results are not the program's")
    if kernel.inplace != graph.inplace:
        raise Unproved("the kernel updates other arguments in place than the program")
    if not set(kernel.dims) <= set(graph.dims):
        raise Unproved("the kernel has run-time sizes that are not the program's")
    if any(node not in graph.nodes for node in holds.values()):
        raise Unproved("a scratch buffer is meant to hold what is no part of the program")
    if backend_of(target).arithmetic.integers:
        every = (compute for version in kernel.versions for compute in computes(version.body))
        for fault in (f for compute in every for f in silent_conversions(compute)):
            raise Unproved(fault)
        require_ranges(graph, proof)
    for version in kernel.versions:
        require_read_first(version, target, Context(proof))
        _Validator(version, graph, target, holds, Context(proof), prover).run()


@dataclass
class _Frame:
    """The state of one body. `carried` names what outer buffers held when this iteration began."""

    carried: dict[str, str] = field(default_factory=dict)
    parallel: bool = False
    allocated: dict[str, Buffer] = field(default_factory=dict)
    writes: dict[str, list[Write | Lost]] = field(default_factory=dict)


class _Validator:
    def __init__(
        self,
        kernel: Kernel,
        graph: Graph,
        target: Target,
        holds: Mapping[str, Node],
        top: Context,
        prover: Prover,
    ) -> None:
        self.kernel, self.target, self.top, self.prover = kernel, target, top, prover
        self.frames = [_Frame()]
        self.serials = itertools.count()
        results = (buffer.name for buffer in kernel.results)
        self.meant = {**holds, **dict(zip(results, graph.outputs, strict=True))}
        # Buffers that are proved whole and final, and those of them that hold a node unrounded.
        self.sealed = {buffer.name: buffer.dtype for buffer in kernel.arguments}
        self.inputs = dict(zip(graph.inputs, self.sealed, strict=False))
        written = self._written(kernel.body)
        # If any write to a buffer is by flat position, all are taken to be.
        self.flat = {access.buffer for access in written if access.shape != access.buffer.shape}
        self.nodes: dict[str, Node] = {}
        self.scatters: dict[str, list[Node]] = {}  # still to come, once a buffer has had its first
        self.rounded: set[str] = set()
        self.row: Row | None = None
        self.hazards = dict.fromkeys(self.sealed, Hazards(False, False, False))
        terms = [o for c in calls(kernel.body) for o in c.operands.values() if isinstance(o, Term)]
        constants = set(subterms(*terms, *(compute.value for compute in computes(kernel.body))))
        self.limit = HUGE if constants.isdisjoint([LARGEST, -LARGEST]) else LARGEST
        own = backend_of(target).arithmetic
        self.precision = Precision(graph.storage, self.sealed, own.integers, own.rounds_by_storing)

    def run(self) -> None:
        self._body((*self.kernel.arguments, *self.kernel.results, *self.kernel.body), {}, self.top)
        for result in self.kernel.results:
            self._seal(result)

    def _body(self, body: Body, names: Mapping[str, Index], context: Context) -> None:
        for statement in body:
            if isinstance(statement, Buffer):
                if self._allocation(statement.name):
                    raise Unproved(f"{statement.name} is allocated twice")
                self.frames[-1].allocated[statement.name] = statement
            elif isinstance(statement, Loop):
                with self._about(calls(statement.body)):
                    if table := len(self.frames) == 1 and self._scattered(statement):
                        self._scatter(statement, table)
                    else:
                        self._loop(statement, names, context)
            elif isinstance(statement, Compute):
                self._compute(statement, names, context)
            else:
                with self._about([statement]):
                    self._call(statement, names, context)

    @contextmanager
    def _about(self, subjects: Iterable[Call]) -> Iterator[None]:
        outer, self.top.proof.about = self.top.proof.about, tuple(subjects)
        yield
        self.top.proof.about = outer

    def _guess(self, *question: object) -> Term:
        return with_limit(self.prover.invariant(*question), self.limit)

    def _refines(self, wanted: Term, found: Term, context: Context, claim: str) -> Hazards:
        """What an earlier stage has stored, or an outer loop carries, need not be a real number."""
        plain = (name for name in wanted.tensors | found.tensors if not name.endswith(ROWS))
        known = {name: self.hazards.get(name, Hazards()) for name in plain}
        readers = {name: partial(known[name].read, name) for name in known if any(known[name])}
        wanted, found = (
            with_hazards(replace_reads(t, readers), self.hazards) for t in (wanted, found)
        )
        return require_refinement(wanted, found, context, self.prover, claim, self.limit)

    def _allocation(self, name: str) -> Buffer | None:
        return next((f.allocated[name] for f in self.frames if name in f.allocated), None)

    def _fresh(self, name: str) -> str:
        return f"{name}~{next(self.serials)}"

    def _loop(self, loop: Loop, names: Mapping[str, Index], context: Context) -> None:
        counter, trips = self._fresh(loop.counter), loop.trips.substitute(names)
        context.require(
            text.nonnegative(trips - 1), f"the loop over {loop.counter} has an iteration"
        )
        changed = (
            row_name(a.buffer) if a.picked else a.buffer.name for a in self._written(loop.body)
        )
        carried = {name: self._fresh(name) for name in changed}
        self.frames.append(_Frame(carried, loop.parallel))
        inside = context.ranging({counter: trips})
        self._body(loop.body, {**names, loop.counter: Index.of(counter)}, inside)
        written = {}
        for name, writes in self.frames.pop().writes.items():
            if buffer := self._allocation(name):
                before = partial(self._held, buffer)
                written[Iteration(counter, trips, buffer, carried[name], before, context)] = writes
        if loop.parallel:  # no iteration has read what any writes, and no two write alike
            summaries: list[Sequence[Write | Lost]] = [
                mapped(whole(written[i]), i) for i in written
            ]
        else:
            recurrence = Recurrence(with_own_tiles_read(written), self._guess, self._refines)
            summaries = [*map(recurrence.summary, written)]
        # Every summary reads the buffers as they were before the loop, so none is added earlier.
        for iteration, summary in zip(written, summaries, strict=True):
            self.frames[-1].writes.setdefault(iteration.buffer.name, []).extend(summary)

    def _scattered(self, loop: Loop) -> Buffer | None:
        return next((access.buffer for access in self._written(loop.body) if access.picked), None)

    def _scatter(self, loop: Loop, table: Buffer) -> None:
        """Each iteration writes the whole row that the program's next index names, and no more."""
        node = self._next_scatter(table)
        assert isinstance(node.operator, Scatter)
        counter, count = self._fresh(loop.counter), Index.of(node.operands[2].type.size)
        self.top.require(text.equal(loop.trips, count), f"each index of {table.name} has a turn")
        row = self.row = Row(table, node.operator, node, Index.of(counter))
        context, name = self.top.ranging({counter: count}), row.buffer.name
        everywhere = self._everywhere(row.buffer, row.before)
        self.frames.append(_Frame(allocated={name: row.buffer}, writes={name: [everywhere]}))
        self._body(loop.body, {loop.counter: row.counter}, context)
        frame, self.row = self.frames.pop(), None
        if loop.parallel or not frame.writes.keys() <= frame.allocated.keys():
            raise Unproved(f"the loop that scatters into {table.name} does more, or in any order")
        writes = whole(frame.writes[name][1:])
        require_covered(writes, row.buffer.shape, False, context, name)
        for write in writes:
            self._require_right(table, write, write.index, row.after, context)

    def _next_scatter(self, table: Buffer) -> Node:
        if table.name in self.sealed or table.name not in self.meant:
            raise Unproved(f"{table.name} must not be written here")
        if table.name not in self.scatters:
            loops = (statement for statement in self.kernel.body if isinstance(statement, Loop))
            count = sum(self._scattered(loop) == table for loop in loops)
            base, scatters = peeled(self.meant[table.name], count)
            self._require_held(table, base)
            self.scatters[table.name] = scatters
        return self.scatters[table.name].pop(0)

    def _in_row(self, pick: Term, readers: Mapping[str, Reader], context: Context) -> Row:
        """The row of the scatter under way, which the pick must name."""
        if not self.row:
            raise Unproved("a row is picked for writing outside a scatter's loop")
        found = context.simplify(pick, readers)
        wanted = context.simplify(for_proof(self.row.number(self._elements(found))))
        claim = f"the kernel writes the program's row of {self.row.table.name}"
        self._refines(self.precision.essential(wanted), found, context, claim)
        return self.row

    def _everywhere(self, buffer: Buffer, value: Callable[[At], Term]) -> Write:
        extents = {self._fresh("at"): Index.of(extent) for extent in buffer.shape}
        return Write(extents, at := tuple(map(Index.of, extents)), value(at))

    def _readers(self, buffers: Collection[Buffer]) -> dict[str, Reader]:
        tables: dict[str, Reader] = {b.name + ROWS: partial(self._rows, b) for b in buffers}
        return tables | {buffer.name: partial(self._read, buffer) for buffer in buffers}

    def _rows(self, table: Buffer, at: At, context: Context) -> Term:
        """Any row that a lookup may pick lies inside a tensor that is whole."""
        start, stride, rows = at
        ends = (start, start + (rows - 1) * stride.offset)
        inside = text.all_of(text.within(end, math.prod(table.shape)) for end in ends)
        context.require(inside, f"every row of a lookup lies inside {table.name}")
        self._read(table, (start,), context)
        if table.name not in self.sealed:
            raise Unproved(f"a lookup reads {table.name} while it is being written")
        return Read(table.name + ROWS, at)

    def _written(self, body: Body) -> Iterator[Access]:
        for statement in statements(body):
            if isinstance(statement, Compute):
                yield statement.result
            elif isinstance(statement, Call):
                names = self.target.instructions[statement.instruction].written
                yield from (statement.accesses[name] for name in names)

    def _compute(self, compute: Compute, names: Mapping[str, Index], context: Context) -> None:
        if row := compute.row:
            self._require_allocated([row.buffer])
            at = row.index[0].substitute(names)
            context.require(text.within(at, math.prod(row.buffer.shape)), "a row's number exists")
            pick = Read(row.buffer.name, (at,))
            compute = self._in_row(pick, self._readers([row.buffer]), context).compute(compute)
        self._require_allocated([compute.result.buffer, *compute.sources])
        own = {name: Index.of(self._fresh(name)) for name in compute.extents}
        write = compute_write(compute, {**names, **own}, self._readers(compute.sources), context)
        result = compute.result.buffer
        self._add(result, self._stored(result, write, "a compute statement", context))

    def _stored(self, buffer: Buffer, write: Write, writer: str, context: Context) -> Write:
        at = (Access(buffer, write.index).address,) if buffer in self.flat else write.index
        write = Write(write.parameters, at, self.precision.stored(write.value, buffer.dtype))
        claim = f"{writer} writes each element of {buffer.name} once"
        context.require(never_collide([write], list(write.parameters)), claim)
        return write

    def _add(self, buffer: Buffer, write: Write) -> None:
        if buffer.name in self.sealed or buffer.name in self.scatters:
            raise Unproved(f"{buffer.name} must not be written here")
        self.frames[-1].writes.setdefault(buffer.name, []).append(write)

    def _require_allocated(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if self._allocation(buffer.name) != buffer:
                raise Unproved(f"{buffer.name} is not allocated here")

    def _call(self, call: Call, names: Mapping[str, Index], context: Context) -> None:
        instruction = self.target.instructions[call.instruction]
        own = {name: Index.of(self._fresh(name)) for name in call.variables(*instruction.axes)}
        instance = Instance(call, instruction, {**names, **own})
        readers = self._readers([access.buffer for access in call.accesses.values()])
        for name in (name for name in instruction.picks if name in instruction.written):
            inside = context.ranging(instance.extents(*instruction.axes))
            moved = self._in_row(instance.pick(name), readers, inside).access(call.accesses[name])
            call = replace(call, operands={**call.operands, name: moved})
            instance = replace(instance, call=call)
        self._require_sound_tiles(instance, context)
        writes = []
        for name, term in instance.results().items():
            access = call.accesses[name]
            parameters = instance.extents(*instruction.slots[name].axes)
            value = context.ranging(parameters).simplify(term, readers)
            write = Write(parameters, instance.index(access), value)
            writes.append((access, self._stored(access.buffer, write, call.instruction, context)))
        for access, write in writes:
            self._add(access.buffer, write)

    def _require_sound_tiles(self, instance: Instance, context: Context) -> None:
        call, instruction = instance.call, instance.instruction
        self._require_allocated(access.buffer for access in call.accesses.values())
        for name in instruction.written:
            if any(
                self._overlaps(instance, name, other) for other in call.accesses if other != name
            ):
                raise Unproved(f"{call.instruction} overwrites an operand that it still needs")
        extents = instance.extents(*instruction.axes)
        filled = text.all_of(text.nonnegative(extent - 1) for extent in extents.values())
        context.require(filled, f"no tile of {call.instruction} is empty")
        inside = text.all_of(
            text.within(digit, extent)
            for access in call.accesses.values()
            for digit, extent in zip(instance.index(access), access.shape, strict=True)
        )
        claim = f"{call.instruction} stays inside {', '.join(sorted(call.buffers))}"
        context.ranging(extents).require(inside, claim)

    @staticmethod
    def _overlaps(instance: Instance, written: str, other: str) -> bool:
        """Two operands may share a buffer only to update each element in place."""
        accesses: Mapping[str, Access] = instance.call.accesses
        if accesses[written].buffer != accesses[other].buffer:
            return False
        return accesses[written] != accesses[other] or other in instance.instruction.written

    def _read(self, buffer: Buffer, at: At, context: Context) -> Term:
        name = buffer.name
        off_chip = not self.target.memories[buffer.memory].on_chip
        settled = name in self.meant and not any(name in frame.carried for frame in self.frames)
        if name in self.sealed or (off_chip and settled):
            self._seal(buffer)
            return Read(name, (Access(buffer, at).address,))
        return self._held(buffer, at, context)

    def _held(self, buffer: Buffer, at: At, context: Context) -> Term:
        """The element by the writes so far, back to an iteration that may have changed it."""
        name = buffer.name
        if len(at) != len(buffer.shape) or buffer in self.flat:
            raise Unproved(f"{name} is read by flat position while it is being written")
        writes: list[Write | Lost] = []
        for frame in reversed(self.frames):
            writes[:0] = frame.writes.get(name, [])
            if name in frame.allocated or name in frame.carried:
                break

        def earlier(at: At, context: Context) -> Term:
            if name in frame.allocated:
                raise Unproved(f"{name} may be read before it is written")
            if frame.parallel:
                raise Unproved(f"a thread reads {name} where another may write it")
            return Read(frame.carried[name], at)

        return read_back(name, writes, earlier, at, context)

    def _seal(self, buffer: Buffer) -> None:
        """Prove that the buffer holds its node. From then on it is known by name alone."""
        if buffer.name not in self.sealed:
            writers = (
                call
                for call in calls(self.kernel.body)
                if any(access.buffer.name == buffer.name for access in self._written((call,)))
            )
            if self.scatters.get(buffer.name) or (self.row and self.row.table == buffer):
                raise Unproved(f"{buffer.name} is read before its last scatter")
            if buffer.name not in self.scatters:
                with self._about(writers):
                    self._require_held(buffer, self.meant[buffer.name])
            self.sealed[buffer.name] = buffer.dtype
            if buffer.name not in self.rounded:
                self.nodes[buffer.name] = self.meant[buffer.name]

    def _require_held(self, buffer: Buffer, node: Node) -> None:
        if node.shape != buffer.shape or buffer.name not in self.frames[0].allocated:
            raise Unproved(f"{buffer.name} cannot hold a tensor of shape {node.shape}")
        writes = whole(self.frames[0].writes.get(buffer.name, []))
        flat = buffer in self.flat

        def element(elements: Elements, at: At) -> Term:
            return elements.of(node, at)

        if old := self.kernel.overwritten.get(buffer):
            rest = self._everywhere(buffer, partial(_flat_read, old.name, node))
            place = rest.value.indices if flat else rest.index
            written = text.any_of(write.covers(place) for write in writes)
            claim = f"every element of {buffer.name} is written"
            if not self.top.ranging(rest.parameters).proves(written, claim):
                untouched = self.top.assuming(text.negation(written))
                self._require_right(buffer, rest, rest.index, element, untouched)
        else:
            require_covered(writes, buffer.shape, flat, self.top, buffer.name)
        elements = self._elements(*(write.value for write in writes))
        for write in writes:
            at = unflatten(write.index[0], node.shape) if flat else write.index
            self._require_right(buffer, write, at, element, self.top, elements)

    def _elements(self, *terms: Term) -> Elements:
        """Down to the inputs, and the nodes whose buffers these terms read."""
        read = {name.removesuffix(ROWS) for term in terms for name in term.tensors}
        leaves = {self.nodes[name]: name for name in sorted(read) if name in self.nodes}
        return KernelElements(leaves | self.inputs, read=_flat_read)

    def _require_right(
        self,
        buffer: Buffer,
        write: Write,
        at: At,
        element: Callable[[Elements, At], Term],
        context: Context,
        elements: Elements | None = None,
    ) -> None:
        """What the write leaves at `at` is the program's element, as the buffer stores it."""
        context = context.ranging(write.parameters)
        units = {name: ZERO for name, n in write.parameters.items() if n == Index.of(1)}
        wanted = for_proof(element(elements or self._elements(write.value), at))
        wanted = self.precision.essential(context.simplify(substitute(wanted, units)))
        if not self.precision.keeps(wanted, buffer.dtype):
            self.rounded.add(buffer.name)
        found = context.simplify(substitute(write.value, units))
        claim = f"the kernel's {buffer.name} equals the program's"
        new = self._refines(self.precision.stored(wanted, buffer.dtype), found, context, claim)
        self.hazards[buffer.name] = Hazards(*map(or_, new, self.hazards.get(buffer.name, new)))


def _flat_read(name: str, node: Node, index: At) -> Term:
    return Read(name, (flatten(index, node.shape),))
